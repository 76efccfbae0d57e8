# Example alerts, for a scrape job named launchpad. Every instance reports the fleet's state, so give the
# targets a "fleet" label: the fleet's alerts then fire once.
groups:
  - name: launchpad
    rules:
      - alert: LaunchpadNoRunners
        expr: sum by (fleet) (launchpad_runners_listening) == 0 or max by (fleet) (up{job="launchpad"}) == 0 or absent(up{job="launchpad"})
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: No runner takes jobs. Run launchpadctl verify --fleet ID, and see the runbook.
      - alert: LaunchpadRolloutStopped
        expr: max by (fleet) (launchpad_rollout_halted + launchpad_rollout_held + launchpad_blocked) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The rollout needs a person. Run launchpadctl status.
      - alert: LaunchpadRolloutSlow
        expr: max by (fleet) (launchpad_rollout_requested_timestamp_seconds) > 0 unless max by (fleet) (launchpad_rollout_scheduled + launchpad_rollout_paused) > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: A rollout has been open for six hours. Run launchpadctl status.
      - alert: LaunchpadStateNeedsPerson
        expr: max by (fleet) (launchpad_state_alerts + launchpad_rescued_states) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A state needs a person. Run launchpadctl recover --dry-run.
      - alert: LaunchpadStoreUnreachable
        expr: time() - launchpad_record_read_timestamp_seconds > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read the fleet record. Run launchpadctl doctor there."
