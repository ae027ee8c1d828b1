name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  run:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # .ci/run wants Debian and root. Its node makes namespaces and cgroups, and cannot keep its state on an overlay.
      - name: Run .ci/run
        run: >-
          docker run --rm --privileged --cgroupns=host --user root --volume /tmp
          --volume "$PWD:/src" --workdir /src
          --env GIT_CONFIG_COUNT=1 --env GIT_CONFIG_KEY_0=safe.directory --env GIT_CONFIG_VALUE_0=/src
          docker.io/mambaorg/micromamba:2-debian12-slim .ci/run
