"""What each task of the playbook has done so far, and what each had done before the last reboot.

The history is in the controller's memory, and so in each worker's, which is a fork. The worker of a `reboot`
task writes it down. Values are pickled, as Ansible pickles them between its own processes. So a template
stays a template, and a command's output stays text that is never expanded.
"""

import io
import os
import pickle
import sys
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, SupportsBytes

from ansible.parsing.vault import VaultLib

from fitout_runner.controller.request import Request


@dataclass
class Progress:
    """How far a worker has got with its task."""

    items: list[Any] | None = None
    item_results: list[Any] = field(default_factory=list)
    # When each reboot of the unfinished item was asked for. With `until` there can be several.
    reboots: list[float] = field(default_factory=list)


@dataclass
class Entry:
    """One time that a task was reached."""

    place: str
    # A task has a pickled result, a conditional `meta` task has `skipped`, and the task that rebooted has
    # `progress`.
    result: SupportsBytes | None = None
    skipped: bool | None = None
    progress: Progress | None = None
    # The pickled calls by which its worker changed the inventory.
    calls: list[bytes] = field(default_factory=list)


class History:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        # This is of the task under way.
        self.progress = Progress()
        self._to_replay: deque[Entry] = deque()

    def open(self, request: Request, data_loader: Any, masker: Any) -> None:
        """`masker` holds what Ansible itself hides in its output. Older series have none."""
        self._request = request
        self._vault = data_loader._vault
        self._masked = masker and masker.track_new_secrets()
        if request.resuming:
            file = Path(request.history)
            entries, masked = self.load(file.read_bytes())
            file.unlink()
            self._to_replay.extend(entries)
            if masked:
                masker.register_secret_texts(masked)
            # The log already shows the tasks that are replayed.
            self._stdout, sys.stdout = sys.stdout, io.StringIO()

    @property
    def is_replaying(self) -> bool:
        return bool(self._to_replay)

    @property
    def current(self) -> Entry:
        """A play has one host, so only one task is ever under way."""
        return self.entries[-1]

    def reach(self, host: Any, task: Any) -> Entry:
        """Returns the task's entry, which is the earlier one if the task was reached before the reboot."""
        place = f"{task.action} at {task.get_path()} on {host.name}"
        entry = self._to_replay.popleft() if self._to_replay else Entry(place)
        if entry.place != place:
            self._request.report("diverged", expected=entry.place, found=place)
            # Failing the task would start `rescue` and `always` blocks.
            os._exit(1)
        if entry.progress:
            sys.stdout = self._stdout
            self._request.report("resumed")
        self.entries.append(entry)
        self.progress = Progress()
        return entry

    def save(self) -> None:
        self.current.progress = self.progress
        masked = self._masked.flush() if self._masked else ()
        Path(self._request.history).write_bytes(self.dump((self.entries, masked)))

    def dump(self, value: object) -> bytes:
        pickled = io.BytesIO()
        _Pickler(pickled).dump(value)
        return pickled.getvalue()

    def load(self, pickled: bytes) -> Any:
        return _Unpickler(pickled, self._vault).load()


class _Pickler(pickle.Pickler):
    def persistent_id(self, value: object) -> str | None:
        """In 2.18 an inline vault refers to the vault's password, which must not reach the disk."""
        return "vault" if type(value) is VaultLib else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, vault: Any) -> None:
        super().__init__(io.BytesIO(pickled))
        self._vault = vault

    def persistent_load(self, _name: object) -> Any:
        return self._vault


# Ansible makes the plugins that use this, and passes them nothing.
HISTORY = History()
