# Zensical reads this. Build the site with `python3 tools/run.py manual`, which gathers the pages first.
site_name: txstore
docs_dir: build/manual-pages
site_dir: build/manual

theme:
  font: false # so that the site loads nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight: { default_lang: python }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            filters: ["!^_"]
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - Overview: README.md
      - docs/install.md
      - docs/tutorial.md
      - CHANGELOG.md
  - Guides:
      - Bring data in:
          - docs/guides/import-files.md
          - docs/guides/daily-job.md
          - docs/guides/zarr.md
          - docs/guides/cluster.md
          - docs/guides/references.md
          - docs/guides/migrating.md
      - In your field:
          - docs/guides/forecasts.md
          - docs/guides/scenes.md
          - docs/guides/imaging.md
          - docs/guides/training.md
      - Change it safely:
          - docs/guides/review.md
          - docs/guides/checks.md
          - docs/guides/checkouts.md
          - docs/guides/rechunking.md
      - Share it:
          - docs/guides/storage.md
          - docs/guides/publishing.md
          - docs/guides/sharing.md
          - docs/guides/page.md
          - docs/guides/export.md
      - Look after it:
          - docs/guides/maintenance.md
  - Explanations:
      - docs/explanations/versions.md
      - docs/explanations/chunks.md
      - docs/explanations/steps.md
      - docs/explanations/guarantees.md
  - Reference:
      - docs/reference/api.md
      - docs/reference/cli.md
      - docs/reference/writing.md
      - docs/reference/cubes.md
      - docs/reference/files.md
      - docs/reference/formats.md
      - docs/reference/references.md
      - docs/reference/reading.md
      - docs/reference/sessions.md
      - docs/reference/conflicts.md
      - docs/reference/history.md
      - docs/reference/checks.md
      - docs/reference/transfers.md
      - docs/reference/server.md
      - docs/reference/exports.md
      - docs/reference/storage.md
      - docs/reference/maintenance.md
      - docs/reference/limits.md
      - docs/reference/migrating.md
      - docs/reference/benchmarks.md
  - Contributing:
      - CONTRIBUTING.md
      - docs/explanations/architecture.md
      - The format:
          - spec/README.md
          - spec/log.md
          - spec/snapshots.md
          - spec/writing.md
          - spec/transfer.md
          - spec/protection.md
