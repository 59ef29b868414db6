# wheelyard's own tests on macOS. GitHub's Macs have no Docker, so these are the ones that need no engine.
name: macOS

on:
  pull_request:
    paths: [tools/**, tests/**, pyproject.toml]
  push:
    branches: [main]

permissions: {}

concurrency:
  group: macos-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    name: Tests that need no engine
    runs-on: macos-latest
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - run: tools/nox -s tests -- tests/harness/{config,plan,project,report,results,store,triage}
      - run: tools/nox -s plan
