# The hooks are this checkout's own sessions, so each tool's version stands in one place.
repos:
  - repo: local
    hooks:
      - id: style
        name: wheelyard style
        entry: tools/nox -s style -- --fix
        language: system
        require_serial: true
      - id: lint
        name: ruff, mypy, layers and dependencies
        entry: tools/nox -s lint
        language: system
        pass_filenames: false
        stages: [pre-push]
default_install_hook_types: [pre-commit, pre-push]
default_stages: [pre-commit]
