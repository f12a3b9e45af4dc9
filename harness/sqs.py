"""A bare SQS client: cheap enough to load a server, and free to send what no SDK would."""

import http.client
import json
from typing import Any


def request(action: str, **members: Any) -> bytes:
    """For a bare socket."""
    body = json.dumps(members)
    return (
        f"POST / HTTP/1.1\r\nHost: localhost\r\nX-Amz-Target: AmazonSQS.{action}\r\n"
        f"Content-Type: application/x-amz-json-1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


class Sqs:
    def __init__(self, address: str, timeout: float = 60) -> None:
        self.connection = http.client.HTTPConnection(address, timeout=timeout)

    def post(self, action: str, body: bytes) -> tuple[http.client.HTTPResponse, Any]:
        headers = {
            "X-Amz-Target": f"AmazonSQS.{action}",
            "Content-Type": "application/x-amz-json-1.0",
        }
        self.connection.request("POST", "/", body, headers)
        response = self.connection.getresponse()
        return response, json.loads(response.read())

    def call(self, action: str, **members: Any) -> Any:
        response, result = self.post(action, json.dumps(members).encode())
        if response.status != 200 or result.get("Failed"):
            raise RuntimeError(f"{action}: {result}")
        return result

    def send(self, queue: str, messages: list[tuple[str, str]]) -> None:
        """Sends each tenant's body, ten at a time."""
        for start in range(0, len(messages), 10):
            entries = [
                {"Id": str(n), "MessageGroupId": tenant, "MessageBody": body}
                for n, (tenant, body) in enumerate(messages[start : start + 10])
            ]
            self.call("SendMessageBatch", QueueUrl=queue, Entries=entries)

    def receive(self, queue: str, most: int = 10, **members: Any) -> list[Any]:
        result = self.call("ReceiveMessage", QueueUrl=queue, MaxNumberOfMessages=most, **members)
        return list(result.get("Messages", []))

    def delete(self, queue: str, messages: list[Any]) -> None:
        entries = [
            {"Id": str(n), "ReceiptHandle": m["ReceiptHandle"]} for n, m in enumerate(messages)
        ]
        self.call("DeleteMessageBatch", QueueUrl=queue, Entries=entries)
