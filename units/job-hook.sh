#!/bin/bash
# The runner's job-started.sh and job-completed.sh. It never fails, since that would fail the job,
# and it does nothing once Launchpad is removed.
PATH=/usr/local/bin:/usr/bin:/bin:$PATH
if command -v launchpadctl >/dev/null; then
    launchpadctl hook "$(basename "${BASH_SOURCE[0]}" .sh)" || true
fi
exit 0
