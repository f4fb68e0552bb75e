# Kafka, two workers, the retrainer, and a replay of a generated shop. See docs/kafka.md.

x-willbuy: &willbuy
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  volumes:
    - data:/data
  environment: &settings
    WILLBUY_BROKERS: kafka:9092
  depends_on:
    kafka:
      condition: service_healthy
    first-model:
      condition: service_completed_successfully

x-worker: &worker
  <<: *willbuy
  command: [worker, --port, "6066"]
  environment:
    <<: *settings
    WILLBUY_HOST: 0.0.0.0
    WILLBUY_TOKEN: ${WILLBUY_TOKEN:?set WILLBUY_TOKEN to a secret for the workers' HTTP ports}
  restart: unless-stopped
  stop_grace_period: 30s

services:
  kafka:
    image: apache/kafka:4.1.2
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:9092", --list]
      interval: 15s
      timeout: 20s
      retries: 8
    restart: unless-stopped

  # Once: generate two weeks of a shop, and train on the first ten days.
  first-model:
    <<: *willbuy
    depends_on: {}
    entrypoint: [sh, -ec]
    command:
      - |
        test -e trained && exit
        rm -rf shop
        willbuy generate shop --sessions ${SESSIONS:-100000} --days 14
        willbuy retrain shop --until 2014-04-11
        touch trained

  worker-1:
    <<: *worker
    ports: ["127.0.0.1:6066:6066"]

  worker-2:
    <<: *worker
    ports: ["127.0.0.1:6067:6066"]

  retrainer:
    <<: *willbuy
    command: [retrain, --every, 6h]
    restart: unless-stopped

  replay:
    <<: *willbuy
    command: [replay, shop, --from, "2014-04-11", --speed, "${SPEED:-600}"]

volumes:
  kafka:
  data:
