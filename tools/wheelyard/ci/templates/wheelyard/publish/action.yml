name: Publish a release
description: Send the release in the runner's temporary folder to the destinations in the settings

inputs:
  with:
    description: The `--with` list that it was built with
    required: true
  images:
    description: Not empty if a destination takes images
    required: true
  dry-run:
    description: Not empty to make every check and write nothing
    default: ""

runs:
  using: composite
  steps:
    # The release's images stand on these. They are pulled if the `registry` setting has them.
    - if: inputs.images != ''
      run: |
        nox -s ci -- prepare --free-disk
        nox -s image -- --with "$WITH" --out "$RUNNER_TEMP/images"
      shell: bash
      env:
        WITH: ${{ inputs.with }}
    - run: |
        nox -s release -- notes "$RUNNER_TEMP/release" --out "$RUNNER_TEMP/notes.md"
        nox -s release -- publish "$RUNNER_TEMP/release" --notes "$RUNNER_TEMP/notes.md" ${DRY_RUN:+--dry-run}
      shell: bash
      env:
        DRY_RUN: ${{ inputs.dry-run }}
        GITHUB_TOKEN: ${{ github.token }}
