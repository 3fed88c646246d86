# Real Doris, Kafka and a loader, on one Linux machine. NOT YET RUN: the tests have no Docker.
#
#   cd compose
#   docker compose up --detach --build
#   echo '{"id": 1, "customer": "ada"}' | docker compose exec -T kafka \
#     /opt/kafka/bin/kafka-console-producer.sh --bootstrap-server 127.0.0.1:9092 --topic orders
#   docker compose run --rm sql --execute 'SELECT * FROM shop.orders'
#   docker compose down
#
# All services use the host's network, because Doris redirects each load to the address that its backend
# registered. Doris's root user has no password and Kafka has no authentication, so use a trusted network.
name: routineload

x-ready: &ready
  interval: 5s
  timeout: 20s
  retries: 60

x-mysql: &mysql
  image: mysql:8.4
  network_mode: host
  entrypoint: [mysql, --host=127.0.0.1, --port=9030, --user=root]

services:
  doris:
    image: ${DORIS_IMAGE:-apache/doris:doris-all-in-one-2.1.0}
    network_mode: host
    healthcheck:
      <<: *ready
      test: curl --silent --user root:"" http://127.0.0.1:8030/api/backends | grep --quiet '"is_alive":true'

  kafka:
    image: apache/kafka:3.9.0
    network_mode: host
    # The broker is ready once it can create the topic.
    healthcheck:
      <<: *ready
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server 127.0.0.1:9092 --create --if-not-exists --topic orders --partitions 3

  create-table:
    <<: *mysql
    command:
      - --execute
      - |
        CREATE DATABASE IF NOT EXISTS shop;
        CREATE TABLE IF NOT EXISTS shop.orders (id BIGINT NOT NULL, customer VARCHAR(100), _batch VARCHAR(128), _partition INT, _offset BIGINT)
        DUPLICATE KEY (id) DISTRIBUTED BY HASH (id) PROPERTIES ("replication_num" = "1");
        CREATE USER IF NOT EXISTS loader IDENTIFIED BY 'change-me';
        GRANT LOAD_PRIV, SELECT_PRIV ON shop.orders TO loader;
    depends_on:
      doris: {condition: service_healthy}

  loader:
    build: ..
    network_mode: host
    command: [run, -f, /job.yaml]
    volumes: ["./job.yaml:/job.yaml:ro"]
    depends_on:
      kafka: {condition: service_healthy}
      create-table: {condition: service_completed_successfully}

  # A MySQL client, for `docker compose run`.
  sql:
    <<: *mysql
    profiles: [client]
