foreach name : ['site_driver', 'state_driver']
  executable(name, name + '.c', dependencies: core)
endforeach
