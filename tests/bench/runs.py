"""One timed run of a project's playbooks, and the checks that make its time count."""

import re
from dataclasses import dataclass

from bench.rig import BenchError

RECAP = re.compile(r": ok=(\d+) +changed=(\d+) +unreachable=0 +failed=0 +skipped=(\d+)")


@dataclass(frozen=True)
class Run:
    seconds: float
    ok: int
    changed: int
    skipped: int

    @property
    def tasks(self):
        return f"{self.ok} ok, {self.changed} changed, {self.skipped} skipped"


def checked(shape, seconds, log, path):
    """`path` finds a file of the host. Ansible also exits 0 when no host matches, but then has no recap."""
    recaps = [map(int, counts) for counts in RECAP.findall(log)]
    if not recaps:
        raise BenchError(f"{shape.name} printed no recap of a host. Its output ends:\n{log[-2000:]}")
    if shape.last_file and not path(shape.last_file).exists():
        raise BenchError(f"{shape.name} did not run to its end. Its output ends:\n{log[-2000:]}")
    return Run(seconds, *map(sum, zip(*recaps, strict=True)))
