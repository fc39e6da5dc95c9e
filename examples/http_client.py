#!/usr/bin/env python3
"""Publishes and consumes over metaq's HTTP API, with the standard library alone.

    python3 examples/http_client.py [http://127.0.0.1:8120]

It reads METAQ_USER, METAQ_PASSWORD and METAQ_TLS_CA, as the other clients do.
"""

import base64
import json
import os
import ssl
import sys
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from urllib.request import Request, urlopen


class MetaqError(Exception):
    def __init__(self, error):
        super().__init__(f"{error['code']}: {error['message']}")
        self.code = error["code"]
        self.retriable = error["retriable"]


class Metaq:
    def __init__(self, url):
        self.url = url.rstrip("/")
        self.tls = ssl.create_default_context(cafile=os.environ.get("METAQ_TLS_CA"))
        self.headers = {"Content-Type": "application/json"}
        if "METAQ_USER" in os.environ:
            login = f"{os.environ['METAQ_USER']}:{os.environ['METAQ_PASSWORD']}"
            self.headers["Authorization"] = "Basic " + base64.b64encode(login.encode()).decode()

    def publish(self, topic, messages):
        """Returns each message's place. If one has failed, others may have been stored."""
        results = self._post("topics", topic, "messages", messages=messages)["results"]
        for result in results:
            if "error" in result:
                raise MetaqError(result["error"])
        return results

    def consume(self, group, topic):
        """Yields messages for ever. Asking for the next one acknowledges the last."""
        while True:
            for message in self._post("groups", group, "receive", topic=topic, waitMs=20_000)["messages"]:
                yield message
                try:
                    self.ack(group, message)
                except MetaqError as error:
                    if error.code != "LEASE_ENDED":  # Too late: the message comes again.
                        raise

    def ack(self, group, message):
        self._post("groups", group, "ack", receipts=[message["receipt"]])

    def follow(self, topic, start="latest"):
        """Yields a topic's messages, outside any group, until the stream ends."""
        with self._open("topics", topic, "events?" + urlencode({"from": start})) as stream:
            event = {}
            for line in stream:
                field, _, text = line.decode().rstrip("\n").partition(": ")
                if field:
                    event[field] = text
                    continue
                if event.get("event") == "failure":
                    raise MetaqError(json.loads(event["data"])["error"])
                if "data" in event and "event" not in event:
                    yield json.loads(event["data"])
                event = {}

    def _post(self, *path, **body):
        with self._open(*path, data=json.dumps(body).encode()) as reply:
            return json.load(reply)

    def _open(self, kind, name, action, data=None):
        url = f"{self.url}/v1/{kind}/{quote(name, safe='')}/{action}"
        try:
            return urlopen(Request(url, data, self.headers), timeout=90, context=self.tls)
        except HTTPError as refusal:
            raise MetaqError(json.load(refusal)["error"]) from None


def value_of(message):
    if "valueBase64" in message:
        return base64.b64decode(message["valueBase64"])
    return message["value"]


def main(url="http://127.0.0.1:8120"):
    metaq = Metaq(url)
    sent = metaq.publish(
        "payments",
        [
            {"key": "customer-42", "value": {"id": 2**63 - 1, "total": 19.5}},
            {"key": "customer-42", "valueBase64": base64.b64encode(b"\x00\xff").decode()},
        ],
    )
    for message in metaq.consume("ledger", "payments"):
        print("received", value_of(message))
        if message["id"] == sent[-1]["id"]:
            metaq.ack("ledger", message)
            break
    print("followed", value_of(next(metaq.follow("payments", start="earliest"))))


if __name__ == "__main__":
    main(*sys.argv[1:])
