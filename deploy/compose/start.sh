#!/bin/sh
# Runs a2a-gateway with the secrets that start-postgres.sh made.
set -eu
cd "${SECRETS_DIR:-/secrets}"
DATABASE_PASSWORD=$(cat database_password)
GATEWAY_SECRET=$(cat secret_key)
A2A_GATEWAY_API_KEY=$(cat api_key)
export DATABASE_PASSWORD GATEWAY_SECRET A2A_GATEWAY_API_KEY
exec a2a-gateway "$@"
