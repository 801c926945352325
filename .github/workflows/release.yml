# A tag such as v0.1.0 builds the packages on both architectures, tries each, and attaches them to a
# draft release. Publishing them is a person's decision.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

# scripts/release sets the oldest glibc that the packages need, so any runner will do.
jobs:
  build:
    strategy:
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04 }
          - { arch: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: actions/setup-node@v4
        with: { node-version: 20 }
      - uses: actions/setup-python@v5
        with: { python-version: "3.10" }
      - run: rustup update stable && rustup target add ${{ matrix.arch }}-unknown-linux-musl
      - run: scripts/release build packages
      - uses: actions/upload-artifact@v4
        with: { name: "built-${{ matrix.arch }}", path: packages }

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: actions/setup-node@v4
        with: { node-version: 20 }
      - uses: actions/download-artifact@v4
        with: { pattern: built-*, merge-multiple: true, path: packages }
      - run: scripts/release pack packages
      - uses: actions/upload-artifact@v4
        with: { name: packages, path: packages/cagekit-* }
      - if: github.ref_type == 'tag'
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes packages/cagekit-*
