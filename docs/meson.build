lowdown = find_program('lowdown', required: false, native: true)
pages = {
  'launchpadctl.1': ['commands.md', 'apply Terraform from the runners that it manages'],
  'launchpad.conf.5': ['configuration.md', 'settings of Launchpad'],
  'launchpad-recovery.7': ['recovery.md', 'repair Terraform locks and state after a crash'],
  'launchpad-security.7': ['security.md', 'who can do what on a fleet with Launchpad'],
}
foreach name, page : lowdown.found() ? pages : {}
  custom_target(
    input: page[0],
    output: name,
    command: [find_program('../tools/manpage'), name, page[1], version, '@INPUT@'],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + name.split('.')[-1],
  )
endforeach
