"""The projects that are timed, and what each is held to."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench.compliance import write_controls
from support.projects import PLAYBOOKS

PROJECTS = Path(__file__).with_name("projects")
LOCK = PLAYBOOKS / "web/fitout.lock"


@dataclass(frozen=True)
class Shape:
    name: str
    source: Path
    # The most that fitout may take of each contender's time, on a fresh host and with nothing to change.
    fresh: dict[str, float]
    again: dict[str, float]
    # A file that the playbook makes last. Someone else's project has none that we know of.
    last_file: str | None = "/etc/provisioned"
    complete: Callable[[Path], None] = lambda _: None
    group: str | None = None

    @property
    def is_ours(self):
        return self.source.parent == PROJECTS

    def copy(self, folder):
        shutil.copytree(self.source, folder, symlinks=True)
        if self.is_ours:
            shutil.copy(LOCK, folder)
        self.complete(folder)
        return folder


def of_folder(folder, group):
    folder = folder.resolve()
    return Shape(f"project {folder.name}", folder, {}, {}, last_file=None, group=group)


_MOSTLY_TASKS, _AGAIN = {"stock": 0.25, "mitogen": 0.5}, {"stock": 0.12}
SHAPES = {
    shape.name: shape
    for shape in (
        Shape("installs", PROJECTS / "installs", {"stock": 0.7}, _AGAIN),
        Shape("hardening", PROJECTS / "hardening", _MOSTLY_TASKS, _AGAIN),
        Shape("compliance", PROJECTS / "compliance", _MOSTLY_TASKS, _AGAIN, complete=write_controls),
        Shape("small", PROJECTS / "small", {"stock": 0.15}, {}, last_file="/var/lib/app/stamp"),
    )
}
