sources += files(
  'apply.c',
  'apply_args.c',
  'engine.c',
  'guard.c',
  'keeper.c',
  'plan.c',
  'run.c',
  'survey.c',
  'verdict.c',
)
