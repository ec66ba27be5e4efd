name: Install tapstone
description: Puts tapstone on the path. At a release's tag it downloads that release, and at any other ref it builds.
inputs:
  version:
    description: The release to install, such as v0.3.0. Give it inside another action, or when this one is pinned to a commit
  repository:
    description: The repository that has the release, as OWNER/NAME. Give it inside another action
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
        REPOSITORY: ${{ inputs.repository || github.action_repository }}
        REF: ${{ inputs.version || github.action_ref }}
