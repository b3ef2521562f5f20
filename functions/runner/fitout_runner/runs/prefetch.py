"""The `prefetch` job: gets a launch's bundle ready while the launch waits for other instances.

It takes no lock and keeps no journal, because the launch's own run may start at any moment.
"""

from fitout_runner.protocol.failure import Json
from fitout_runner.protocol.job import FORMAT, PrefetchJob
from fitout_runner.storage.bundle import Bundle
from fitout_runner.storage.state import State


def prefetch(job: PrefetchJob, state: State) -> Json:
    if job.accelerate and job.bundle:
        bundle = Bundle(state, job.bundle)
        bundle.fetch()
        bundle.unpack_ahead()
    return {"format": FORMAT, "ok": True}
