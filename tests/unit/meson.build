cmocka = dependency('cmocka', required: false)
if cmocka.found()
  foreach name : ['apply_args', 'azure', 'base', 'capacity', 'force', 'limits', 'listener_log', 'listing', 'pace', 'period', 'record', 'recovery', 'report', 'table']
    program = executable('test_' + name, 'test_' + name + '.c', dependencies: [core, cmocka], build_by_default: false)
    test(name, program, timeout: 300) # under qemu too
  endforeach
endif
