# ZooKeeper and two brokers for clients on this machine: docker compose up --build --wait
#
# A client goes to the address that a broker registers, so each registers its published ports on 127.0.0.1.
# The brokers reach each other by their services' names (peerHostName), for the HTTP API and the dashboard.
# trustedNetwork lets it listen on the container's interface. Only loopback is published.

x-broker: &broker
  build: .
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    zookeeper:
      condition: service_healthy
  healthcheck:
    test:
      [CMD, node, -e, "fetch('http://127.0.0.1:8120/readyz').then((reply) => process.exit(reply.ok ? 0 : 1))"]
    interval: 5s
    timeout: 5s
    start_period: 60s

services:
  zookeeper:
    image: zookeeper:3.9
    restart: unless-stopped
    environment:
      ZOO_ADMINSERVER_ENABLED: "false"
      ZOO_AUTOPURGE_PURGEINTERVAL: "1"
      # Every client on the host arrives from one address.
      ZOO_MAX_CLIENT_CNXNS: "0"
    ports:
      - 127.0.0.1:2181:2181
    volumes:
      - zookeeper-data:/data
      - zookeeper-log:/datalog
    healthcheck:
      test: [CMD, zkServer.sh, status]
      interval: 5s
      timeout: 10s
      start_period: 30s

  broker-0:
    <<: *broker
    command:
      - broker
      - --config=/etc/metaq/server.ini
      - --set=brokerId=0
      - --set=peerHostName=broker-0
      - --set=advertisedPort=8123
      - --set=kafkaPort=9092
      - --set=advertisedKafkaPort=9092
      - --set=hostName=127.0.0.1
      - --set=trustedNetwork=true
      - --set=zk.zkConnect=zookeeper:2181
    ports:
      - 127.0.0.1:8123:8123
      - 127.0.0.1:9092:9092
      - 127.0.0.1:8120:8120
    volumes:
      - broker-0-data:/var/lib/metaq/data

  broker-1:
    <<: *broker
    command:
      - broker
      - --config=/etc/metaq/server.ini
      - --set=brokerId=1
      - --set=peerHostName=broker-1
      - --set=advertisedPort=8124
      - --set=kafkaPort=9092
      - --set=advertisedKafkaPort=9093
      - --set=hostName=127.0.0.1
      - --set=trustedNetwork=true
      - --set=zk.zkConnect=zookeeper:2181
    ports:
      - 127.0.0.1:8124:8123
      - 127.0.0.1:9093:9092
      - 127.0.0.1:8121:8120
    volumes:
      - broker-1-data:/var/lib/metaq/data

volumes:
  zookeeper-data:
  zookeeper-log:
  broker-0-data:
  broker-1-data:
