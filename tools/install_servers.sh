#!/usr/bin/env bash
# Installs MinIO (with micromamba) and Azurite (with npm) into .servers/, and prints the settings that name them:
#
#     eval "$(bash tools/install_servers.sh)"
set -euo pipefail
servers="$(cd "$(dirname "$0")/.." && pwd)/.servers"
minio="$servers/minio/bin/minio"
azurite="$servers/azurite/node_modules/.bin/azurite-blob"

if [ ! -x "$minio" ]; then
    micromamba create --yes --quiet --prefix "$servers/minio" --channel conda-forge minio-server >&2
fi
if [ ! -x "$azurite" ]; then
    npm install --prefix "$servers/azurite" --no-audit --no-fund --loglevel error azurite@3.35.0 >&2
fi
printf 'export TXSTORE_TEST_MINIO=%q TXSTORE_TEST_AZURITE=%q\n' "$minio" "$azurite"
