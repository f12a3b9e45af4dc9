"""SQS and stream clients that go to another node when one fails, and record their history."""

import contextlib
import http.client
import itertools
import random
import struct
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

from harness import wire
from harness.cluster import Cluster, Member
from harness.history import History, Write
from harness.process import wait_for
from harness.sqs import Sqs
from harness.wire import Wire

FAILURES = (OSError, EOFError, RuntimeError, http.client.HTTPException)
BATCH = 5
MAX_UNCONFIRMED_FRAMES = 4


class Workload:
    def __init__(
        self,
        cluster: Cluster,
        queues: int,
        streams: int,
        seed: int = 0,
        pace: float = 0.01,
        timeout: float = 6,
        retained_bytes: int | None = None,
    ) -> None:
        """A client pauses for `pace` between requests, and changes node after `timeout`."""
        self.arguments = {"stream-max-segment-size-bytes": "200000"}
        if retained_bytes:
            self.arguments["max-length-bytes"] = str(retained_bytes)
        self.cluster, self.pace, self.timeout = cluster, pace, timeout
        self.queues = [f"queue-{n}" for n in range(queues)]
        self.streams = [f"stream-{n}" for n in range(streams)]
        self.history, self.random = History(), random.Random(seed)
        self.numbers = itertools.count()
        self.stopping = threading.Event()
        self.threads: list[threading.Thread] = []
        self.crashes: list[BaseException] = []
        self.errors: list[str] = []
        self.heard: set[tuple[str, str]] = set()
        # Clients leave this node, as a load balancer would have them.
        self.avoided: Member | None = None

    def __enter__(self) -> Self:
        node = self.cluster.running()[0]
        self.stopping.clear()
        for queue in self.queues:
            Sqs(node.sqs_address).call("CreateQueue", QueueName=queue)
            self._start(self._send, queue)
            self._start(self._receive, queue)
        for stream in self.streams:
            assert Wire(node).open().create(stream, self.arguments) in (1, 5)
            self._start(self._publish, stream, "", [])
            self._start(self._publish, stream, "named", [])
            self._start(self._read, stream, [0])
        return self

    def __exit__(self, *_: object) -> None:
        self.stopping.set()
        for thread in self.threads:
            thread.join()
        if self.crashes:
            raise self.crashes[0]

    def await_progress(self) -> None:
        """Every writer gets an acknowledgement, with no node restarted for it."""
        self.heard.clear()
        writers = {(queue, "sender") for queue in self.queues}
        writers |= set(itertools.product(self.streams, ["named", "unnamed"]))
        try:
            wait_for(lambda: writers <= self.heard, 60, 0.1)
        except TimeoutError:
            raise TimeoutError(f"no progress for {writers - self.heard}") from None

    def _acknowledge(self, writes: list[Write]) -> None:
        self.history.acknowledged.update(dict.fromkeys(writes, time.monotonic()))
        self.heard.update((write.log, write.client) for write in writes)

    def _start(self, work: Callable[..., None], *arguments: Any) -> None:
        def run() -> None:
            while not self.stopping.is_set():
                nodes = [
                    node
                    for node in self.cluster.nodes
                    if hasattr(node, "stream_port") and node is not self.avoided
                ]
                try:
                    work(self.random.choice(nodes), *arguments)
                except FAILURES as error:
                    # Once the writers have stopped, a reader may wait in vain.
                    is_idle_reader = work == self._read and isinstance(error, TimeoutError)
                    if not (is_idle_reader and self.stopping.is_set()):
                        self.errors.append(f"{work.__name__}: {error!r}")
                    time.sleep(0.01)
                except BaseException as crash:
                    self.crashes.append(crash)
                    return

        self.threads.append(threading.Thread(target=run))
        self.threads[-1].start()

    def _turns(self, node: Member) -> Iterator[None]:
        while not self.stopping.wait(self.pace) and node is not self.avoided:
            yield

    def _try(self, log: str, client: str) -> list[Write]:
        writes = [Write(log, client, next(self.numbers)) for _ in range(BATCH)]
        self.history.tried += writes
        return writes

    @contextlib.contextmanager
    def _sqs(self, node: Member) -> Iterator[Sqs]:
        sqs = Sqs(node.sqs_address, self.timeout)
        with contextlib.closing(sqs.connection):
            yield sqs

    @contextlib.contextmanager
    def _wire(self, node: Member) -> Iterator[Wire]:
        with contextlib.closing(Wire(node, self.timeout)) as connection:
            yield connection.open()

    def _send(self, node: Member, queue: str) -> None:
        with self._sqs(node) as sqs:
            for _ in self._turns(node):
                writes = self._try(queue, "sender")
                sqs.send(queue, [(f"tenant-{write.number % 3}", write.body) for write in writes])
                self._acknowledge(writes)

    def _take(self, sqs: Sqs, queue: str, percent_deleted: int) -> None:
        began = time.monotonic()
        messages = sqs.receive(queue, VisibilityTimeout=1, WaitTimeSeconds=1)
        self.history.received += [(message["Body"], began) for message in messages]
        if messages and self.random.randrange(100) < percent_deleted:
            sqs.delete(queue, messages)
            self.history.deleted += [(message["Body"], time.monotonic()) for message in messages]

    def _receive(self, node: Member, queue: str) -> None:
        with self._sqs(node) as sqs:
            for _ in self._turns(node):
                self._take(sqs, queue, percent_deleted=90)

    def _publish(self, node: Member, stream: str, name: str, unconfirmed: list[Write]) -> None:
        """A named publisher sends again what was not confirmed. One with no name gives it up."""
        with self._wire(node) as connection:
            if connection.declare(stream, name) != 1:
                raise RuntimeError("the stream is not available")
            if not name:
                unconfirmed.clear()
            batches = [unconfirmed.copy()] if unconfirmed else []
            for _ in self._turns(node):
                while (
                    len(batches) < MAX_UNCONFIRMED_FRAMES
                    and len(unconfirmed) < BATCH * MAX_UNCONFIRMED_FRAMES
                ):
                    batches.append(self._try(stream, name or "unnamed"))
                    unconfirmed += batches[-1]
                for batch in batches:
                    bodies, ids = [w.body.encode() for w in batch], [w.number for w in batch]
                    connection.send(wire.publish_frame(bodies, ids))
                    time.sleep(self.pace)
                batches = []
                self._await_confirms(connection, unconfirmed)

    def _await_confirms(self, connection: Wire, unconfirmed: list[Write]) -> None:
        while unconfirmed:
            key, content = connection.read()
            if key == wire.PUBLISH_ERROR:
                raise RuntimeError("a publish failed")
            if key == wire.CONFIRM:
                ids = {n for (n,) in struct.iter_unpack(">Q", content[5:])}
                confirmed = [write for write in unconfirmed if write.number in ids]
                self._acknowledge(confirmed)
                unconfirmed[:] = [write for write in unconfirmed if write.number not in ids]

    def _read(self, node: Member, stream: str, position: list[int]) -> None:
        with self._wire(node) as connection:
            # Start a little earlier, so that two nodes are asked for the same offsets.
            start = max(0, position[0] - 200)
            if connection.subscribe(stream, wire.at_offset(start), credit=100) != 1:
                raise RuntimeError("the stream is not available")
            expected = None
            while not self.stopping.is_set():
                key, content = connection.read()
                if key != wire.DELIVER:
                    return
                chunk = wire.parse_chunk(content)
                if chunk.offset > start if expected is None else chunk.offset != expected:
                    self.history.skips.append(f"{stream}: {chunk.offset} after {expected or start}")
                self._note(stream, chunk.offset, chunk.bodies)
                position[0] = expected = chunk.offset + chunk.records
                connection.credit()

    def _note(self, stream: str, offset: int, bodies: list[bytes]) -> None:
        self.history.read.update(
            (stream, at, body.decode()) for at, body in enumerate(bodies, offset)
        )

    def finish(self) -> History:
        """Drains each queue, and reads each stream at every node. All faults must have healed."""
        sqs = Sqs(self.cluster.running()[0].sqs_address)
        for queue in self.queues:
            wait_for(lambda: self._drain(sqs, queue), 120)  # noqa: B023
        for stream in self.streams:
            last = self._try(stream, "last")[0].body.encode()
            with self._wire(self.cluster.running()[0]) as connection:
                assert connection.declare(stream) == 1
                connection.publish([last])
            for node in self.cluster.running():
                first, bodies = self._read_retained(node, stream, last)
                assert first is not None
                assert first == 0 or "max-length-bytes" in self.arguments
                self._note(stream, first, bodies)
                self.history.final[stream] = self._dropped(stream, first)
                self.history.final[stream] += [body.decode() for body in bodies]
        return self.history

    def _read_retained(
        self, node: Member, stream: str, last: bytes
    ) -> tuple[int | None, list[bytes]]:
        def first_retained() -> int:
            with self._wire(node) as other:
                return other.stats(stream)["first_chunk_id"]

        with contextlib.closing(Wire(node).open()) as connection:
            return connection.read_until(stream, last, first_retained=first_retained)

    def _dropped(self, stream: str, count: int) -> list[str]:
        """What retention has taken, as its reader saw it."""
        seen = {offset: body for name, offset, body in self.history.read if name == stream}
        return [seen.get(offset, f"{stream}: nothing read at {offset}") for offset in range(count)]

    def _drain(self, sqs: Sqs, queue: str) -> bool:
        counts = sqs.call("GetQueueAttributes", QueueUrl=queue, AttributeNames=["All"])[
            "Attributes"
        ]
        left = sum(int(n) for name, n in counts.items() if name.startswith("Approximate"))
        for _ in range(-(-left // 10)):
            self._take(sqs, queue, percent_deleted=100)
        return left == 0
