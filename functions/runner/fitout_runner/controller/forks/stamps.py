"""Tells whether any of the files that a process has read is no longer as it was."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

SECOND = 10**9
# Linux dates a change by a clock that ticks at least once in this many nanoseconds.
TICK = SECOND // 100


class Stamps:
    def __init__(self) -> None:
        self._seen: dict[str, tuple[int, ...] | None] = {}

    def add(self, paths: Iterable[str]) -> None:
        """Call this before reading the files. A path that does not exist is watched for its creation."""
        new = {path: _stamp(path) for path in paths if path not in self._seen}
        self._seen.update(new)
        # A second change within one tick would leave the same date, so no reading begins until it is over.
        for changed_at in (stamp[0] for stamp in new.values() if stamp):
            tick = TICK if changed_at % SECOND else SECOND + TICK
            age = time.time_ns() - changed_at
            if 0 <= age < tick:
                time.sleep((tick - age) / SECOND)

    def have_changed(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self._seen.items())


def _stamp(path: str) -> tuple[int, ...] | None:
    try:
        found = os.stat(path)  # noqa: PTH116 - This is done for many files before each module.
    except OSError:
        return None
    return found.st_ctime_ns, found.st_dev, found.st_ino, found.st_size


def with_entries(path: str, suffix: str = "") -> Iterator[str]:
    """A path, and what is directly in it if it is a folder."""
    yield path
    with suppress(OSError), os.scandir(path) as entries:
        yield from (each.path for each in entries if each.name.endswith(suffix))
