"""Shorthands for tests of tenants' policy, on a node with no users."""

import json
from typing import Any

from harness.clients import bodies, receive
from harness.logins import cli
from harness.node import Node


def command(node: Node, *words: str, code: int = 0) -> str:
    return cli(node, *words, who=None, code=code)


def data(node: Node, *words: str) -> Any:
    return json.loads(command(node, *words, "--json"))


def tenants_of(node: Node, queue: str, figure: str) -> dict[str, Any]:
    tenants = data(node, "tenants", "list", queue, "--all")["tenants"]
    return {tenant["name"]: tenant[figure] for tenant in tenants}


def send(sqs: Any, queue: str, group: str, body: str, **attributes: str) -> str:
    """Returns the message's id. With an empty group, it has none."""
    typed = {key: {"DataType": "String", "StringValue": text} for key, text in attributes.items()}
    options = {"MessageGroupId": group, "MessageAttributes": typed}
    present = {key: value for key, value in options.items() if value}
    return str(sqs.send_message(QueueUrl=queue, MessageBody=body, **present)["MessageId"])


def drain(sqs: Any, queue: str) -> list[str]:
    """Receives and deletes one message at a time."""
    taken = []
    while messages := receive(sqs, queue, 1):
        sqs.delete_message(QueueUrl=queue, ReceiptHandle=messages[0]["ReceiptHandle"])
        taken += bodies(messages)
    return taken
