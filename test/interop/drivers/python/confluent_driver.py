"""Drives confluent-kafka, which is built on librdkafka."""

from os import environ

from confluent_kafka import Consumer, KafkaException, Producer, ShareConsumer
from confluent_kafka.admin import AdminClient, NewTopic

import driver
from driver import TOPIC


def create():
    admin = AdminClient(connection())
    admin.create_topics([NewTopic(TOPIC, int(environ["PARTITIONS"]))])[TOPIC].result()


def produce():
    producer = Producer(connection() | driver.from_environment(CODEC="compression.type"))

    def send(messages):
        for key, value, headers in messages:
            producer.produce(TOPIC, value, key, headers=headers, on_delivery=lambda error, _: check(error))
        producer.flush()

    driver.send_input(send)


def consume():
    config = connection() | {"group.id": TOPIC, "auto.offset.reset": "earliest"}
    config |= driver.from_environment(INSTANCE_ID="group.instance.id", GROUP_PROTOCOL="group.protocol")
    if "COOPERATIVE" in environ:
        config["partition.assignment.strategy"] = "cooperative-sticky"
    consumer = Consumer(config)
    consumer.subscribe(
        [TOPIC],
        on_assign=lambda _, partitions: driver.report_partitions("assigned", partitions),
        on_revoke=lambda _, partitions: driver.report_partitions("revoked", partitions),
    )
    for _ in driver.until_input_ends():
        if (message := consumer.poll(0.1)) is not None:
            check(message.error())
            driver.report_message(
                message.partition(), message.offset(), message.key(), message.value(), message.headers()
            )
    consumer.close()


def transact():
    producer = Producer(connection() | {"transactional.id": TOPIC})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(TOPIC, "value")
    producer.commit_transaction()


def share():
    consumer = ShareConsumer(connection() | {"group.id": TOPIC})
    consumer.subscribe([TOPIC])
    for _ in driver.until_input_ends():
        for message in consumer.poll(0.1):
            check(message.error())


def check(error):
    if error is not None:
        raise KafkaException(error)


def connection():
    config = driver.from_environment(
        BOOTSTRAP="bootstrap.servers",
        CA_FILE="ssl.ca.location",
        LOGIN="sasl.username",
        PASSWORD="sasl.password",
    )
    if "CA_FILE" in environ:
        config |= {"security.protocol": "SASL_SSL", "sasl.mechanism": "PLAIN"}
    return config


if __name__ == "__main__":
    driver.run(create, produce, consume, transact, share)
