"""A file system that promises no more than POSIX does.

Until a file is synced, each of its sectors may hold any version that it has had. Until a
directory is, any of its changes may be lost, in any order.
"""

from collections.abc import Iterator
from pathlib import Path
from random import Random

SECTOR = 512


def overwrite(contents: bytearray, at: int, data: bytes) -> None:
    resize(contents, max(len(contents), at))
    contents[at : at + len(data)] = data


def resize(contents: bytearray, size: int) -> None:
    contents[size:] = bytes(max(0, size - len(contents)))


class File:
    def __init__(self) -> None:
        self.current, self.durable = bytearray(), bytearray()
        # When, and either whole sectors at a position, or a new size and None.
        self.unsynced: list[tuple[int, int, bytes | None]] = []

    def write(self, when: int, at: int, data: bytes) -> None:
        overwrite(self.current, at, data)
        start, end = at - at % SECTOR, -(-(at + len(data)) // SECTOR) * SECTOR
        self.unsynced.append((when, start, bytes(self.current[start:end])))

    def resize(self, when: int, size: int) -> None:
        resize(self.current, size)
        self.unsynced.append((when, size, None))

    def sync(self, began: int) -> None:
        while self.unsynced and self.unsynced[0][0] < began:
            _, at, data = self.unsynced.pop(0)
            if data is None:
                resize(self.durable, at)
            else:
                overwrite(self.durable, at, data)

    def fail_sync(self, began: int) -> None:
        """As on Linux, the pages can still be read, and no later sync writes them."""
        self.unsynced = [edit for edit in self.unsynced if edit[0] >= began or edit[2] is None]

    def lose_power(self, chance: Random) -> None:
        shortest, kept = len(self.durable), chance.choice([0, 0.75, 1])
        for _, at, data in self.unsynced:
            if data is not None:
                resize(self.durable, max(len(self.durable), at + len(data)))
                for start in range(0, len(data), SECTOR):
                    if chance.random() < kept:
                        overwrite(self.durable, at + start, data[start : start + SECTOR])
            elif chance.random() < 0.5:
                resize(self.durable, at)
                shortest = min(shortest, at)
        resize(self.durable, chance.randint(shortest, len(self.durable)))
        self.current, self.unsynced = self.durable.copy(), []

    def contents(self, path: Path) -> Iterator[tuple[Path, bytes | None]]:
        yield path, bytes(self.current)


Naming = dict[str, "File | Directory | None"]


def rename_in(names: dict[str, "File | Directory"], naming: Naming) -> None:
    for name, node in naming.items():
        if node is None:
            names.pop(name, None)
        else:
            names[name] = node


class Directory:
    def __init__(self) -> None:
        self.current: dict[str, File | Directory] = {}
        self.durable: dict[str, File | Directory] = {}
        self.unsynced: list[tuple[int, Naming]] = []

    def change(self, when: int, naming: Naming) -> None:
        """These names come or go together: a rename has two."""
        rename_in(self.current, naming)
        self.unsynced.append((when, naming))

    def sync(self, began: int) -> None:
        while self.unsynced and self.unsynced[0][0] < began:
            rename_in(self.durable, self.unsynced.pop(0)[1])

    def fail_sync(self, began: int) -> None:
        """The directory's changes stay pending until the next sync."""

    def lose_power(self, chance: Random) -> None:
        for _, naming in self.unsynced:
            if chance.random() < 0.5:
                rename_in(self.durable, naming)
        self.current, self.unsynced = self.durable.copy(), []
        for node in self.current.values():
            node.lose_power(chance)

    def contents(self, path: Path) -> Iterator[tuple[Path, bytes | None]]:
        """Everything from here down, parents first. A directory has None."""
        yield path, None
        for name, node in self.current.items():
            yield from node.contents(path / name)
