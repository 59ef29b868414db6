version: 2
updates:
  - package-ecosystem: pip
    directories: [/, /runtime]
    schedule:
      interval: monthly
    # Lower bounds are a promise to users, so only a bound that shuts a new release out is moved.
    versioning-strategy: increase-if-necessary
    cooldown:
      default-days: 7
    groups:
      python:
        patterns: ["*"]
  # The same pins stand in tools/wheelyard/ci/templates; a test fails until both are updated.
  - package-ecosystem: github-actions
    directories: [/, /.github/wheelyard/*]
    schedule:
      interval: monthly
    cooldown:
      default-days: 7
    groups:
      actions:
        patterns: ["*"]
