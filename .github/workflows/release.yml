# A tag vVERSION, which must match meson.build, publishes the packages.
name: Release
on:
  push:
    tags: [v*]
permissions: {}

jobs:
  package:
    runs-on: ubuntu-24.04
    permissions: {contents: read}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check the tag
        run: |
          version=$(bash -c '. tools/lib.sh && project_version .')
          [ "$GITHUB_REF_NAME" = "v$version" ] || { echo "::error::meson.build says $version"; exit 1; }
      - name: Build
        run: |
          sudo tools/package --url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  try:
    needs: package
    strategy:
      matrix:
        runner: [ubuntu-22.04, ubuntu-24.04, ubuntu-22.04-arm, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - name: Run alone, then install and remove
        run: |
          arch=$(dpkg --print-architecture)
          install launchpadctl_*_linux_"$arch" alone && ./alone --version
          sudo NEEDRESTART_SUSPEND=1 apt-get install -y ./launchpad_*_"$arch".deb
          launchpadctl run -- true
          /usr/libexec/launchpad/launchpadd --help
          sudo NEEDRESTART_SUSPEND=1 apt-get purge -y launchpad

  publish:
    needs: try
    runs-on: ubuntu-24.04
    permissions: {attestations: write, contents: write, id-token: write}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - uses: actions/attest-build-provenance@v3
        with:
          subject-checksums: SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes -- *
        env:
          GH_TOKEN: ${{ github.token }}
