"""The stream protocol frame by frame, for what a client library hides or would never send."""

import socket
import struct
import zlib
from collections import deque, namedtuple

DECLARE, PUBLISH, CONFIRM, PUBLISH_ERROR, SEQUENCE, DELETE_PUBLISHER = range(1, 7)
SUBSCRIBE, DELIVER, CREDIT, STORE_OFFSET, QUERY_OFFSET, UNSUBSCRIBE = range(7, 13)
CREATE, DELETE, METADATA, METADATA_UPDATE, PEER_PROPERTIES, SASL_HANDSHAKE = range(13, 19)
AUTHENTICATE, TUNE, OPEN, CLOSE, HEARTBEAT = range(19, 24)
FIRST, LAST, NEXT = (struct.pack(">H", kind) for kind in (1, 2, 3))

Chunk = namedtuple("Chunk", "offset time records data bodies")


def at_offset(offset):
    return struct.pack(">HQ", 4, offset)


def at_time(millis):
    return struct.pack(">Hq", 5, millis)


def string(text):
    return struct.pack(">H", len(text.encode())) + text.encode()


def sized(data):
    return struct.pack(">I", len(data)) + data


def pairs(mapping):
    return struct.pack(">I", len(mapping)) + b"".join(
        string(k) + string(v) for k, v in mapping.items()
    )


def frame(key, content=b"", version=1):
    return sized(struct.pack(">HH", key, version) + content)


def publish_frame(bodies, ids=None, publisher=0):
    ids = range(len(bodies)) if ids is None else ids
    entries = (struct.pack(">Q", n) + sized(body) for n, body in zip(ids, bodies, strict=True))
    return frame(PUBLISH, struct.pack(">BI", publisher, len(bodies)) + b"".join(entries))


class Wire:
    def __init__(self, node):
        self.socket = socket.create_connection(("127.0.0.1", node.stream_port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        self.skipped = deque()
        self.send = self.socket.sendall

    def close(self):
        self.input.close()
        self.socket.close()

    def authenticate(self, data=b"\0guest\0guest", mechanism="PLAIN"):
        assert self.code(PEER_PROPERTIES, pairs({})) == self.code(SASL_HANDSHAKE) == 1
        return self.code(AUTHENTICATE, string(mechanism) + sized(data))

    def tune(self, heartbeat=0, max_frame=1 << 20):
        assert self.authenticate() == 1
        assert self.expect(TUNE) == struct.pack(">II", 1 << 20, 60)
        self.send(frame(TUNE, struct.pack(">II", max_frame, heartbeat)))
        return self

    def open(self, **tuning):
        assert self.tune(**tuning).code(OPEN, string("/")) == 1
        return self

    def read(self):
        """The next frame's key and content. Raises EOFError when the connection has ended."""
        head = self.input.read(8)
        if len(head) == 8:
            length, key, _ = struct.unpack(">IHH", head)
            if len(content := self.input.read(length - 4)) == length - 4:
                return key, content
        raise EOFError

    def rest(self):
        """Every frame until the server closes the connection."""
        frames = []
        try:
            while True:
                frames.append(self.read())
        except (EOFError, ConnectionResetError):
            return frames

    def expect(self, key):
        for earlier in self.skipped:
            if earlier[0] == key:
                self.skipped.remove(earlier)
                return earlier[1]
        while (found := self.read())[0] != key:
            self.skipped.append(found)
        return found[1]

    def call(self, key, content=b""):
        self.send(frame(key, b"\xff\xff\xff\xfe" + content))
        response = self.expect(key | 0x8000)
        assert response[:4] == b"\xff\xff\xff\xfe"
        return response[4:]

    def code(self, key, content=b""):
        return struct.unpack_from(">H", self.call(key, content))[0]

    def create(self, stream, arguments=None):
        return self.code(CREATE, string(stream) + pairs(arguments or {}))

    def declare(self, stream, name="", publisher=0):
        return self.code(DECLARE, bytes([publisher]) + string(name) + string(stream))

    def publishing(self, stream, arguments=None, name=""):
        assert self.create(stream, arguments) in (1, 5)
        assert self.declare(stream, name) == 1
        return self

    def confirms(self, count):
        ids = []
        while len(ids) < count:
            ids += (n for (n,) in struct.iter_unpack(">Q", self.expect(CONFIRM)[5:]))
        return ids

    def publish(self, bodies, ids=None):
        self.send(publish_frame(bodies, ids))
        return self.confirms(len(bodies))

    def subscribe(self, stream, start=FIRST, credit=10, subscription=0, properties=None):
        content = bytes([subscription]) + string(stream) + start + struct.pack(">H", credit)
        return self.code(SUBSCRIBE, content + pairs(properties or {}))

    def credit(self, credit=1, subscription=0):
        self.send(frame(CREDIT, struct.pack(">BH", subscription, credit)))

    def chunk(self):
        content = self.expect(DELIVER)
        magic, _, records, time, _, offset, crc, length = struct.unpack_from(
            ">HHIqQQII", content, 1
        )
        data, bodies, at = content[49:], [], 0
        assert (magic, crc, length) == (0x5000, zlib.crc32(data), len(data))
        while at < len(data) and data[at] < 0x80:
            end = at + 4 + struct.unpack_from(">I", data, at)[0]
            bodies.append(data[at + 4 : end])
            at = end
        return Chunk(offset, time, records, data, bodies)

    def read_until(self, stream, last_body, start=FIRST):
        """The first offset, and every body up to this one, with no gap in the offsets."""
        assert self.subscribe(stream, start) == 1
        first, bodies = None, []
        while not bodies or bodies[-1] != last_body:
            chunk = self.chunk()
            first = chunk.offset if first is None else first
            assert chunk.offset == first + len(bodies)
            bodies += chunk.bodies
            self.credit()
        assert self.code(UNSUBSCRIBE, b"\0") == 1
        return first, bodies
