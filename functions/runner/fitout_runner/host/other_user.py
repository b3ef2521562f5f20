"""Learns what sudo gives a task, from a shell that sudo has started in the place of the task's Python.

So sudo itself decides, logs and opens its PAM session for every module, and the session stays open while
the module runs. No process of the user's is left afterwards, which would stop `usermod` and `userdel`.
"""

import os
import re
import resource
import select
import shlex
from contextlib import suppress
from pathlib import Path

from fitout_runner.host import commands
from fitout_runner.host.login import Login, User
from fitout_runner.host.processes import PIPE_SIZE

SHELL = "/bin/sh"
# The shell gives its process id, and then whether its user can run Python and read Ansible.
ANSWER = re.compile(rb"^fitout-shell (\d+) (\d+)\n", re.MULTILINE)
# A fork cannot take these on, so the shell must have them as this process does.
SAME_STATUS = ("NoNewPrivs", "Seccomp", "Seccomp_filters", "CapBnd", "CapInh", "CapAmb", "Cpus_allowed")
SAME_FILES = ("cgroup", "attr/current", "attr/exec", "loginuid", "sessionid", "oom_score_adj", "personality")
SAME_LINKS = ("root", *(f"ns/{kind}" for kind in ("cgroup", "ipc", "mnt", "net", "pid", "user", "uts")))
# Where /proc/PID/stat has the terminal and the niceness, counting from the end of the program's name.
SAME_STAT = (4, 16)


class WaitingShell:
    def __init__(self, command: str, python: str, library: Path) -> None:
        """`command` is Ansible's, for a module whose interpreter is `SHELL`."""
        self._python = python
        self._process = process = commands.start(["/bin/sh", "-c", command], own_session=True)
        assert process.stdin and process.stdout and process.stderr
        self._pipes = [each.fileno() for each in (process.stdin, process.stdout, process.stderr)]
        can_run = f"[ -x {shlex.quote(python)} ] && [ -r {shlex.quote(str(library))} ]"
        # `read` takes no more than its line, so Python gets all that follows.
        script = f"{can_run}; echo fitout-shell $$ $?; read -r _ && exec {shlex.quote(python)}; exit 0\n"
        with suppress(BrokenPipeError):
            os.write(self._pipes[0], os.fsencode(script))
        self._printed = dict.fromkeys(self._pipes[1:], b"")
        self._pid = self._await_answer()

    def _await_answer(self) -> int | None:
        stdout = self._pipes[1]
        watched = list(self._printed)
        while stdout in watched:
            for pipe in select.select(watched, [], [])[0]:
                self._printed[pipe] += (data := os.read(pipe, PIPE_SIZE))
                if not data:
                    watched.remove(pipe)
            if answer := ANSWER.search(self._printed[stdout]):
                self._printed[stdout] = ANSWER.sub(b"", self._printed[stdout])
                return None if int(answer[2]) else int(answer[1])
        return None

    def login(self) -> Login | None:
        """This is None if a fork of one of root's processes cannot be made the same as the shell."""
        if self._pid is None:
            return None
        try:
            return self._read_login(self._pid)
        except (OSError, KeyError):
            return None

    def _read_login(self, pid: int) -> Login | None:
        shell = Path(f"/proc/{pid}")
        status = _status(shell)
        uids, gids = ({int(each) for each in status[name].split()} for name in ("Uid", "Gid"))
        # sudo puts other pipes between when it records a session.
        streams = [(shell / f"fd/{number}").stat().st_ino for number in range(len(self._pipes))]
        if streams != [os.fstat(pipe).st_ino for pipe in self._pipes] or len(uids) + len(gids) != 2:
            return None
        if _fixed(shell) != _fixed(Path("/proc/self")):
            return None
        variables = os.fsdecode((shell / "environ").read_bytes()).split("\0")
        env = {name: value for name, _, value in (each.partition("=") for each in variables if each)}
        if env.get("_") == SHELL:
            # bash names here the program that it starts.
            env["_"] = self._python
        user = User(uids.pop(), gids.pop(), _limits(shell))
        groups = [int(each) for each in status["Groups"].split()]
        return Login(env, str(shell / "cwd"), int(status["Umask"], 8), groups, user)

    def run(self, program: bytes) -> tuple[int, bytes, bytes]:
        """Has the shell become the Python that Ansible would have started, and gives it the program."""
        return self._finish(b"\n" + program)

    def leave(self) -> tuple[int, bytes, bytes]:
        return self._finish(b"")

    def _finish(self, stdin: bytes) -> tuple[int, bytes, bytes]:
        code, stdout, stderr = commands.finish(self._process, stdin)
        earlier_stdout, earlier_stderr = self._printed.values()
        return code, earlier_stdout + stdout, earlier_stderr + stderr


def _status(process: Path) -> dict[str, str]:
    lines = (process / "status").read_text(errors="replace").splitlines()
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def _limits(process: Path) -> list[tuple[int, tuple[int, int]]]:
    """`prlimit` would need a capability that root lacks in a container."""
    rows = re.findall(r" (unlimited|\d+) +(unlimited|\d+) ", (process / "limits").read_text())
    values = [[resource.RLIM_INFINITY if each == "unlimited" else int(each) for each in row] for row in rows]
    return [(kind, (soft, hard)) for kind, (soft, hard) in enumerate(values)]


def _fixed(process: Path) -> list[object]:
    status = _status(process)
    stat = (process / "stat").read_bytes().rpartition(b")")[2].split()
    found: list[object] = [*map(status.get, SAME_STATUS), *(stat[place] for place in SAME_STAT)]
    for names, read in ((SAME_FILES, Path.read_bytes), (SAME_LINKS, Path.readlink)):
        for name in names:
            try:
                found.append(read(process / name))
            except OSError as error:
                # A kernel has only some of these.
                found.append(error.errno)
    return found
