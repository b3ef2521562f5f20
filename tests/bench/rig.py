"""The builds that are measured, and what every measure needs around them."""

import os
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.shapes import SHAPES, Shape
from localcloud import Cloud
from support.stack import Stack

GROUP = "bench"


class BenchError(Exception):
    """Something that leaves nothing to measure, or would make a figure untrue."""


@dataclass(frozen=True)
class Builds:
    command: Path
    function: Path
    sim: Path
    release: Path | None


@dataclass(frozen=True)
class Choice:
    """Which runs of playbooks to make, and the file that keeps their times."""

    rounds: int
    shapes: list[Shape]
    syncing: list[bool]
    contenders: list[str]
    is_fresh_only: bool
    samples: Path | None


@dataclass(frozen=True)
class Rig:
    builds: Builds
    work: Path
    rounds: int
    choice: Choice

    @contextmanager
    def stack(self):
        """A cloud for each measure, so that none pays for what another left behind."""
        with Cloud(function=self.builds.function, deploy_from=self.builds.release, mirror=False) as cloud:
            cloud.env["PATH"] = f"{self.builds.command.parent}{os.pathsep}{cloud.env['PATH']}"
            yield Stack(cloud)

    def project(self, name):
        """A copy of the 40-task project."""
        return SHAPES["small"].copy(self.work / name)


def first_times(cloud, instance):
    """When each event of the instance's timeline first happened."""
    return {entry["event"]: entry["time"] for entry in reversed(cloud.timeline(instance))}


def answered(cloud, instance):
    """Whether the launch is over. One that failed is no measurement."""
    for entry in cloud.timeline(instance):
        if entry["event"] == "hook-answered":
            assert entry["result"] == "CONTINUE", f"{instance} failed to launch: {cloud.timeline(instance)}"
            return True
    return False


def report(what, seconds):
    print(f"  {what}: {seconds:.2f} s", file=sys.stderr)
