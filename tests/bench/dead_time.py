"""The seconds of a launch in which the instance waits for fitout."""

import itertools
import random
import time

from bench.rig import GROUP, answered, first_times, report
from bench.table import Figure, Row
from support.launches import launch
from support.waiting import eventually

# Far enough apart that one playbook seldom runs beside the next, which real instances never do.
SECONDS_APART = 5


def measure(rig):
    jitter = random.Random(1)
    with rig.stack() as stack:
        cloud = stack.cloud
        stack.publish(rig.project("dead-time"))
        stack.create_group(GROUP)
        cloud.fault("no-agent")
        count = 3 * rig.rounds
        launch(stack, GROUP, count)
        eventually(lambda: sum(it["state"] == "running" for it in cloud.instances()) == count, "the boots")
        instances, booted = [it["id"] for it in cloud.instances()], time.monotonic()
        for place, instance in enumerate(instances):
            # The random part keeps registrations out of step with any polling.
            time.sleep(max(0, booted + place * SECONDS_APART + jitter.uniform(0, 2) - time.monotonic()))
            cloud.agent(instance, True)
        eventually(lambda: all(answered(cloud, instance) for instance in instances), "the launches")
        launches = [first_times(cloud, instance) for instance in instances]

    before = Figure([times["script-start"] - times["agent-ready"] for times in launches])
    after = Figure([times["hook-answered"] - times["script-end"] for times in launches])
    report("agent ready to script start", before.median)
    report("script end to hook answered", after.median)
    ours = Figure([sum(parts) for parts in zip(before.samples, after.samples, strict=True)])
    sample = Figure(
        [
            _overslept(times["agent-ready"] - times["hook-opened"])
            + _overslept(times["script-end"] - times["script-start"])
            for times in launches
        ]
    )
    kind = "measured; the sample computed"
    return [Row("Dead time", ours, "AWS's sample", sample, "under 1 s", ours.median < 1, kind)]


def _overslept(seconds):
    """How late a loop that sleeps 5, 10, 15… s before each try notices what happens after `seconds`."""
    tries = itertools.accumulate(itertools.count(5, 5))
    return next(moment for moment in tries if moment >= seconds) - seconds
