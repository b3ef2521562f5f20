"""The peak memory of a launch, on the instance. It has runs of its own, because looking takes time."""

import contextlib
import re
import sys
import time
from dataclasses import dataclass

from bench.instances import instance_of
from bench.project import Project
from bench.table import Figure, Row
from fitout_sandbox.supervisor import COMMANDS_CGROUP
from support.launches import happenings
from support.waiting import eventually

PAUSE_SECONDS = 0.05
PACKAGE_MANAGER = re.compile(r"apt(-.*|itude)?|dpkg(-.*)?")
# This leaves a quarter of a 512 MB instance to the kernel, systemd and the SSM agent.
MOST_MEGABYTES = 384


@dataclass(frozen=True)
class Process:
    name: str
    parent: str
    # Whether the SSM document's script started it. Services are systemd's.
    is_of_script: bool
    megabytes: float


def measure(rig):
    rows = []
    with rig.stack() as stack:
        for shape in rig.choice.shapes:
            with instance_of(stack, Project(rig, shape, f"{shape.name}-memory"), syncs=False) as instance:
                peaks = _peaks(stack, instance)
            print(f"  {shape.name}: {', '.join(f'{peak:.0f} MB' for peak in peaks)}", file=sys.stderr)
            own, with_packages, everything = (Figure([peak], "{:.0f}", "MB") for peak in peaks)
            target, met = f"under {MOST_MEGABYTES} MB", with_packages.median < MOST_MEGABYTES
            rows += [
                Row(f"{shape.name}, peak memory of fitout's processes", own),
                Row("The same, with the package manager's", with_packages, target=target, met=met),
                Row("The same, with every process of the host", everything),
            ]
    return rows


def _peaks(stack, instance):
    instance.launch()
    eventually(lambda: happenings(stack, instance.id, "agent-ready"), f"the boot of {instance.id}")
    proc, totals = instance.path("/proc"), []
    while not instance.has_launched():
        totals.append(_totals(_processes(proc)))
        time.sleep(PAUSE_SECONDS)
    peaks = [max(column) for column in zip(*totals, strict=True)]
    assert all(peaks), "none of fitout's processes was seen"
    return peaks


def _totals(processes):
    def is_packaging(process):
        return process and (
            PACKAGE_MANAGER.fullmatch(process.name) or is_packaging(processes.get(process.parent))
        )

    of_script = [process for process in processes.values() if process.is_of_script]
    own = [process for process in of_script if not is_packaging(process)]
    return [sum(process.megabytes for process in some) for some in (own, of_script, processes.values())]


def _processes(proc):
    """A process's proportional set size shares each page among all that have it, so sizes can be added."""
    found = {}
    for folder in proc.glob("[0-9]*"):
        # A process may end at any moment, and one that has ended has no size.
        with contextlib.suppress(OSError, KeyError):
            text = (folder / "status").read_text() + (folder / "smaps_rollup").read_text()
            fields = dict(re.findall(r"(?m)^(\w+):\s+(\S+)", text))
            is_of_script = (folder / "cgroup").read_text().rstrip().endswith(f"/{COMMANDS_CGROUP}")
            megabytes = int(fields["Pss"]) / 1024
            found[folder.name] = Process(fields["Name"], fields["PPid"], is_of_script, megabytes)
    return found
