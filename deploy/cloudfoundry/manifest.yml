# A GitLab runner manager under launchpadd. The app's folder holds bin/gitlab-runner, its config.toml, and
# Launchpad's package unpacked by: dpkg -x launchpad_VERSION_amd64.deb launchpad
#
#   cf push --var user=... --var password=...    a space developer's, such as a service account's
applications:
  - name: runner-manager
    buildpacks: [binary_buildpack]
    stack: cflinuxfs4
    instances: 1
    memory: 512M
    no-route: true
    command: >-
      PATH="$HOME/launchpad/usr/bin:$HOME/bin:$PATH"
      exec launchpad/usr/libexec/launchpad/launchpadd -- gitlab-runner run --config config.toml
    health-check-type: process
    # The health gate. A deployment stops an old instance only once a new one answers here.
    readiness-health-check-type: http
    readiness-health-check-http-endpoint: /ready
    readiness-health-check-interval: 5
    services:
      - launchpad # an S3 bucket
    env:
      LAUNCHPAD_APP: self # for launchpadctl under cf ssh
      CF_USERNAME: ((user))
      CF_PASSWORD: ((password))
