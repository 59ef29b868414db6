name: Set up wheelyard
description: Install Python and nox, and log in to a container registry if one is named

inputs:
  registry:
    description: The host of a container registry
    default: ""
  registry-username:
    description: Not needed for GitHub's own registry
    default: ""
  registry-password:
    description: Not needed for GitHub's own registry
    default: ""

runs:
  using: composite
  steps:
    - uses: actions/setup-python@5fda3b95a4ea91299a34e894583c3862153e4b97 # v7.0.0
      with:
        python-version: "3.12"
    # The job's own token is only ever sent to GitHub.
    - if: inputs.registry != '' && (inputs.registry-password != '' || startsWith(inputs.registry, 'ghcr.'))
      uses: docker/login-action@dbcb813823bdd20940b903addbd779551569679f # v4.6.0
      with:
        registry: ${{ inputs.registry }}
        username: ${{ inputs.registry-username || github.actor }}
        password: ${{ inputs.registry-password || github.token }}
