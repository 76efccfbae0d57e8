paths = {'libexec': libexec}
# Not libdir: systemd looks in lib on every architecture.
foreach name : ['launchpad', 'launchpad-rollout', 'launchpad-recover', 'launchpad-isolate']
  unit = name + '.service'
  configure_file(input: unit + '.in', output: unit, configuration: paths, install_dir: 'lib/systemd/system')
endforeach
configure_file(
  input: 'tmpfiles.conf.in',
  output: 'launchpad.conf',
  configuration: paths,
  install_dir: 'lib/tmpfiles.d',
)
install_data('launchpad.socket', install_dir: 'lib/systemd/system')
install_data('sysusers.conf', rename: 'launchpad.conf', install_dir: 'lib/sysusers.d')
install_data('job-hook.sh', install_dir: libexec, install_mode: 'rwxr-xr-x')
install_data('launchpad-runners', install_dir: 'lib/systemd/system-generators', install_mode: 'rwxr-xr-x')
install_data('needrestart.conf', rename: 'launchpad.conf', install_dir: '/etc/needrestart/conf.d')
