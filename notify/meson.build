sources += files(
  'commit_status.c',
  'notice.c',
  'outbox.c',
  'webhook.c',
)
