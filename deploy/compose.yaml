# One machine: the server with its own Ray cluster, and PostgreSQL. docs/deployment.md has the steps.
name: aqml

services:
  server:
    image: aqml:0.1.0
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command:
      - aqml
      - serve
      - --listen=0.0.0.0:50051
      - --data-dir=/data
      - --tls-cert=/run/secrets/tls.crt
      - --tls-key=/run/secrets/tls.key
    environment:
      AQML_DATABASE_URL: postgresql://aqml@postgres/aqml
      PGPASSWORD: ${AQML_DATABASE_PASSWORD:?set it in deploy/.env}
      AQML_IBM_KEY: ${AQML_IBM_KEY:-}
      AQML_IBM_INSTANCE: ${AQML_IBM_INSTANCE:-}
    secrets: [tls.crt, tls.key]
    ports: ["50051:50051"]
    volumes: ["data:/data"]
    shm_size: 2gb  # Ray's object store
    init: true
    cap_drop: [ALL]
    stop_grace_period: 30s
    restart: unless-stopped
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: aqml
      POSTGRES_PASSWORD: ${AQML_DATABASE_PASSWORD:?set it in deploy/.env}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=aqml]
      interval: 5s
      retries: 20
    restart: unless-stopped

secrets:
  tls.crt:
    file: tls/tls.crt
  tls.key:
    file: tls/tls.key

volumes:
  data:
  postgres:
