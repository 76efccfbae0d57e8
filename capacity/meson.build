sources += files('checks.c', 'policy.c', 'requests.c', 'sizer.c', 'steering.c')
