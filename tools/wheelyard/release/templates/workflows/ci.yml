name: CI

on:
  pull_request:
  merge_group:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      with:
        description: Targets and profiles, such as py312,cuda12,debug
        type: string

permissions: {}

concurrency:
  group: ci-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

jobs:
  style:
    name: Style
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: nox -s style -- --all

  # <sessions>
  sessions:
    name: nox -s ${{ matrix.session }}
    needs: style
    strategy:
      fail-fast: false
      matrix:
        session: [SESSIONS]
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0
          persist-credentials: false
          submodules: recursive
      - uses: ./.github/actions/setup
      - run: nox -s "$SESSION"
        env:
          SESSION: ${{ matrix.session }}

  # </sessions>
  wheels:
    name: Wheels
    needs: style
    uses: ./.github/workflows/wheels.yml
    with:
      # The variable can name a profile that lets the main branch write to the shared compiler cache.
      with: ${{ inputs.with || (github.event_name == 'push' && vars.WHEELYARD_WITH_ON_PUSH) || '' }}
    permissions:
      contents: read
      packages: read # prebuilt images
    secrets:
      WHEELYARD_CCACHE_REMOTE: ${{ secrets.WHEELYARD_CCACHE_REMOTE }}

  # Make this the one required check. GitHub counts a skipped check as passed, so it always runs.
  gate:
    name: Gate
    needs: [style, wheels]
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: ./.github/actions/setup
      - run: nox -s ci -- gate style wheels
        env:
          NEEDS: ${{ toJSON(needs) }}
