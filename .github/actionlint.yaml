self-hosted-runner:
  labels: [launchpad]
