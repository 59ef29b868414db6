name: wheelyard CI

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
  group: wheelyard-ci-${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

jobs:
  # A check of its own, so that no build or release waits for it.
  style:
    name: Style
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # to tell which files changed
          persist-credentials: false
      - uses: ./.github/wheelyard/setup # zizmor: ignore[self-repository]
      # <installed>
      - run: nox -s style
        env:
          WHEELYARD_STYLE_ONLY_CONFIGURED: "true"
      # </installed>
      # <checkout>
      - run: nox -s style -- --all
      # </checkout>

  wheels:
    name: Wheels
    uses: ./.github/workflows/wheelyard-wheels.yml # zizmor: ignore[self-repository]
    with:
      # The variable can name a profile that lets the main branch write to the shared compiler cache.
      with: ${{ inputs.with || (github.event_name == 'push' && vars.WHEELYARD_WITH_ON_PUSH) || '' }}
    permissions:
      contents: read
      packages: read # prebuilt images
    secrets:
      WHEELYARD_CCACHE_REMOTE: ${{ secrets.WHEELYARD_CCACHE_REMOTE }}
      # Only a push gets the login that may write.
      WHEELYARD_STORE_OPTIONS: >-
        ${{ github.event_name == 'push' && secrets.WHEELYARD_STORE_WRITER || secrets.WHEELYARD_STORE_READER }}
