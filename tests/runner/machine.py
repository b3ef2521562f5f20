"""Starts the real runner in a throwaway host, as SSM's agent would."""

import hashlib
import io
import json
import subprocess
import tarfile
import textwrap
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fitout_sandbox import Host, Network
from runner.formats import fixture, plain_job, plain_step
from support.programs import compiled

REPOSITORY = Path(__file__).parents[2]
INSTANCE = fixture("job-steps")["instance"] | {"id": "i-0self"}
KINDS = {".yml": "playbook", ".sh": "script", ".pp": "puppet"}
# Ansible, a shell and JSON would each make something of this if they were let.
HOSTILE = "{{ 7 * 6 }} {% raw %} $(echo x) `echo y` \"double\" 'single' back\\slash é\nsecond line"


def step(path, **options):
    return plain_step(KINDS[Path(path).suffix], path=path, **options)


def play(tasks, hosts="all", **keywords):
    """A playbook of one play, without facts unless they are asked for."""
    head = {"hosts": hosts, "gather_facts": False, **keywords}
    lines = [f"{key}: {json.dumps(value)}" for key, value in head.items()]
    body = textwrap.indent(textwrap.dedent(tasks).strip("\n"), "    ")
    return "- " + "\n  ".join(lines) + f"\n  tasks:\n{body}\n"


def archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as tar:
        for name, content in files.items():
            data = content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode()
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(data), 0o755 if data.startswith(b"#!") else 0o644
            tar.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


@dataclass
class Ended:
    code: int
    result: dict | None
    log: str

    def succeeded(self):
        assert (self.code, self.result and self.result["ok"]) == (0, True), f"{self.result}\n{self.log}"
        return self.result

    def failed(self, code):
        failure = (self.result or {}).get("failure", {})
        assert (self.code, failure.get("code")) == (1, code), f"{self.result}\n{self.log}"
        return failure

    @property
    def statuses(self):
        return [each["status"] for each in self.result["steps"]]


class Machine:
    def __init__(self, host, cloud):
        self.host, self.cloud = host, cloud
        self.runtime = "/opt/runtime"

    def job(self, files, steps=None, **options):
        """A job for a project of these files. Its steps are, by default, those at the project's root."""
        bundle = archive(files)
        digest, run = hashlib.sha256(bundle).hexdigest(), f"run-{uuid.uuid4().hex[:8]}"
        self.cloud.objects[f"/bundles/{digest}"] = bundle
        if steps is None:
            steps = [name for name in files if "/" not in name and Path(name).suffix in KINDS]
        return plain_job() | {
            "run": run,
            "release": "release-1",
            "bundle": {"url": f"{self.cloud.url}/bundles/{digest}?signature=signed", "sha256": digest},
            "log": {"url": f"{self.cloud.url}/{run}/log", "partial_url": f"{self.cloud.url}/{run}/partial"},
            "timeout": 600,
            "steps": [step(each) if isinstance(each, str) else each for each in steps],
            "instance": INSTANCE,
            **options,
        }

    def start(self, job, env=None):
        path = f"/var/lib/fitout/jobs/{uuid.uuid4().hex}/job.json"
        self.write(path, json.dumps(job))
        return self.host.popen(
            ["/bin/dash", "-c", f"exec {self.runtime}/bin/python3 -I -B /opt/runner {path}"],
            env=self.cloud.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )

    def finish(self, job, process):
        # Like the agent, this waits for the pipes to close and not only for the exit.
        printed, errors = process.communicate(timeout=600)
        assert len(printed) <= (23_500 if b'"facts":' in printed else 20_000)
        result = json.loads(printed.removeprefix(b"fitout-result: ")) if printed else None
        return Ended(process.returncode, result, self.uploaded(job) + errors.decode())

    def carry_out(self, job, env=None):
        return self.finish(job, self.start(job, env))

    def run(self, files, steps=None, **options):
        return self.carry_out(self.job(files, steps, **options))

    def through_reboots(self, job):
        while (ended := self.carry_out(job)).code == 194:
            self.host.reboot()
        return ended

    def uploaded(self, job):
        objects = self.cloud.objects
        return (objects.get(f"/{job['run']}/log") or objects.get(f"/{job['run']}/partial", b"")).decode()

    def write(self, path, text):
        file = self.host.path(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755 if text.startswith("#!") else 0o644)

    def read(self, path):
        return self.host.path(path).read_text()

    def has(self, path):
        return self.host.path(path).exists()

    def shell(self, command):
        return self.host.run(["sh", "-c", command], capture_output=True, text=True, errors="replace").stdout

    def prepare(self, command):
        """Like `shell`, for a command that has to succeed."""
        done = self.host.run(["sh", "-ec", command], capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def log_so_far(self, job):
        path = f"/var/lib/fitout/runs/{job['run']}/log"
        return self.read(path) if self.has(path) else ""

    def command_lines(self):
        return self.shell(r"for p in /proc/[0-9]*; do tr '\0' ' ' <$p/cmdline; echo; done").splitlines()


@contextmanager
def booted(base, workdir, runtime_folder, cloud, mirror=False, binds=None, **host_options):
    runner = compiled("runner", runtime_folder)
    binds = {runtime_folder: "/opt/runtime", runner: "/opt/runner", **(binds or {})}
    with (
        Network(workdir, forward=[cloud.server_port], mirror=mirror) as network,
        Host(base, workdir / "host", network, hostname="instance", binds=binds, **host_options) as host,
    ):
        yield Machine(host, cloud)


@contextmanager
def dpkg_lock(machine):
    hold = "import os; os.lockf(os.open('/var/lib/dpkg/lock-frontend', 2), os.F_LOCK, 0); input('held\\n')"
    command = ["/opt/runtime/bin/python3", "-I", "-B", "-c", hold]
    with machine.host.popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield
        holder.communicate(b"\n")


def install_snap_stand_in(machine, path):
    source = Path(__file__).with_name("snap_stand_in.py").read_text()
    machine.write(path, f"#!{machine.runtime}/bin/python3 -IB\n{source}")
    machine.prepare("mkdir -p /var/lib/snapd")
