# The shop on two shards, with every target, to try on one machine. Ports are published on loopback only.
#   SHARDSTREAM_TOKEN=<a long random word> docker compose -f deploy/compose/compose.yaml up --build
name: shardstream

x-health: &health {interval: 2s, timeout: 10s, retries: 90}

x-postgres: &postgres
  image: postgres:18
  environment: {POSTGRES_DB: shop, POSTGRES_PASSWORD: &password "${DATABASE_PASSWORD:-shop}"}
  healthcheck:
    <<: *health
    # Over TCP, which is closed while the schema loads.
    test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]

x-shard: &shard
  <<: *postgres
  command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=4GB]
  volumes: [../../e2e/shop/shop.sql:/docker-entrypoint-initdb.d/shop.sql:ro]

x-shardstream: &shardstream
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  read_only: true
  cap_drop: [ALL]
  volumes: [./shardstream.yaml:/etc/shardstream/shardstream.yaml:ro]
  environment:
    DATABASE_PASSWORD: *password
    SHARDSTREAM_TOKEN: ${SHARDSTREAM_TOKEN:?set it to a long random word, which guards the API and the status page}

services:
  shard1: {<<: *shard, ports: ["127.0.0.1:5441:5432"]}
  shard2: {<<: *shard, ports: ["127.0.0.1:5442:5432"]}
  index: *postgres

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      <<: *health
      interval: 10s
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:9092"]

  elasticsearch:
    image: elasticsearch:8.19.7
    environment: {discovery.type: single-node, xpack.security.enabled: "false", ES_JAVA_OPTS: -Xms768m -Xmx768m}
    ports: ["127.0.0.1:9200:9200"]
    healthcheck:
      <<: *health
      test: [CMD, curl, --fail, --silent, "http://localhost:9200/_cluster/health?wait_for_status=yellow&timeout=1s"]

  clickhouse:
    image: clickhouse/clickhouse-server:26.7
    environment: {CLICKHOUSE_USER: shop, CLICKHOUSE_PASSWORD: *password}
    ports: ["127.0.0.1:8123:8123"]
    healthcheck:
      <<: *health
      # By its own name, since the image's start-up runs a server on loopback first.
      test: [CMD, wget, --quiet, --spider, "http://clickhouse:8123/ping"]

  setup:
    <<: *shardstream
    command: [setup]
    depends_on:
      shard1: &healthy {condition: service_healthy}
      shard2: *healthy
      index: *healthy
      kafka: *healthy
      elasticsearch: *healthy
      clickhouse: *healthy

  shardstream:
    <<: *shardstream
    command: [run]
    restart: unless-stopped
    ports: ["127.0.0.1:8080:8080"]
    depends_on:
      setup: {condition: service_completed_successfully}
