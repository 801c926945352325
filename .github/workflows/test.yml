# Each push runs the default tier of scripts/test, and each night runs --full.
name: test

on:
  push:
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      full:
        description: Run the full tier
        type: boolean

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: ${{ (github.event_name == 'schedule' || inputs.full) && 180 || 50 }}
    # The tests take runsc and their old kernel from Debian, and start a Docker daemon of their own.
    # That daemon keeps its layers in /tmp, which therefore may not be an overlay itself.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init --cgroupns host --volume /tmp
    steps:
      - uses: actions/checkout@v4
        # cargo-semver-checks needs the released commit.
        with: { fetch-depth: 0, persist-credentials: false }
      - uses: actions/setup-node@v4
        with: { node-version: 20 }
      - uses: mamba-org/setup-micromamba@v2
        with: { init-shell: none }
      - name: Prepare the container
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          chmod 1777 /tmp
          rustup component add clippy rustfmt
          # Ubuntu's kernel refuses user namespaces to ordinary users unless this is off.
          echo 0 >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - if: github.event_name != 'schedule' && !inputs.full
        run: .ci/run
      - if: github.event_name == 'schedule' || inputs.full
        run: .ci/run --full
