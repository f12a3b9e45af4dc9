"""Cuts the power of real nodes. `kill -9` keeps the page cache, so it cannot show a missing sync.

power.c records what the nodes do under one directory. A cut kills them, and puts in the place of
their files what a disk could have kept.
"""

import fcntl
import os
import platform
import shutil
import struct
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Literal

from harness.node import Node
from harness.power_model import Directory, File
from harness.process import ROOT, installing
from harness.stores import Unavailable


def recorder() -> Path:
    source, library = ROOT / "harness" / "power.c", ROOT / "target" / "power.so"
    if platform.system() != "Linux" or not shutil.which("cc"):
        raise Unavailable("power cuts need Linux and a C compiler")
    with installing():
        if not library.exists() or library.stat().st_mtime < source.stat().st_mtime:
            flags = ["-O2", "-Wall", "-Werror", "-shared", "-fPIC", "-Wl,-z,now"]
            subprocess.run(["cc", *flags, "-o", library, source], check=True)
    return library


class Power:
    def __init__(
        self, directory: Path, seed: int, skips_sync: Callable[[Path], bool] = lambda _: False
    ) -> None:
        """Nodes go under `self.root`. Syncs that `skips_sync` picks are ignored."""
        self.root, self.tree = directory.resolve() / "disks", Directory()
        self.chance, self.skips_sync = Random(seed), skips_sync
        self.journal, self.replayed = directory / "journal", 0
        self.countdown, self.boot_id = directory / "countdown", directory / "boot-id"
        self.root.mkdir(parents=True)
        self.journal.touch()
        self.countdown.touch()
        self.fail("write", 0)
        self.boot_id.write_text("0")
        self.env = {
            "LD_PRELOAD": str(recorder()),
            "POWER_ROOT": str(self.root),
            "POWER_JOURNAL": str(self.journal),
            "POWER_COUNTDOWN": str(self.countdown),
            "POWER_BOOT_ID": str(self.boot_id),
        }

    def fail(self, kind: Literal["write", "sync"], number: int, under: Path | None = None) -> None:
        """Fails the nth write or creation from now with ENOSPC, or nth sync with EIO. 0 is none."""
        counts = (number, 0) if kind == "write" else (0, number)
        with self.journal.open("rb") as journal, self.countdown.open("r+b", 0) as countdown:
            fcntl.flock(journal, fcntl.LOCK_EX)
            countdown.write(struct.pack("qq4096s", *counts, bytes(under or self.root)))

    def has_failed(self) -> bool:
        return self.countdown.read_bytes().startswith(bytes(16))

    def kill(self, nodes: Sequence[Node]) -> None:
        """Kills all nodes at once and between two changes, so that the journal misses none."""
        with self.journal.open("rb") as journal:
            fcntl.flock(journal, fcntl.LOCK_EX)
            for node in nodes:
                node.process.kill()
            for node in nodes:
                node.kill()
            journal.seek(self.replayed)
            while line := journal.readline():
                kind, number, length, path = line.decode()[:-1].split(" ", 3)
                self._replay(kind, Path(path), int(number), journal.read(int(length)))
                self.replayed = journal.tell()

    def cut(self, nodes: Sequence[Node], *others: Path) -> None:
        """Cuts the power of the nodes' disks, and of other directories that only they write."""
        self.kill(nodes)
        self.boot_id.write_text(str(self.replayed))
        for path in [*(node.data for node in nodes), *others]:
            # The parent stands for the disk, so even the directory's own name can be lost.
            disk = self._directory(path.parent)
            found = {p: p.read_bytes() if p.is_file() else None for p in (path, *path.rglob("*"))}
            if found != dict(disk.current[path.name].contents(path)):
                raise AssertionError(f"the journal has missed a change under {path}")
            shutil.rmtree(path)
            disk.lose_power(self.chance)
            kept = disk.current.get(path.name)
            for name, contents in kept.contents(path) if kept else []:
                if contents is None:
                    name.mkdir()
                else:
                    name.write_bytes(contents)

    def _directory(self, path: Path) -> Directory:
        """A directory that is not in the journal was made by the harness, and is durable."""
        if path == self.root:
            return self.tree
        parent = self._directory(path.parent)
        if path.name not in parent.current:
            parent.current[path.name] = parent.durable[path.name] = Directory()
        found = parent.current[path.name]
        assert isinstance(found, Directory)
        return found

    def _replay(self, kind: str, path: Path, number: int, data: bytes) -> None:
        if path.name.endswith(" (deleted)") or path == self.root:
            return
        when, parent = self.replayed, self._directory(path.parent)
        other = Path(os.fsdecode(data)) if kind in ("link", "rename") else path
        assert other.parent == path.parent, "a rename between directories is not modelled"
        match kind, parent.current.get(path.name):
            case "mkdir", None:
                parent.change(when, {path.name: Directory()})
            case "create", None:
                parent.change(when, {path.name: File()})
            case "create", File() as file:
                file.resize(when, 0 if number else len(file.current))
            case "write", File() as file:
                file.write(when, number, data)
            case "resize", File() as file:
                file.resize(when, number)
            case "remove", _:
                parent.change(when, {path.name: None})
            case "link", node:
                parent.change(when, {other.name: node})
            case "rename", node:
                parent.change(when, {path.name: None, other.name: node})
            case "sync", File() | Directory() as node:
                node.sync(0 if self.skips_sync(path) else number)
            case "fail", File() | Directory() as node:
                node.fail_sync(number)
            case _:
                raise AssertionError(f"the journal has {kind} of {path}, which cannot be")
