"""What the Python drivers share. test/interop/driver.ts describes the commands."""

import sys
import threading
from os import environ

TOPIC = environ["TOPIC"]


def run(*commands):
    """Run the command that the first argument names."""
    sys.stdout.reconfigure(line_buffering=True)
    {command.__name__: command for command in commands}[sys.argv[1]]()


def send_input(send):
    """Pass each input line's keys, values and headers to send, which waits for their acknowledgement."""
    for line in sys.stdin.buffer:
        fields = (message.split(b",") for message in line.split())
        send([(key, value, [("trace", trace)]) for key, value, trace in fields])
        print("sent")


def until_input_ends():
    """Yield again and again until standard input is closed."""
    reader = threading.Thread(target=sys.stdin.buffer.raw.readall, daemon=True)
    reader.start()
    while reader.is_alive():
        yield


def report_partitions(event, partitions):
    for topic_partition in partitions:
        print(event, topic_partition.partition)


def report_message(partition, offset, key, value, headers):
    print("message", partition, offset, b",".join([key, value, dict(headers)["trace"]]).decode())


def from_environment(**variables):
    """Map each setting to the value of its environment variable, where that is set."""
    return {setting: environ[name] for name, setting in variables.items() if name in environ}
