supervisor_sources = files(
  'agent.c',
  'isolation.c',
  'main.c',
  'peer.c',
  'protector.c',
  'requests.c',
  'runs.c',
  'server.c',
  'states.c',
  'watch.c',
  'worker.c',
)
executable('launchpadd', supervisor_sources, dependencies: core, install: true, install_dir: libexec)
