executable(
  'simulate',
  ['checker.c', 'cloud.c', 'machine.c', 'main.c', 'people.c', 'scheduler.c', 'storage.c'],
  dependencies: core,
  build_by_default: false,
)
