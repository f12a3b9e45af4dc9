"""A workload in which tenants, connections, subscriptions, queues and streams also come and go."""

import socket
from collections import Counter, deque
from typing import Any, Self

from harness import wire
from harness.cluster import Member
from harness.sqs import request
from harness.workload import Workload

BODY = "x" * 1000
BULK = {"max-length-bytes": "8000000", "stream-max-segment-size-bytes": "500000"}
# A creation that timed out may take effect after the deletion, so each is deleted again later.
DELETED_AGAIN_AFTER = 20


class Churn(Workload):
    """Only the plain workload's messages are in the history. `done` counts the rest."""

    def __enter__(self) -> Self:
        super().__enter__()
        self.done: Counter[str] = Counter()
        node = self.cluster.running()[0]
        with self._sqs(node) as sqs, self._wire(node) as connection:
            sqs.call("CreateQueue", QueueName="tenants")
            sqs.call("CreateQueue", QueueName="tenants.fifo", Attributes={"FifoQueue": "true"})
            assert connection.create("bulk", BULK) == 1
        self._start(self._tenants, "tenants")
        self._start(self._tenants, "tenants.fifo")
        self._start(self._bulk)
        self._start(self._subscription)
        self._start(self._connections)
        self._start(self._queue, deque())
        self._start(self._stream, deque())
        return self

    def _rest(self, paces: int) -> str:
        """Returns a name that was never used."""
        self.stopping.wait(paces * self.pace)
        return f"brief-{next(self.numbers)}"

    def _tenants(self, node: Member, queue: str) -> None:
        name = self._rest(2)
        entries: list[dict[str, Any]] = [
            {"Id": str(n), "MessageGroupId": f"{name}-{n}", "MessageBody": BODY} for n in range(10)
        ]
        if queue.endswith(".fifo"):
            entries = [e | {"MessageDeduplicationId": e["MessageGroupId"]} for e in entries]
        with self._sqs(node) as sqs:
            sqs.call("SendMessageBatch", QueueUrl=queue, Entries=entries)
            self.done["tenants"] += len(entries)
            while messages := sqs.receive(queue, VisibilityTimeout=2):
                sqs.delete(queue, messages)

    def _bulk(self, node: Member) -> None:
        with self._wire(node) as connection:
            if connection.declare("bulk") != 1:
                raise RuntimeError("the stream is not available")
            for _ in self._turns(node):
                connection.publish([BODY.encode()] * 20)

    def _subscription(self, node: Member) -> None:
        """Reads from the oldest data and joins a group, and then disconnects with no Close."""
        name = self._rest(3)
        with self._wire(node) as connection:
            if connection.subscribe("bulk", credit=20) == 1:
                connection.chunk()
                group = {"single-active-consumer": "true", "name": name}
                connection.subscribe("bulk", wire.NEXT, subscription=1, properties=group)
                self.done["subscriptions"] += 2

    def _connections(self, node: Member) -> None:
        """Drops connections in the middle of a request, of a long poll and of a handshake."""
        self._rest(2)
        poll = request(
            "ReceiveMessage", QueueUrl="queue-0", WaitTimeSeconds=20, VisibilityTimeout=1
        )
        starts = (node.sqs_port, poll[:-9]), (node.sqs_port, poll), (node.stream_port, bytes(2))
        for port, data in starts:
            with socket.create_connection(("127.0.0.1", port), self.timeout) as connection:
                connection.sendall(data)
                self._rest(1)
            self.done["connections"] += 1
        # A node that is starting has no other metric.
        node.metric("ready")

    def _queue(self, node: Member, made: deque[str]) -> None:
        name = self._rest(10)
        with self._sqs(node) as sqs:
            while len(made) > DELETED_AGAIN_AFTER:
                try:
                    sqs.call("DeleteQueue", QueueUrl=made[0])
                except RuntimeError as refusal:
                    if "QueueDoesNotExist" not in str(refusal):
                        raise
                made.popleft()
            made.append(name)
            sqs.call("CreateQueue", QueueName=name)
            sqs.send(name, [(name, BODY)] * 10)
            sqs.receive(name, most=5)
            self._rest(15)
            sqs.call("DeleteQueue", QueueUrl=name)
            self.done["queues"] += 1

    def _stream(self, node: Member, made: deque[str]) -> None:
        name = self._rest(10)
        with self._wire(node) as connection:
            while len(made) > DELETED_AGAIN_AFTER:
                if connection.code(wire.DELETE, wire.string(made[0])) not in (1, 2):
                    raise RuntimeError("the stream was not deleted")
                made.popleft()
            made.append(name)
            if connection.create(name) == connection.declare(name, name) == 1:
                connection.publish([BODY.encode()] * 10)
                connection.subscribe(name)
                connection.store_offset(name, name, 1)
                self._rest(15)
                self.done["streams"] += connection.code(wire.DELETE, wire.string(name)) == 1
