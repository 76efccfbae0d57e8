sources += files(
  'doctor.c',
  'doctor_machine.c',
  'doctor_outside.c',
  'install.c',
  'remote.c',
)
sources += custom_target(
  input: '../deploy/install/install.sh',
  output: 'install_script.c',
  command: [find_program('../tools/embed'), 'install_script', '@INPUT@'],
  capture: true,
)
