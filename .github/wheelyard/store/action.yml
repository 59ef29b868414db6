name: Open the shared store
description: Let the job's later steps take stored results, and store their own if this is the main branch

runs:
  using: composite
  steps:
    - uses: actions/cache/restore@55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0
      with:
        path: ${{ runner.temp }}/store
        key: wheelyard-store-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: wheelyard-store-
    - run: tools/nox -s ci -- store "$RUNNER_TEMP/store"
      shell: bash
