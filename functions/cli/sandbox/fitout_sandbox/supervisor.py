"""The process that holds one host's disk, cgroup and relays, and clears them when its owner is gone.

It reads requests as lines of JSON on stdin, and answers each on stdout. The pipe closes however the owner
ends, even by SIGKILL, and that tells it to clear up.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from . import kernel
from .codes import Code
from .errors import SandboxError, tool
from .network import connect_host
from .relay import Relay

# This signal tells systemd to power off.
_POWER_OFF = signal.SIGRTMIN + 4
# Services get this long to stop, and then the host is killed.
_SHUTDOWN_SECONDS = 30
# During a shutdown, stopped commands are woken this often. It is the most that they can delay it.
_WAKE_SECONDS = 0.2
# A cgroup empties within moments of its host's end. One that has not after five seconds is left.
_CGROUP_REMOVAL_TRIES = 100
_CGROUP_REMOVAL_PAUSE_SECONDS = 0.05

# The child of a host's cgroup that holds the commands which are started from outside.
COMMANDS_CGROUP = "commands"

PRIVILEGE_HELP = (
    "this needs full root rights (not those of an ordinary container), a kernel with overlayfs, cgroup2 and"
    " user namespaces, and a cache folder on a local disk"
)


def module_command(module: str) -> list[str]:
    """The command that runs `main` of one of this package's modules in a fresh interpreter."""
    code = f"import sys; sys.path.insert(0, sys.argv[1]); from {__package__}.{module} import main; main()"
    return [sys.executable, "-I", "-B", "-S", "-c", code, str(Path(__file__).absolute().parent.parent)]


class _Boot:
    """One life of a host, from power on to power off."""

    def __init__(self, request: dict[str, Any]) -> None:
        self._graceful = request["init"] is not None
        self._relay: Relay | None = None
        self._init: int | None = None
        self.cgroup = Path(tempfile.mkdtemp(prefix="fitout-", dir=_own_cgroup()))
        self.cgroup.chmod(0o755)
        self._process = subprocess.Popen(
            [tool("unshare"), "--mount", "--pid", "--fork", "--kill-child", *module_command("boot")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def power_on(self, request: dict[str, Any]) -> int:
        pid = int(self._ask(json.dumps({**request, "cgroup": str(self.cgroup)})))
        self._init = pid
        # Ids are the same on both sides, so that the base needs no change of owners.
        for name in ("uid_map", "gid_map"):
            ranges = [line.split() for line in Path("/proc/self", name).read_text().splitlines()]
            Path(f"/proc/{pid}/{name}").write_text("".join(f"{a} {a} {count}\n" for a, _, count in ranges))
        connect_host(pid, request["router"], request["address"])
        self._relay = Relay(pid, {port: (name, to) for port, name, to in request["relays"]})
        self._ask("go")
        threading.Thread(target=self._wake_commands, args=(pid,), daemon=True).start()
        return pid

    def _wake_commands(self, init: int) -> None:
        """Lets the host end while commands run in it.

        systemd stops every process before it kills them. An `nsenter` whose child stops does the same,
        and until it goes on and reaps that child, the namespace cannot end.
        """
        while self._process.poll() is None:
            time.sleep(_WAKE_SECONDS)
            with contextlib.suppress(OSError):
                dying = not Path(f"/proc/{init}/root").exists()
                if dying or Path(f"/proc/{init}/comm").read_text().startswith("systemd-shut"):
                    for pid in (self.cgroup / COMMANDS_CGROUP / "cgroup.procs").read_text().split():
                        os.kill(int(pid), signal.SIGCONT)
                    # Commands are not systemd's children, so it would notice their end only after 10 s.
                    self._signal(signal.SIGCHLD)

    def _ask(self, line: str) -> str:
        assert self._process.stdin and self._process.stdout
        print(line, file=self._process.stdin, flush=True)
        answer: str = self._process.stdout.readline().strip()
        if not (answer.isdigit() or answer == "booting"):
            raise OSError([answer, *self._process.stdout.read().splitlines()][-1])
        return answer

    def _signal(self, number: int) -> None:
        # Once its parent has ended, init's id may be another process's.
        if self._init is not None and self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._init, number)

    def power_off(self, *, gently: bool) -> None:
        if gently and self._graceful:
            self._signal(_POWER_OFF)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_SHUTDOWN_SECONDS)
        self._signal(signal.SIGKILL)
        # Init is reaped last of its namespace, so the cgroup is empty after this.
        self._process.communicate()
        if self._relay:
            self._relay.close()
        for folder, _, _ in os.walk(self.cgroup, topdown=False):
            _remove_cgroup(Path(folder))


def _remove_cgroup(folder: Path) -> None:
    """Waits out the `nsenter` of each command, which is outside the namespace and ends a moment later."""
    for _ in range(_CGROUP_REMOVAL_TRIES):
        with contextlib.suppress(OSError):
            folder.rmdir()
            return
        time.sleep(_CGROUP_REMOVAL_PAUSE_SECONDS)


def _own_cgroup() -> Path:
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    top = next((mount[1] for mount in mounts if mount[2] == "cgroup2"), None)
    if top is None:
        raise OSError("no cgroup2 file system is mounted")
    return Path(top + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())


def _mount_disk(base: str, *, syncs: bool) -> None:
    for name in ("base", "changes", "work", "root"):
        Path(name).mkdir(exist_ok=True)
    shutil.copymode(base, "changes")
    # The names are relative, because overlayfs gives commas and colons in a path a meaning.
    kernel.bind(base, "base")
    # `volatile` ignores every sync. Without it, unmounting waits for the machine's whole file system to sync.
    options = "lowerdir=base,upperdir=changes,workdir=work" + ("" if syncs else ",volatile")
    kernel.mount("overlay", "root", "overlay", options=options)


def _delete_disk() -> None:
    for name in ("root", "base"):
        with contextlib.suppress(OSError):
            kernel.detach(name)
    shutil.rmtree(Path.cwd())


def main() -> None:
    """Starts in an empty folder, which becomes the disk."""
    boot: _Boot | None = None
    # The folder is deleted at the end, so it must hold nothing of anyone else's.
    assert not any(Path.cwd().iterdir())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        for line in sys.stdin:
            request = json.loads(line)
            answer: dict[str, Any] = {}
            try:
                if boot:
                    ending = boot
                    boot = None
                    ending.power_off(gently=True)
                if request["do"] == "mount":
                    _mount_disk(request["base"], syncs=request["syncs"])
                elif request["do"] == "start":
                    boot = _Boot(request)
                    answer = {"pid": boot.power_on(request), "cgroup": str(boot.cgroup)}
            except SandboxError as error:
                answer = {"error": error.as_json()}
            except OSError as error:
                message = f"cannot {request['do']} the throwaway host: {error}"
                answer = {"error": SandboxError(Code.SANDBOX_SETUP_FAILED, message, PRIVILEGE_HELP).as_json()}
            print(json.dumps(answer), flush=True)
    finally:
        if boot:
            boot.power_off(gently=False)
        _delete_disk()
