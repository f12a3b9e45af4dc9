"""Valkey from conda-forge, which syncs its append-only file before each reply."""

from typing import Self

from harness.stores import Server, from_conda_forge


class Valkey(Server):
    def __enter__(self) -> Self:
        program = from_conda_forge("valkey-server", "valkey", "bin/valkey-server")
        place = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(self.directory)]
        self.run([program, *place, "--appendonly", "yes", "--appendfsync", "always"], {})
        return self
