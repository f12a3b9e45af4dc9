"""Fills a stream with several segments of known messages, and reads them back."""

from collections.abc import Sequence

from harness.node import Node
from harness.wire import Wire

SMALL_SEGMENTS = {"stream-max-segment-size-bytes": "100000"}
# Tests search files for these. Without the brackets, the first and a byte of the checksum after it
# could read as another.
BODIES = [b"<%049998d>" % n for n in range(40)]


def fill(node: Node, stream: str = "s", messages: Sequence[bytes] = BODIES) -> Wire:
    client = Wire(node).open().publishing(stream, SMALL_SEGMENTS)
    for body in messages:
        client.publish([body])
    return client


def read(node: Node, last: bytes = BODIES[-1], stream: str = "s") -> tuple[int | None, list[bytes]]:
    return Wire(node).open().read_until(stream, last)
