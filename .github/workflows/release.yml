# A tag vVERSION publishes under whoever owns the repository. docs/internals/releasing.md has the steps.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        # The oldest glibc on offer, which is the oldest that the binaries will run on.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - uses: mamba-org/setup-micromamba@v2
      - run: ./dev release
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist/

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
      # cosign signs as this workflow.
      id-token: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/download-artifact@v4
        with:
          path: built/
      - name: Push and sign the image and the chart
        run: |
          mkdir dist
          for platform in built/*; do cp "$platform"/* dist/; done
          printf %s "$GH_TOKEN" | ./dev run crane auth login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          printf %s "$GH_TOKEN" | ./dev run helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin
          ./dev run scripts/publish dist "ghcr.io/${GITHUB_REPOSITORY_OWNER,,}"
      - name: Make the release
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes-file CHANGELOG.md
