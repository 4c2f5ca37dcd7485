# PostgreSQL, the gateway and the two example agents, on this machine's loopback only.
#
#   docker compose up --build --wait
#   export A2A_GATEWAY_API_KEY=$(docker compose exec -T gateway cat /secrets/api_key)
name: a2a-gateway

x-example: &example
  build: {context: ., target: examples}
  restart: unless-stopped

services:
  gateway:
    build: .
    restart: unless-stopped
    entrypoint: [sh, /etc/a2a-gateway/start.sh]
    command: [serve]
    environment:
      A2A_GATEWAY_CONFIG: /etc/a2a-gateway/gateway.yaml
    volumes:
      - ./deploy/compose:/etc/a2a-gateway:ro # a directory, so that an edit of the file is seen and reloaded
      - secrets:/secrets:ro
    ports:
      - 127.0.0.1:8080:8080
      - 127.0.0.1:50051:50051
    stop_grace_period: 30s
    depends_on:
      postgres: {condition: service_healthy}
      stock: {condition: service_started}
      hotel: {condition: service_started}

  postgres:
    image: postgres:17
    restart: unless-stopped
    entrypoint: [sh, /etc/a2a-gateway/start-postgres.sh]
    command: [postgres]
    environment:
      POSTGRES_USER: gateway
      POSTGRES_PASSWORD_FILE: /secrets/database_password
    volumes:
      - ./deploy/compose:/etc/a2a-gateway:ro
      - secrets:/secrets
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=gateway] # over TCP, which is closed during the first set-up
      interval: 2s
      retries: 30

  stock:
    <<: *example
    command: [examples.stock_checker]

  hotel:
    <<: *example
    command: [examples.hotel_booker]

volumes:
  database:
  secrets:
