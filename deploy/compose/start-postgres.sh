#!/bin/sh
# PostgreSQL starts first, so it makes this installation's secrets. None is written down anywhere else.
set -eu
cd "${SECRETS_DIR:-/secrets}"
for name in database_password secret_key api_key; do
    [ -s "$name" ] || od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$name"
done
cd /
exec docker-entrypoint.sh "$@"
