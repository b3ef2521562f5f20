"""From a new host to the end of a project's playbooks, and the same again with nothing to change."""

import itertools
import sys
from contextlib import ExitStack, contextmanager
from functools import cache

from bench.alternatives import Installation
from bench.instances import instance_of
from bench.project import Project
from bench.rig import BenchError, report
from bench.samples import Samples
from bench.shapes import SHAPES
from bench.table import Figure, Row, held_to_ratio

CONTENDERS = {
    "fitout": "fitout",
    "stock": "stock Ansible",
    "mitogen": "Ansible with Mitogen",
    "unaccelerated": "fitout with `accelerate = false`",
}
STRATEGIES = {"stock": "linear", "mitogen": "mitogen_linear"}
PASSES = ("fresh", "again")


def measure(rig):
    choice, samples = rig.choice, Samples(rig.choice.samples)
    with _hosts(rig) as host:
        for _, shape, syncs, contender in itertools.product(
            range(rig.rounds), choice.shapes, choice.syncing, choice.contenders
        ):
            with host(shape.name, syncs, contender) as run_playbooks:
                for name in PASSES[: 1 if choice.is_fresh_only else None]:
                    run, case = run_playbooks(), _case(shape, name, syncs, contender)
                    report(f"{case} ({run.tasks})", run.seconds)
                    if name == "again" and run.changed:
                        _object(shape, f"{case} changed something")
                    samples.add(case, run)
    shapes = SHAPES | {shape.name: shape for shape in choice.shapes}
    cases = itertools.product(shapes.values(), PASSES, (True, False))
    return [row for case in cases for row in _rows(samples, *case)]


@contextmanager
def _hosts(rig):
    """Gives a function that opens a contender's fresh host. Nothing is set up until a contender needs it."""
    shapes = {shape.name: shape for shape in rig.choice.shapes}

    @cache
    def stack():
        return opened.enter_context(rig.stack())

    @cache
    def project(name, accelerate):
        return Project(rig, shapes[name], f"{name}-{'on' if accelerate else 'off'}", accelerate)

    @cache
    def installation(name):
        return Installation(project(name, True))

    @contextmanager
    def host(name, syncs, contender):
        if contender in STRATEGIES:
            with installation(name).host(rig.work / "host", syncs, STRATEGIES[contender]) as run:
                yield run
        else:
            with instance_of(stack(), project(name, contender == "fitout"), syncs) as instance:
                yield instance.run

    with ExitStack() as opened:
        yield host


def _case(shape, name, syncs, contender=None):
    return ", ".join(filter(None, [shape.name, name, "syncing" if syncs else "no syncing", contender]))


def _object(shape, fault):
    """Our own playbooks must be sound. Someone else's are measured as they are."""
    if shape.is_ours:
        raise BenchError(fault)
    print(f"  Note: {fault}", file=sys.stderr)


def _rows(samples, shape, name, syncs):
    what = _case(shape, name, syncs)
    runs = {each: found for each in CONTENDERS if (found := samples.of(_case(shape, name, syncs, each)))}
    if len({(run.ok, run.skipped) for found in runs.values() for run in found}) > 1:
        _object(shape, f"the runs of {what} did not all run and skip the same number of tasks")
    figures = {contender: Figure([run.seconds for run in found]) for contender, found in runs.items()}
    ours, targets = figures.pop("fitout", None), shape.fresh if name == "fresh" else shape.again
    if ours and not figures:
        yield Row(what, ours)
    for contender, theirs in figures.items():
        if ours and contender in targets:
            yield held_to_ratio(what, ours, CONTENDERS[contender], theirs, targets[contender])
        else:
            yield Row(what, ours, CONTENDERS[contender], theirs)
