name: Newest zarr, xarray and obstore

on:
  schedule:
    - cron: "23 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  all-tests:
    # This image comes with npm and Chromium.
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: |
          settings=$(bash tools/install_servers.sh)
          eval "$settings"
          python3 tools/check_newest.py --slow
