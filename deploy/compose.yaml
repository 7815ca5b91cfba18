# Everything on one machine. See docs/guides/production.md.
name: bramka

x-bramka: &bramka
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    args:
      APP: ${APP:-examples/orders}
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    temporal: { condition: service_healthy }
    setup: { condition: service_completed_successfully }

x-settings: &settings
  TEMPORAL_ADDRESS: temporal:7233
  BRAMKA_STORE: postgresql://bramka@postgres:5432/bramka
  PGPASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
  BRAMKA_INBOX_URL: http://localhost:8300

services:
  # Temporal's development server, with its UI. It has no authentication, so its ports stay on loopback.
  temporal:
    image: temporalio/temporal:1.7.0
    command:
      - server
      - start-dev
      - --ip=0.0.0.0
      - --port=7233
      - --ui-port=8233
      - --db-filename=temporal.db
      - --search-attribute=BramkaAgent=Keyword
      - --search-attribute=BramkaPhase=Keyword
      - --search-attribute=BramkaWaitingTool=Keyword
      - --dynamic-config-value=system.enableActivityEagerExecution=true
      - --dynamic-config-value=history.transferProcessorMaxPollRPS=1000
    working_dir: /home/temporal
    volumes: ["temporal:/home/temporal"]
    ports: ["127.0.0.1:7233:7233", "127.0.0.1:8233:8233"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, --namespace=default, "--address=127.0.0.1:7233"]
      interval: 5s
      retries: 24

  postgres:
    image: pgvector/pgvector:pg17
    environment:
      POSTGRES_USER: bramka
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in deploy/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=bramka]
      interval: 5s
      retries: 24

  collector:
    image: otel/opentelemetry-collector:0.135.0
    volumes: ["./collector.yaml:/etc/otelcol/config.yaml:ro"]
    restart: unless-stopped

  # Creates or migrates the store, makes the key with which the inbox signs decisions if there is none, and ends.
  setup:
    <<: *bramka
    entrypoint: [sh, -c]
    command:
      - bramka migrate && { [ -e /keys/inbox.pem ] || bramka keys new '*' /keys/inbox.pem --group '*' --by setup; }
    environment: *settings
    volumes: ["keys:/keys"]
    restart: "no"
    depends_on:
      postgres: { condition: service_healthy }

  worker:
    <<: *bramka
    command: [worker, app.py, --health, "0.0.0.0:8081"]
    environment:
      <<: *settings
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
      OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
      OTEL_EXPORTER_OTLP_PROTOCOL: http/protobuf
    deploy: { replicas: 2 }
    # A worker waits 60 seconds for the calls that it has started, and then flushes its spans.
    stop_grace_period: 90s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8081/readyz')"]
      interval: 10s
      start_period: 30s

  inbox:
    <<: *bramka
    command: [inbox, --host, 0.0.0.0, --port, "8300"]
    environment:
      <<: *settings
      BRAMKA_INBOX_KEY: /keys/inbox.pem
      BRAMKA_INBOX_OPERATORS: group:operators
    volumes: ["keys:/keys:ro"]
    ports: ["127.0.0.1:8300:8300"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8300/healthz')"]
      interval: 10s
      start_period: 30s

volumes:
  keys:
  temporal:
  postgres:
