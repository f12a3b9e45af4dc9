"""What clients did and saw, and the check that a correct broker could have done it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple


class Write(NamedTuple):
    """A body is unique, and one client's are numbered in the order in which it wrote them."""

    log: str
    client: str
    number: int

    @property
    def body(self) -> str:
        return f"{self.log}/{self.client}/{self.number}"


@dataclass
class History:
    # Every write is in `tried`. Those that were not acknowledged may or may not have happened.
    tried: list[Write] = field(default_factory=list)
    acknowledged: dict[Write, float] = field(default_factory=dict)
    # A queue's bodies, with the time at which the receive began or the delete was answered.
    received: list[tuple[str, float]] = field(default_factory=list)
    deleted: list[tuple[str, float]] = field(default_factory=list)
    # A stream, an offset and the body that some reader saw there.
    read: set[tuple[str, int, str]] = field(default_factory=set)
    # A reader that got another offset than the one after its last.
    skips: list[str] = field(default_factory=list)
    # Each stream as it was in the end.
    final: dict[str, list[str]] = field(default_factory=dict)

    def acknowledgements(self) -> list[tuple[Write, float]]:
        """Those so far. Client threads keep adding more, and only `copy` is atomic."""
        return list(self.acknowledged.copy().items())

    def longest_pause(self, since: float, until: float) -> float:
        """The longest that any one writer went without an acknowledgement."""
        times: dict[tuple[str, str], list[float]] = defaultdict(list)
        for write, time in self.acknowledgements():
            times[write.log, write.client] += [time] if since < time < until else []
        return max(b - a for each in times.values() for a, b in pairwise([since, *each, until]))

    def faults(self) -> dict[str, list[str]]:
        """By kind. The queues must have been drained, and the streams read to their ends."""
        writes = {write.body: write for write in self.tried}
        stored = [body for log in self.final.values() for body in log]
        seen = {*stored, *(body for body, _ in self.received)}
        gone_at = dict(sorted(self.deleted, key=lambda delete: -delete[1]))
        values = Counter((stream, offset) for stream, offset, _ in self.read)
        found = {
            "acknowledged write lost": [w.body for w in self.acknowledged if w.body not in seen],
            "never written": [body for body in seen if body not in writes],
            "two values at an offset": [f"{at}" for at, count in values.items() if count > 1],
            "uncommitted read": [
                f"{body} at {offset}"
                for stream, offset, body in self.read
                if self.final[stream][offset : offset + 1] != [body]
            ],
            "acknowledged delete undone": [
                body for body, began in self.received if began > gone_at.get(body, began)
            ],
            "stored twice": [body for body, count in Counter(stored).items() if count > 1],
            "out of order": self._out_of_order([writes[body] for body in stored if body in writes]),
            "reader skipped": self.skips,
        }
        return {kind: cases for kind, cases in found.items() if cases}

    def _out_of_order(self, stored: list[Write]) -> list[str]:
        """A write that timed out can take effect after later ones that went to another node."""
        last: dict[tuple[str, str], int] = {}
        late = []
        for write in filter(self.acknowledged.__contains__, stored):
            if write.number < last.get((write.log, write.client), -1):
                late.append(write.body)
            last[write.log, write.client] = write.number
        return late
