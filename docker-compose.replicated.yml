# Three ZooKeeper servers, and one broker as three replicas, for clients on this machine:
#
#   docker compose --file docker-compose.replicated.yml up --build --wait
#   export METAQ_ZOOKEEPER=127.0.0.1:2181,127.0.0.1:2182,127.0.0.1:2183
#
# Clients reach the leader on its published ports (hostName, advertisedPort, advertisedKafkaPort), and replicas reach
# each other by their services' names (peerHostName). Only loopback is published.

x-zookeeper: &zookeeper
  image: zookeeper:3.9
  restart: unless-stopped
  healthcheck:
    test: [CMD, zkServer.sh, status]
    interval: 5s
    timeout: 10s
    start_period: 60s

x-ensemble: &ensemble
  ZOO_SERVERS: >-
    server.1=zookeeper-1:2888:3888;2181
    server.2=zookeeper-2:2888:3888;2181
    server.3=zookeeper-3:2888:3888;2181
  ZOO_ADMINSERVER_ENABLED: "false"
  ZOO_AUTOPURGE_PURGEINTERVAL: "1"
  # Every client on the host arrives from one address.
  ZOO_MAX_CLIENT_CNXNS: "0"

x-replica: &replica
  build: .
  restart: unless-stopped
  stop_grace_period: 30s
  entrypoint:
    - metaq
    - broker
    - --config=/etc/metaq/server.ini
    - --set=replicas=3
    - --set=kafkaPort=9092
    - --set=hostName=127.0.0.1
    - --set=trustedNetwork=true
    - --set=zk.zkConnect=zookeeper-1,zookeeper-2,zookeeper-3
  depends_on:
    zookeeper-1: { condition: service_healthy }
    zookeeper-2: { condition: service_healthy }
    zookeeper-3: { condition: service_healthy }
  healthcheck:
    test:
      [CMD, node, -e, "fetch('http://127.0.0.1:8120/readyz').then((reply) => process.exit(reply.ok ? 0 : 1))"]
    interval: 5s
    timeout: 5s
    start_period: 60s

services:
  zookeeper-1:
    <<: *zookeeper
    environment: { <<: *ensemble, ZOO_MY_ID: "1" }
    ports: ["127.0.0.1:2181:2181"]
    volumes: ["zookeeper-1-data:/data", "zookeeper-1-log:/datalog"]

  zookeeper-2:
    <<: *zookeeper
    environment: { <<: *ensemble, ZOO_MY_ID: "2" }
    ports: ["127.0.0.1:2182:2181"]
    volumes: ["zookeeper-2-data:/data", "zookeeper-2-log:/datalog"]

  zookeeper-3:
    <<: *zookeeper
    environment: { <<: *ensemble, ZOO_MY_ID: "3" }
    ports: ["127.0.0.1:2183:2181"]
    volumes: ["zookeeper-3-data:/data", "zookeeper-3-log:/datalog"]

  replica-0:
    <<: *replica
    command:
      [
        --set=replicaId=0,
        --set=peerHostName=replica-0,
        --set=advertisedPort=8123,
        --set=advertisedKafkaPort=9092,
      ]
    ports: ["127.0.0.1:8123:8123", "127.0.0.1:9092:9092", "127.0.0.1:8120:8120"]
    volumes: ["replica-0-data:/var/lib/metaq/data"]

  replica-1:
    <<: *replica
    command:
      [
        --set=replicaId=1,
        --set=peerHostName=replica-1,
        --set=advertisedPort=8124,
        --set=advertisedKafkaPort=9093,
      ]
    ports: ["127.0.0.1:8124:8123", "127.0.0.1:9093:9092", "127.0.0.1:8121:8120"]
    volumes: ["replica-1-data:/var/lib/metaq/data"]

  replica-2:
    <<: *replica
    command:
      [
        --set=replicaId=2,
        --set=peerHostName=replica-2,
        --set=advertisedPort=8125,
        --set=advertisedKafkaPort=9094,
      ]
    ports: ["127.0.0.1:8125:8123", "127.0.0.1:9094:9092", "127.0.0.1:8122:8120"]
    volumes: ["replica-2-data:/var/lib/metaq/data"]

volumes:
  zookeeper-1-data:
  zookeeper-1-log:
  zookeeper-2-data:
  zookeeper-2-log:
  zookeeper-3-data:
  zookeeper-3-log:
  replica-0-data:
  replica-1-data:
  replica-2-data:
