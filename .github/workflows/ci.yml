name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # .ci/run wants Debian and root. The tests make namespaces, and start a Docker daemon of their own in /tmp.
    container:
      image: python:3.11-bookworm
      options: --privileged --init --volume /tmp
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # Debian 12's Node is too old for the pinned packages.
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: .ci/run
