"""An S3 server in memory, on loopback, whose faults a test scripts. It checks no signatures."""

import re
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from harness.stores import s3_at

PIECE_BYTES = 64 * 1024


@dataclass(frozen=True)
class Request:
    # GET, HEAD, PUT, DELETE, or LIST, CREATE (a conditional put) and BULK_DELETE.
    action: str
    # For a listing, its prefix.
    key: str
    size: int


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes = b""
    headers: tuple[tuple[str, str], ...] = ()


def error(status: int, code: str) -> Reply:
    return Reply(status, f"<Error><Code>{code}</Code></Error>".encode())


class Link:
    """All connections share its bytes a second."""

    def __init__(self) -> None:
        self.rate = float("inf")
        self._free_at = 0.0
        self._lock = threading.Lock()

    def carry(self, size: int) -> None:
        with self._lock:
            now = time.monotonic()
            self._free_at = max(self._free_at, now) + size / self.rate
            pause = self._free_at - now
        time.sleep(pause)


class S3Mock(ThreadingHTTPServer):
    """`fault` sees each request first. It may sleep, and a reply from it replaces the real one."""

    request_queue_size = 1024
    url = "s3://bucket"
    flag = f"--object-store={url}"

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.env = s3_at(f"127.0.0.1:{self.server_port}")
        self.objects: dict[str, bytes] = {}
        self.modified: dict[str, float] = {}
        self.requests: list[Request] = []
        self.fault: Callable[[Request], Reply | None] = lambda _: None
        self.link = Link()
        self.lock = threading.Lock()

    def server_bind(self) -> None:
        # Otherwise the kernel would take a whole fragment at once, however slow the link.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * PIECE_BYTES)
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A node that is killed leaves requests unfinished."""

    def keys(self, prefix: str = "") -> list[str]:
        with self.lock:
            return sorted(key for key in self.objects if key.startswith(prefix))

    def listing(self, query: dict[str, str]) -> Reply:
        prefix, after = query.get("prefix", ""), query.get("start-after", "")
        entries = {}
        for key in sorted(k for k in self.objects if k.startswith(prefix) and k > after):
            name, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and "delimiter" in query:
                folder = escape(f"{prefix}{name}/")
                entries[folder] = f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>"
                continue
            at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.modified.get(key, 0)))
            facts = f"<Size>{len(self.objects[key])}</Size><LastModified>{at}</LastModified>"
            entries[key] = f"<Contents><Key>{escape(key)}</Key>{facts}</Contents>"
        body = "".join(sorted(entries.values()))
        return Reply(200, f"<ListBucketResult>{body}</ListBucketResult>".encode())

    def read(self, key: str, wanted: str | None) -> Reply:
        if (data := self.objects.get(key)) is None:
            return error(404, "NoSuchKey")
        modified = ("Last-Modified", formatdate(self.modified.get(key, 0), usegmt=True))
        if not wanted:
            return Reply(200, data, (modified,))
        first, last = map(int, wanted.removeprefix("bytes=").split("-"))
        if not (part := data[first : last + 1]):
            return error(416, "InvalidRange")
        given = ("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(data)}")
        return Reply(206, part, (modified, given))

    def change(self, request: Request, body: bytes) -> Reply:
        if request.action == "BULK_DELETE":
            keys = re.findall("<Key>(.*?)</Key>", body.decode())
            for key in keys:
                self.objects.pop(key, None)
            deleted = "".join(f"<Deleted><Key>{key}</Key></Deleted>" for key in keys)
            return Reply(200, f"<DeleteResult>{deleted}</DeleteResult>".encode())
        if request.action == "DELETE":
            self.objects.pop(request.key, None)
            return Reply(204)
        if request.action == "CREATE" and request.key in self.objects:
            return error(412, "PreconditionFailed")
        self.objects[request.key], self.modified[request.key] = body, time.time()
        return Reply(200)

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: S3Mock

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def receive(self, size: int) -> bytes:
        pieces = []
        for at in range(0, size, PIECE_BYTES):
            pieces.append(self.rfile.read(min(PIECE_BYTES, size - at)))
            self.server.link.carry(len(pieces[-1]))
        if len(body := b"".join(pieces)) < size:
            raise ConnectionError("the client has given up")
        return body

    def answer(self) -> None:
        store, url = self.server, urlsplit(self.path)
        action, key = self.command, unquote(url.path).removeprefix("/bucket").lstrip("/")
        query = dict(parse_qsl(url.query))
        if "list-type" in query:
            action, key = "LIST", query.get("prefix", "")
        elif action == "POST":
            action = "BULK_DELETE"
        elif action == "PUT" and "If-None-Match" in self.headers:
            action = "CREATE"
        request = Request(action, key, int(self.headers.get("Content-Length", 0)))
        store.requests.append(request)
        body = self.receive(request.size)
        if not (reply := store.fault(request)):
            with store.lock:
                if action == "LIST":
                    reply = store.listing(query)
                elif action in ("GET", "HEAD"):
                    reply = store.read(key, self.headers["Range"])
                else:
                    reply = store.change(request, body)
        self.send_response(reply.status)
        for header in *reply.headers, ("ETag", '"0"'), ("Content-Length", str(len(reply.body))):
            self.send_header(*header)
        self.end_headers()
        for at in range(0, 0 if action == "HEAD" else len(reply.body), PIECE_BYTES):
            piece = reply.body[at : at + PIECE_BYTES]
            store.link.carry(len(piece))
            self.wfile.write(piece)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer
