"""The job that gets a launch's bundle ready while the launch waits."""

from runner.formats import fixture
from support.waiting import eventually

OK = {"format": 1, "ok": True}


def prefetch(machine, job, **keys):
    return machine.carry_out(fixture("job-prefetch") | {"run": job["run"], "bundle": job["bundle"], **keys})


def bundle_files(machine, job):
    return machine.shell(f"cd /var/lib/fitout/bundles; find {job['bundle']['sha256']}* -type f").split()


def test_a_run_finds_its_bundle_fetched_and_unpacked(machine):
    job = machine.job({"go.sh": "stat -c 'inode %i.' files/prefetched", "files/prefetched": ""})
    digest = job["bundle"]["sha256"]
    assert prefetch(machine, job, accelerate=False).succeeded() == OK
    assert not bundle_files(machine, job)
    for _ in range(2):
        assert prefetch(machine, job).succeeded() == OK
    assert not machine.has(f"/var/lib/fitout/runs/{job['run']}")
    unpacked = machine.prepare(f"stat -c 'inode %i.' /var/lib/fitout/bundles/{digest}.*/files/prefetched")

    del machine.cloud.objects[f"/bundles/{digest}"]
    ended = machine.carry_out(job)
    ended.succeeded()
    assert unpacked.strip() in ended.log
    assert not [each for each in bundle_files(machine, job) if "ahead" in each]


def test_a_late_prefetch_neither_waits_for_the_run_nor_touches_its_files(machine):
    script = "echo kept >own; echo begun it; until [ -e /run/prefetched ]; do sleep 0.05; done; grep kept own"
    job = machine.job({"go.sh": script})
    process = machine.start(job)
    eventually(lambda: "begun it" in machine.log_so_far(job))
    before = bundle_files(machine, job)
    prefetch(machine, job).succeeded()
    assert bundle_files(machine, job) == before
    machine.write("/run/prefetched", "")
    machine.finish(job, process).succeeded()


def test_a_failed_prefetch_leaves_the_run_to_fetch_the_bundle(machine):
    job = machine.job({"go.sh": "echo fetched by the run"})
    path = f"/bundles/{job['bundle']['sha256']}"
    bundle, machine.cloud.objects[path] = machine.cloud.objects[path], b"another"
    assert "does not match its digest" in prefetch(machine, job).result["failure"]["message"]
    machine.cloud.objects[path] = bundle
    machine.carry_out(job).succeeded()
