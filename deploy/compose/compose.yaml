# cagekit's server, with its audit log in PostgreSQL, and Prometheus and Grafana to watch it.
# Run ./make-secrets first. docs/deploying.md describes the set-up.
name: cagekit

x-common: &common
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local

services:
  cagekit:
    <<: *common
    image: cagekit
    # Compose builds this image if it is missing, and does not look for it in a registry.
    pull_policy: never
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
      # An argument that is not set in the environment keeps the Dockerfile's default.
      args: [RUST_IMAGE, BASE_IMAGE]
    command:
      - serve
      - --listen=0.0.0.0
      - --config=/etc/cagekit/policy.toml
      - --tenants=/etc/cagekit/tenants.toml
      - --data=/var/lib/cagekit/data
      # Prometheus reaches the server by this name.
      - --allow-host=cagekit
      - --port-origin=http://localhost:${CAGEKIT_PORT:-8700}
      - --max-memory=4GiB
    env_file: secrets/server.env
    # The server does not reap the processes that a killed sandbox leaves to process 1.
    init: true
    # This has room for --max-memory, for /tmp and for the server itself.
    mem_limit: 7g
    pids_limit: 4096
    # The server gives requests 10 seconds to finish, and then closes the sandboxes.
    stop_grace_period: 30s
    # Sandboxes keep their private files here, and run the programs that they build.
    tmpfs: ["/tmp:exec,mode=1777,size=2g"]
    volumes:
      - ./policy.toml:/etc/cagekit/policy.toml:ro
      - ./tenants.toml:/etc/cagekit/tenants.toml:ro
      - server:/var/lib/cagekit
    networks: [default, database]
    ports: ["127.0.0.1:${CAGEKIT_PORT:-8700}:8700"]
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    <<: *common
    image: ${POSTGRES_IMAGE:-postgres:17}
    user: postgres
    environment:
      POSTGRES_PASSWORD_FILE: /run/secrets/database-admin-password
    secrets: [database-admin-password, database-password]
    tmpfs: ["/tmp:mode=1777", "/var/run/postgresql:mode=1777"]
    volumes:
      - ./create-database.sql:/docker-entrypoint-initdb.d/create-database.sql:ro
      - postgres:/var/lib/postgresql/data
    networks: [database]
    healthcheck:
      # While the image creates the database, its server answers only on a Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 5s
      start_period: 1m

  prometheus:
    <<: *common
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v3.5.0}
    user: nobody
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=30d
    secrets: [metrics-token]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      start_period: 1m

  grafana:
    <<: *common
    image: ${GRAFANA_IMAGE:-grafana/grafana:12.1.0}
    user: "472"
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /run/secrets/grafana-password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/boards/cagekit.json
      # These keep Grafana from calling its makers' servers.
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    secrets: [grafana-password]
    tmpfs: ["/tmp:mode=1777"]
    volumes:
      - ./grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./grafana/boards:/etc/grafana/boards:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 10s
      start_period: 1m

networks:
  # Only the server can reach the database, and the database can reach nothing else.
  database: {internal: true}

volumes:
  server:
  postgres:
  prometheus:
  grafana:

secrets:
  database-admin-password: {file: secrets/database-admin-password}
  database-password: {file: secrets/database-password}
  grafana-password: {file: secrets/grafana-password}
  metrics-token: {file: secrets/metrics-token}
