supervisor_sources = files(
  'agent.c',
  'freshness.c',
  'herald.c',
  'isolation.c',
  'main.c',
  'metrics.c',
  'monitor.c',
  'peer.c',
  'protector.c',
  'requests.c',
  'runs.c',
  'sentry.c',
  'server.c',
  'states.c',
  'watch.c',
  'worker.c',
)
executable('launchpadd', supervisor_sources, dependencies: core, install: true, install_dir: libexec)
