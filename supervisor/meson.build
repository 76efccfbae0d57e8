supervisor_sources = files(
  'agent.c',
  'freshness.c',
  'herald.c',
  'isolation.c',
  'metrics.c',
  'monitor.c',
  'peer.c',
  'protector.c',
  'pulse.c',
  'requests.c',
  'runs.c',
  'sentry.c',
  'server.c',
  'start.c',
  'states.c',
  'watch.c',
  'worker.c',
)
supervisor = declare_dependency(
  link_with: static_library('supervisor', supervisor_sources, dependencies: core),
  dependencies: core,
)
executable('launchpadd', 'main.c', dependencies: supervisor, install: true, install_dir: libexec)
