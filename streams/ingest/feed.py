"""The change feed: committed order records and catalog overrides, which servers apply between snapshots."""

import threading
from collections import deque
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

from streams.aggregates.overrides import CatalogOverrides
from streams.common.errors import FeedLagError

MAX_BUFFER_BYTES = 32 << 20


@dataclass(frozen=True)
class FeedUpdate:
    """Each record replaces the whole state of its order, so applying an update twice is harmless."""

    records: list[bytes]
    overrides: CatalogOverrides
    commit_time: float  # Unix time of the oldest commit in the update

    @property
    def byte_count(self) -> int:
        return sum(map(len, self.records)) + sum(len(key) + len(value) for key, value in self.overrides.items())


class ChangeFeed(Protocol):
    caught_up: bool  # whether all that was committed before the feed was opened has been returned

    def poll(self, timeout: float) -> list[FeedUpdate]: ...


class CommitBuffer:
    """The newest updates of an embedded order store, with consecutive sequence numbers, in bounded memory."""

    def __init__(self) -> None:
        self.next_sequence = 0
        self._updates: deque[FeedUpdate] = deque()
        self._byte_count = 0
        self._condition = threading.Condition()

    def append_update(self, update: FeedUpdate) -> None:
        with self._condition:
            while self._byte_count > MAX_BUFFER_BYTES:
                self._byte_count -= self._updates.popleft().byte_count
            self._updates.append(update)
            self._byte_count += update.byte_count
            self.next_sequence += 1
            self._condition.notify_all()

    def read_since(self, sequence: int, timeout: float) -> list[FeedUpdate]:
        """Return the updates from `sequence` on, waiting up to `timeout` seconds for the first.

        Raise FeedLagError if some of them have been evicted.
        """
        with self._condition:
            self._condition.wait_for(lambda: self.next_sequence > sequence, timeout)
            if self.next_sequence - sequence > len(self._updates):
                raise FeedLagError
            return list(islice(reversed(self._updates), self.next_sequence - sequence))[::-1]
