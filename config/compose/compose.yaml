# Driftprint with a Collector, Prometheus, Grafana and demo traffic, for one person's machine.
#
#   docker compose -f config/compose/compose.yaml up --build
#
# Nothing here has a password, so every port is published on loopback only. Keep it that way.
name: driftprint

x-locked-down: &locked-down
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  driftprint:
    <<: *locked-down
    build: ../..
    environment:
      DRIFTPRINT_CONFIG: /etc/driftprint/driftprint.yaml
    ports: ["127.0.0.1:9464:9464"]
    volumes:
      - ./driftprint.yaml:/etc/driftprint/driftprint.yaml:ro
      - driftprint:/data
    stop_grace_period: 40s
    restart: unless-stopped

  collector:
    <<: *locked-down
    image: otel/opentelemetry-collector-contrib:0.167.0
    command:
      - --config=/etc/otelcol/side-branch.yaml
      # This stack has no trace backend. To use yours, set BACKEND_ENDPOINT below and delete these four lines.
      - --set=exporters.debug.verbosity=basic
      - --set=service.pipelines.traces/backend.exporters=[debug]
      - --set=service.pipelines.logs/backend.exporters=[debug]
      - --set=service.pipelines.metrics/backend.exporters=[debug]
    environment:
      OTLP_GRPC_ENDPOINT: 0.0.0.0:4317
      OTLP_HTTP_ENDPOINT: 0.0.0.0:4318
      FROM_DRIFTPRINT_ENDPOINT: 0.0.0.0:4319
      DRIFTPRINT_ENDPOINT: driftprint:4317
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    volumes: ["../collector:/etc/otelcol:ro"]
    depends_on:
      driftprint: {condition: service_healthy}
    restart: unless-stopped

  prometheus:
    <<: *locked-down
    image: prom/prometheus:v3.17.1
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --enable-feature=exemplar-storage
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    <<: *locked-down
    image: grafana/grafana:13.4.0
    environment:
      # No account exists, so there is no admin/admin. Contact points are provisioned from files.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      # On a read-only file system, an update would unload the Prometheus plugin.
      GF_PLUGINS_PREINSTALL_AUTO_UPDATE: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/driftprint/fleet.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ../../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../../grafana/dashboards:/etc/grafana/dashboards/driftprint:ro
      - grafana:/var/lib/grafana
    depends_on: [prometheus]
    restart: unless-stopped

  demo:
    <<: *locked-down
    build: ../..
    command: [demo, --to, "grpc://collector:4317", --keep]
    healthcheck: {disable: true}
    depends_on: [collector]

volumes:
  driftprint:
  prometheus:
  grafana:
