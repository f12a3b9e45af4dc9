"""The stream protocol frame by frame, for what a client library hides or would never send."""

import socket
import struct
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol, Self

DECLARE, PUBLISH, CONFIRM, PUBLISH_ERROR, SEQUENCE, DELETE_PUBLISHER = range(1, 7)
SUBSCRIBE, DELIVER, CREDIT, STORE_OFFSET, QUERY_OFFSET, UNSUBSCRIBE = range(7, 13)
CREATE, DELETE, METADATA, METADATA_UPDATE, PEER_PROPERTIES, SASL_HANDSHAKE = range(13, 19)
AUTHENTICATE, TUNE, OPEN, CLOSE, HEARTBEAT = range(19, 24)
ROUTE, PARTITIONS, CONSUMER_UPDATE, VERSIONS, STATS, CREATE_SUPER, DELETE_SUPER = range(24, 31)
RESOLVE_OFFSET_SPEC = 31
FIRST, LAST, NEXT = (struct.pack(">H", kind) for kind in (1, 2, 3))


class Server(Protocol):
    stream_port: int


class Chunk(NamedTuple):
    offset: int
    time: int
    records: int
    data: bytes
    bodies: list[bytes]


class Location(NamedTuple):
    """What Metadata says of a stream. Nodes are named by their ports."""

    code: int
    leader: int | None
    replicas: list[int]


class Role(NamedTuple):
    """A ConsumerUpdate."""

    correlation: int
    subscription: int
    is_active: bool


def parse_chunk(content: bytes) -> Chunk:
    magic, _, records, stamp, _, offset, crc, length = struct.unpack_from(">HHIqQQII", content, 1)
    data, bodies, at = content[49:], [], 0
    assert (magic, crc, length) == (0x5000, zlib.crc32(data), len(data))
    while at < len(data) and data[at] < 0x80:
        end = at + 4 + struct.unpack_from(">I", data, at)[0]
        bodies.append(data[at + 4 : end])
        at = end
    return Chunk(offset, stamp, records, data, bodies)


def at_offset(offset: int) -> bytes:
    return struct.pack(">HQ", 4, offset)


def at_time(millis: int) -> bytes:
    return struct.pack(">Hq", 5, millis)


def string(text: str) -> bytes:
    return struct.pack(">H", len(text.encode())) + text.encode()


def sized(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data


def strings(texts: Sequence[str]) -> bytes:
    return struct.pack(">I", len(texts)) + b"".join(map(string, texts))


def sub_batch(count: int, data: bytes, codec: int = 0) -> bytes:
    return struct.pack(">BHI", 0x80 | codec << 4, count, len(data)) + sized(data)


def pairs(mapping: dict[str, str]) -> bytes:
    return struct.pack(">I", len(mapping)) + b"".join(
        string(k) + string(v) for k, v in mapping.items()
    )


def frame(key: int, content: bytes = b"", version: int = 1) -> bytes:
    return sized(struct.pack(">HH", key, version) + content)


def publish_frame(
    bodies: Sequence[bytes], ids: Iterable[int] | None = None, publisher: int = 0
) -> bytes:
    ids = range(len(bodies)) if ids is None else ids
    entries = (struct.pack(">Q", n) + sized(body) for n, body in zip(ids, bodies, strict=True))
    return frame(PUBLISH, struct.pack(">BI", publisher, len(bodies)) + b"".join(entries))


class Wire:
    def __init__(
        self,
        node: Server,
        timeout: float = 30,
        login: tuple[str, str] = ("guest", "guest"),
        connection: socket.socket | None = None,
        name: str | None = None,
    ) -> None:
        self.login = "\0".join(["", *login]).encode()
        self.socket = connection or socket.create_connection(
            ("127.0.0.1", node.stream_port), timeout=timeout
        )
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.properties = {"connection_name": name} if name else {}
        self.input = self.socket.makefile("rb")
        self.skipped: deque[tuple[int, bytes]] = deque()
        self.send = self.socket.sendall

    def close(self) -> None:
        self.input.close()
        self.socket.close()

    def authenticate(self, data: bytes | None = None, mechanism: str = "PLAIN") -> int:
        assert self.code(PEER_PROPERTIES, pairs(self.properties)) == self.code(SASL_HANDSHAKE) == 1
        return self.code(
            AUTHENTICATE, string(mechanism) + sized(self.login if data is None else data)
        )

    def tune(self, heartbeat: int = 0, max_frame: int = 1 << 20) -> Self:
        assert self.authenticate() == 1
        assert self.expect(TUNE) == struct.pack(">II", 1 << 20, 60)
        self.send(frame(TUNE, struct.pack(">II", max_frame, heartbeat)))
        return self

    def open(self, host: str = "/", **tuning: int) -> Self:
        assert self.tune(**tuning).code(OPEN, string(host)) == 1
        return self

    def read(self) -> tuple[int, bytes]:
        """The next frame's key and content. Raises EOFError when the connection has ended."""
        head = self.input.read(8)
        if len(head) == 8:
            length, key, _ = struct.unpack(">IHH", head)
            if len(content := self.input.read(length - 4)) == length - 4:
                return key, content
        raise EOFError

    def rest(self) -> list[tuple[int, bytes]]:
        """Every frame until the server closes the connection."""
        frames = []
        try:
            while True:
                frames.append(self.read())
        except (EOFError, ConnectionResetError):
            return frames

    def expect(self, key: int) -> bytes:
        for earlier in self.skipped:
            if earlier[0] == key:
                self.skipped.remove(earlier)
                return earlier[1]
        while (found := self.read())[0] != key:
            self.skipped.append(found)
        return found[1]

    def call(self, key: int, content: bytes = b"") -> bytes:
        self.send(frame(key, b"\xff\xff\xff\xfe" + content))
        response = self.expect(key | 0x8000)
        assert response[:4] == b"\xff\xff\xff\xfe"
        return response[4:]

    def code(self, key: int, content: bytes = b"") -> int:
        return int.from_bytes(self.call(key, content)[:2])

    def create(self, stream: str, arguments: dict[str, str] | None = None) -> int:
        return self.code(CREATE, string(stream) + pairs(arguments or {}))

    def create_super(self, name: str, partitions: Sequence[str], keys: Sequence[str]) -> int:
        return self.code(
            CREATE_SUPER, string(name) + strings(partitions) + strings(keys) + bytes(4)
        )

    def has_none(self, key: int) -> bool:
        """Whether no such frame comes. It waits a moment, so that a wrong one can arrive."""
        time.sleep(0.2)
        self.call(METADATA, bytes(4))
        return all(key != found for found, _ in self.skipped)

    def stats(self, stream: str) -> dict[str, int]:
        answer, found, at = self.call(STATS, string(stream)), {}, 6
        while at < len(answer):
            end = at + 2 + int.from_bytes(answer[at : at + 2])
            found[answer[at + 2 : end].decode()] = struct.unpack_from(">q", answer, end)[0]
            at = end + 8
        return found

    def store_offset(self, stream: str, name: str, offset: int) -> None:
        self.send(frame(STORE_OFFSET, string(name) + string(stream) + struct.pack(">Q", offset)))

    def number(self, key: int, stream: str, name: str) -> tuple[int, int]:
        """The code and the value of a sequence or a stored offset."""
        return struct.unpack(">HQ", self.call(key, string(name) + string(stream)))

    def resolve(self, stream: str, start: bytes) -> tuple[int, int]:
        """The code, and the offset at which a subscription would start."""
        answer = self.call(RESOLVE_OFFSET_SPEC, string(stream) + start + bytes(4))
        code, kind, offset = struct.unpack(">HHQ", answer)
        assert kind == 4
        return code, offset

    def routes(self, super_stream: str, key: str | None = None) -> list[str]:
        """All partitions, or those that a key is routed to."""
        asked = (PARTITIONS, b"") if key is None else (ROUTE, string(key))
        rest, found = self.call(asked[0], asked[1] + string(super_stream))[6:], []
        while rest:
            end = 2 + int.from_bytes(rest[:2])
            found.append(rest[2:end].decode())
            rest = rest[end:]
        return found

    def locate(self, stream: str) -> Location:
        answer, ports, at = self.call(METADATA, struct.pack(">I", 1) + string(stream)), {}, 4
        for _ in range(int.from_bytes(answer[:4])):
            reference, host_length = struct.unpack_from(">HH", answer, at)
            at += 8 + host_length
            ports[reference] = int.from_bytes(answer[at - 4 : at])
        at += 4 + len(string(stream))
        code, leader = struct.unpack_from(">HH", answer, at)
        replicas = [ports[n] for (n,) in struct.iter_unpack(">H", answer[at + 8 :])]
        return Location(code, ports.get(leader), replicas)

    def declare(self, stream: str, name: str = "", publisher: int = 0) -> int:
        return self.code(DECLARE, bytes([publisher]) + string(name) + string(stream))

    def publishing(
        self, stream: str, arguments: dict[str, str] | None = None, name: str = ""
    ) -> Self:
        assert self.create(stream, arguments) in (1, 5)
        assert self.declare(stream, name) == 1
        return self

    def confirms(self, count: int) -> list[int]:
        ids: list[int] = []
        while len(ids) < count:
            ids += (n for (n,) in struct.iter_unpack(">Q", self.expect(CONFIRM)[5:]))
        return ids

    def publish(self, bodies: Sequence[bytes], ids: Iterable[int] | None = None) -> list[int]:
        self.send(publish_frame(bodies, ids))
        return self.confirms(len(bodies))

    def publish_entry(self, entry: bytes, number: int = 0, value: str | None = None) -> None:
        """With a filter `value` it takes the second version of Publish."""
        content = struct.pack(">BIQ", 0, 1, number) + (b"" if value is None else string(value))
        self.send(frame(PUBLISH, content + entry, version=1 if value is None else 2))
        assert self.confirms(1) == [number]

    def join(self, stream: str, group: str = "g", credit: int = 10, within: str = "") -> Self:
        """Subscribes as a single active consumer, perhaps `within` a super stream."""
        properties = {"single-active-consumer": "true", "name": group}
        properties |= {"super-stream": within} if within else {}
        assert self.subscribe(stream, credit=credit, properties=properties) == 1
        return self

    def role(self) -> Role:
        return Role(*struct.unpack(">IB?", self.expect(CONSUMER_UPDATE)))

    def answer(self, role: Role, start: bytes = bytes(2)) -> bool:
        """Returns whether it is now active."""
        self.send(frame(CONSUMER_UPDATE | 0x8000, struct.pack(">IH", role.correlation, 1) + start))
        return role.is_active

    def subscribe(
        self,
        stream: str,
        start: bytes = FIRST,
        credit: int = 10,
        subscription: int = 0,
        properties: dict[str, str] | None = None,
    ) -> int:
        content = bytes([subscription]) + string(stream) + start + struct.pack(">H", credit)
        return self.code(SUBSCRIBE, content + pairs(properties or {}))

    def credit(self, credit: int = 1, subscription: int = 0) -> None:
        self.send(frame(CREDIT, struct.pack(">BH", subscription, credit)))

    def chunk(self) -> Chunk:
        return parse_chunk(self.expect(DELIVER))

    def read_until(
        self,
        stream: str,
        last_body: bytes,
        start: bytes = FIRST,
        first_retained: Callable[[], int] = lambda: 0,
    ) -> tuple[int | None, list[bytes]]:
        """The first offset, and every body up to this one, with no gap in the offsets. If
        retention overtakes the reader, the result begins after what was dropped."""
        assert self.subscribe(stream, start) == 1
        first = None
        bodies: list[bytes] = []
        while not bodies or bodies[-1] != last_body:
            chunk = self.chunk()
            if first is None or first + len(bodies) < chunk.offset <= first_retained():
                first, bodies = chunk.offset, []
            assert chunk.offset == first + len(bodies)
            bodies += chunk.bodies
            self.credit()
        assert self.code(UNSUBSCRIBE, b"\0") == 1
        return first, bodies
