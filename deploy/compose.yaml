# docs/deploy.md has the steps. MODEL is a folder that `audit export` wrote.
services:
  database:
    image: postgres:17
    environment:
      POSTGRES_USER: audit
      POSTGRES_PASSWORD: ${PGPASSWORD:?Set PGPASSWORD}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["ledger:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, audit]
      interval: 2s
      retries: 30
  audit:
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: [serve, /model, --host, 0.0.0.0, --require-defences]
    environment:
      AUDIT_LEDGER: postgresql://audit@database/audit
      AUDIT_WATERMARK_KEY: ${AUDIT_WATERMARK_KEY:?Set it to the first key in watermark.key}
      PGPASSWORD: ${PGPASSWORD}
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["${MODEL:?Set MODEL}:/model:ro"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    stop_grace_period: 30s
    restart: unless-stopped
    depends_on:
      database: {condition: service_healthy}
volumes:
  ledger:
