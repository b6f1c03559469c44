#!/usr/bin/env bash
# Installs MinIO and GDAL (with micromamba), and Azurite and zarrita (with npm), into .servers/, and prints the settings
# that name them:
#
#     eval "$(bash tools/install_servers.sh)"
set -euo pipefail
servers="$(cd "$(dirname "$0")/.." && pwd)/.servers"
minio="$servers/minio/bin/minio"
azurite="$servers/azurite/node_modules/.bin/azurite-blob"
gdal="$servers/gdal/bin/gdalmdiminfo"
zarrita="$servers/zarrita/node_modules/zarrita"

if [ ! -x "$minio" ]; then
    micromamba create --yes --quiet --prefix "$servers/minio" --channel conda-forge minio-server >&2
fi
if [ ! -x "$azurite" ]; then
    npm install --prefix "$servers/azurite" --no-audit --no-fund --loglevel error azurite@3.35.0 >&2
fi
if [ ! -x "$gdal" ]; then
    micromamba create --yes --quiet --prefix "$servers/gdal" --channel conda-forge libgdal-core >&2
fi
if [ ! -d "$zarrita" ]; then
    npm install --prefix "$servers/zarrita" --no-audit --no-fund --loglevel error zarrita@0.7 >&2
fi
printf 'export TXSTORE_TEST_GDAL=%q TXSTORE_TEST_ZARRITA=%q\n' "$gdal" "$servers/zarrita"
printf 'export TXSTORE_TEST_MINIO=%q TXSTORE_TEST_AZURITE=%q\n' "$minio" "$azurite"
