# The hook runs the project's own lint job, so a commit is checked with the same tools and settings as in CI.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and lint-imports
        entry: python3 tools/run.py lint
        language: system
        files: \.(py|md|toml)$
        pass_filenames: false
