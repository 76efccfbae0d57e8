sources += files(
  'app_decide.c',
  'app_record.c',
  'app_report.c',
  'app_requests.c',
  'app_view.c',
  'parent.c',
  'readiness.c',
  'requests.c',
  'sentinel.c',
  'steward.c',
)
