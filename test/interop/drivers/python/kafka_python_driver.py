"""Drives kafka-python."""

import logging
from os import environ

from kafka import ConsumerRebalanceListener, KafkaAdminClient, KafkaConsumer, KafkaProducer
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor

import driver
from driver import TOPIC


def create():
    admin = KafkaAdminClient(**connection())
    admin.create_topics({TOPIC: {"num_partitions": int(environ["PARTITIONS"])}})
    admin.close()


def produce():
    producer = KafkaProducer(**connection(), **driver.from_environment(CODEC="compression_type"))

    def send(messages):
        for future in [producer.send(TOPIC, value, key, headers) for key, value, headers in messages]:
            future.get()

    driver.send_input(send)
    producer.close()


def consume():
    config = connection() | driver.from_environment(INSTANCE_ID="group_instance_id")
    if "COOPERATIVE" in environ:
        config["partition_assignment_strategy"] = [CooperativeStickyAssignor]
    consumer = KafkaConsumer(group_id=TOPIC, auto_offset_reset="earliest", **config)
    consumer.subscribe([TOPIC], listener=RebalanceReporter())
    for _ in driver.until_input_ends():
        for records in consumer.poll(timeout_ms=100).values():
            for record in records:
                driver.report_message(
                    record.partition, record.offset, record.key, record.value, record.headers
                )
    consumer.close()


def transact():
    producer = KafkaProducer(**connection(), transactional_id=TOPIC)
    producer.init_transactions()
    producer.begin_transaction()
    producer.send(TOPIC, b"value")
    producer.commit_transaction()


class RebalanceReporter(ConsumerRebalanceListener):
    def on_partitions_assigned(self, assigned):
        driver.report_partitions("assigned", assigned)

    def on_partitions_revoked(self, revoked):
        driver.report_partitions("revoked", revoked)


def connection():
    config = driver.from_environment(
        BOOTSTRAP="bootstrap_servers",
        CA_FILE="ssl_cafile",
        LOGIN="sasl_plain_username",
        PASSWORD="sasl_plain_password",
    )
    if "CA_FILE" in environ:
        config |= {"security_protocol": "SASL_SSL", "sasl_mechanism": "PLAIN"}
    return config


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    driver.run(create, produce, consume, transact)
