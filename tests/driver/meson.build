foreach name : ['services_driver', 'state_driver']
  executable(name, name + '.c', dependencies: core)
endforeach
