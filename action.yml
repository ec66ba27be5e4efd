name: Install tapstone
description: Puts tapstone on the path. At a release's tag it downloads that release, and at any other ref it builds.
inputs:
  token:
    description: For downloading the release and its attestation
    default: ${{ github.token }}
runs:
  using: composite
  steps:
    - run: '"$GITHUB_ACTION_PATH/packaging/install-action"'
      shell: bash
      env:
        GH_TOKEN: ${{ inputs.token }}
        REPOSITORY: ${{ github.action_repository }}
        REF: ${{ github.action_ref }}
