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
  wheels:
    name: Wheels
    uses: ./.github/workflows/wheels.yml
    with:
      # The variable can name a profile that lets the main branch write to the shared compiler cache.
      with: ${{ inputs.with || (github.event_name == 'push' && vars.WHEELYARD_WITH_ON_PUSH) || '' }}
    permissions:
      contents: read
      packages: read # prebuilt images
    secrets:
      WHEELYARD_CCACHE_REMOTE: ${{ secrets.WHEELYARD_CCACHE_REMOTE }}
