# tensord, Prometheus and Grafana on one machine:
#
#   export TENSORD_TOKEN=$(openssl rand -hex 24) GRAFANA_PASSWORD=$(openssl rand -hex 12)
#   docker compose -f deploy/compose.yaml up -d --build
#
# TENSORD_MODELS   The absolute path of a model folder (an empty volume).
# TENSORD_PUBLISH  Where the host serves gRPC (127.0.0.1:50051). There is no TLS here.
name: tensord

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  tensord:
    <<: *confined
    image: tensord:cpu
    build: {context: .., target: cpu}
    pull_policy: never
    command: [--model-dir=/models, --data-dir=/data, --drain-timeout=30s]
    environment:
      TENSORD_TOKEN: ${TENSORD_TOKEN:?set it to the token that clients are to send}
    ports: ["${TENSORD_PUBLISH:-127.0.0.1:50051}:50051"]
    volumes: ["${TENSORD_MODELS:-models}:/models:ro", "data:/data"]
    read_only: true
    # Runs get --drain-timeout to finish, and then logged updates as long again to be folded.
    stop_grace_period: 65s

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a password for the user admin}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tensord.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

volumes:
  models:
  data:
  prometheus:
  grafana:
