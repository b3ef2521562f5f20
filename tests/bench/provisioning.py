"""From a new host to the end of a project's playbooks, and the same again with nothing to change."""

import itertools
from contextlib import ExitStack, contextmanager
from functools import cache

from bench.alternatives import Installation
from bench.instances import instance_of
from bench.project import Project
from bench.rig import report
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
            range(choice.rounds), choice.shapes, choice.syncing, choice.contenders
        ):
            # A second run installs nothing, so it is timed on one kind of disk only: the slower.
            runs_again = not choice.is_fresh_only and syncs == max(choice.syncing)
            with host(shape.name, syncs, contender) as run_playbooks:
                for name in PASSES if runs_again else PASSES[:1]:
                    run, case = run_playbooks(), _case(shape, name, syncs, contender)
                    report(f"{case} ({run.tasks})", run.seconds)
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


def _faults(name, runs):
    """What makes these runs' times unfit to compare."""
    if len({(run.ok, run.skipped) for run in runs}) > 1:
        yield "the runs did not all run and skip the same number of tasks"
    if name == "again" and any(run.changed for run in runs):
        yield "something changed"


def _rows(samples, shape, name, syncs):
    what = _case(shape, name, syncs)
    runs = {each: found for each in CONTENDERS if (found := samples.of(_case(shape, name, syncs, each)))}
    for fault in _faults(name, [run for found in runs.values() for run in found]):
        # Our own playbooks must be sound. Someone else's are measured as they are.
        yield Row(f"{what}: {fault}", None, met=False if shape.is_ours else None)
    figures = {contender: Figure([run.seconds for run in found]) for contender, found in runs.items()}
    ours, targets = figures.pop("fitout", None), shape.fresh if name == "fresh" else shape.again
    if ours and not figures:
        yield Row(what, ours)
    for contender, theirs in figures.items():
        if ours and contender in targets:
            yield held_to_ratio(what, ours, CONTENDERS[contender], theirs, targets[contender])
        else:
            yield Row(what, ours, CONTENDERS[contender], theirs)
