"""A proxy for each node's cluster port. It partitions the network as packet loss does: nothing
arrives, and neither side gets an error."""

import contextlib
import socket
import threading
import time
from typing import Self

from harness.process import stable_port


class Relay:
    def __init__(self) -> None:
        self.listeners: dict[str, socket.socket] = {}
        # From one node's advertised address to another's.
        self.blocked: set[tuple[str, str]] = set()

    def before(self, upstream: int) -> int:
        """Returns the port for that node to advertise."""
        port = stable_port()
        address = f"127.0.0.1:{port}"
        self.listeners[address] = socket.create_server(("127.0.0.1", port))
        threading.Thread(target=self._accept, args=(address, upstream), daemon=True).start()
        return port

    def cut(self, senders: list[str], receivers: list[str]) -> None:
        self.blocked |= {(sender, receiver) for sender in senders for receiver in receivers}

    def isolate(self, *addresses: str) -> None:
        others = [other for other in self.listeners if other not in addresses]
        self.cut(list(addresses), others)
        self.cut(others, list(addresses))

    def heal(self) -> None:
        self.blocked = set()

    def _accept(self, address: str, upstream: int) -> None:
        with contextlib.suppress(OSError):
            while True:
                dialler, _ = self.listeners[address].accept()
                job = (dialler, address, upstream)
                threading.Thread(target=self._relay, args=job, daemon=True).start()

    def _relay(self, dialler: socket.socket, address: str, upstream: int) -> None:
        with contextlib.suppress(OSError), dialler:
            # A node's first frame has its own address.
            hello = dialler.recv(4096, socket.MSG_PEEK)
            source = next((known for known in list(self.listeners) if known.encode() in hello), "")
            with socket.create_connection(("127.0.0.1", upstream)) as acceptor:
                back = threading.Thread(
                    target=self._pump, args=(acceptor, dialler, (address, source)), daemon=True
                )
                back.start()
                self._pump(dialler, acceptor, (source, address))
                back.join()

    def _pump(self, source: socket.socket, sink: socket.socket, way: tuple[str, str]) -> None:
        data = b"start"
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data:
                try:
                    data = source.recv(1 << 18)
                except ConnectionResetError:
                    data = b""
                while way in self.blocked:
                    time.sleep(0.02)
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.heal()
        for listener in self.listeners.values():
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()
