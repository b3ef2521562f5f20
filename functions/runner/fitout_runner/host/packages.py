"""Waits for the package manager's locks and refreshes its index, just before a step uses it.

It is done no earlier, so that a run that installs nothing needs no mirror.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fitout_runner.host.processes import module_command
from fitout_runner.protocol.codes import Code
from fitout_runner.protocol.failure import Failure
from fitout_runner.storage.state import fingerprint

# apt, dpkg and rpm lock these files while they work.
LOCK_FILES = (
    "/var/lib/dpkg/lock-frontend",
    "/var/lib/dpkg/lock",
    "/var/lib/apt/lists/lock",
    "/var/cache/apt/archives/lock",
    "/var/lib/rpm/.rpm.lock",
    "/usr/lib/sysimage/rpm/.rpm.lock",
)
# yum, zypper and dnf write their process id to these files while they work.
PID_FILES = (
    "/run/yum.pid",
    "/run/zypp.pid",
    "/var/lib/dnf/rpmdb_lock.pid",
    "/var/cache/dnf/metadata_lock.pid",
    "/var/cache/dnf/download_lock.pid",
)
# The locks are only tested and never taken, so waiting for them means polling.
LOCK_POLL_SECONDS = 0.25
# The programs that get a wrapper on a script's PATH.
TOOLS = ("apt-get", "apt", "dnf", "yum", "zypper")
DNF_TOOLS = ("dnf", "yum")
APT_GET = "/usr/bin/apt-get"
# Without this, `apt-get update` only warns of a mirror that it cannot reach, and exits with 0.
STRICT_OPTIONS = ("-o", "APT::Update::Error-Mode=any")
# After a failure the next install tries again. A source that stays down must not hold up every install.
REFRESH_TRIES = 3
# These need a fresh index. The other verbs only need the locks.
INSTALL_VERBS = ("install", "reinstall", "upgrade", "dist-upgrade", "full-upgrade", "build-dep")
_DNF_VERBS = ("groupinstall", "localinstall", "downgrade", "swap", "erase", "distro-sync")
_VERBS = "|".join(("update", "remove", "purge", *INSTALL_VERBS, *_DNF_VERBS))
# Finds a call of a package tool in shell text. A task's shell command can be judged only by its text.
_CALL = re.compile(rf"(?<![\w.-])(?:{'|'.join(TOOLS)})\s(?:[^\n;&|]*?\s)??({_VERBS})\b")
# A comment, or a command that only prints, calls no tool whatever it says.
_ONLY_TEXT = re.compile(
    r"(?:^|(?<=[;&|]))\s*(?:#[^\n]*|(?:echo|printf)\s[^\n;&|`(]*(?=$|[;&]))", re.MULTILINE
)
# A wrapper sets this variable. The tool's hooks may call the tool again, and must not wait for its lock.
INSIDE_TOOL = "FITOUT_INSIDE_PACKAGE_TOOL"
# apt reads the file that this variable names before the machine's own settings, which therefore win.
APT_CONFIG = "APT_CONFIG"
APT_TOOLS = ("apt-get", "apt")
# With one of these in its arguments, apt may be working on another root, and is not accelerated.
_ELSEWHERE = ("Chroot", "chroot", "RootDir", "rootdir", " -c", "--config-file", "--root", "--admindir")
# Matches a command that starts no program but apt.
_ONLY_APT = re.compile(r"(?:\w+=[\w.-]*\s+)*(?:/usr/bin/)?apt(?:-get)?\s[^$`|&(<]*")


@dataclass(frozen=True)
class Packages:
    scratch: Path
    lock_wait_seconds: float
    note: Callable[[str], None]
    # This gives apt-get its environment, with the proxy that the install itself will have.
    environment: Callable[[], dict[str, str]] = os.environ.copy

    @classmethod
    def from_arguments(cls) -> tuple["Packages", list[str]]:
        """Reads the arguments that `_program` wrote, and returns the `Packages` and the rest."""
        scratch, lock_wait_seconds, *words = sys.argv[1:]
        packages = cls(Path(scratch), float(lock_wait_seconds), _note_on_stderr)
        return packages, words

    @property
    def apt_settings(self) -> Path:
        """This file exists while the run accelerates installs."""
        return self.scratch / "apt.conf"

    def acceleration(self) -> dict[str, str]:
        """Returns the variables that accelerate apt. They must not reach a program that may start daemons."""
        if not self.apt_settings.exists() or APT_CONFIG in self.environment():
            return {}
        return {APT_CONFIG: str(self.apt_settings)}

    def wait_for_locks(self) -> None:
        deadline = time.monotonic() + self.lock_wait_seconds
        if held := _held_lock():
            self.note(f"waiting for another program to release {held}")
        while held:
            if time.monotonic() > deadline:
                message = (
                    f"cannot use the package manager: {held} was still held after "
                    f"{self.lock_wait_seconds:g} s; look for an unattended upgrade or user data that hangs"
                )
                # This may be a wrapper's process, whose failure the step can ignore. The runner reads this
                # file.
                (self.scratch / "package-lock").write_text(message)
                raise Failure(Code.PACKAGE_LOCK, "host", message)
            time.sleep(LOCK_POLL_SECONDS)
            held = _held_lock()

    def lock_failure(self) -> Failure | None:
        """Returns the failure of any wait for the locks that has timed out since the last call."""
        report = self.scratch / "package-lock"
        if not report.exists():
            return None
        failure = Failure(Code.PACKAGE_LOCK, "host", report.read_text())
        report.unlink()
        return failure

    def refresh_index(self) -> None:
        """Runs `apt-get update` once in a run, and again if apt's sources have changed.

        dnf and zypper refresh their indexes by themselves.
        """
        stamp = self.scratch / "apt-index"
        failures = self.scratch / "apt-index-failures"
        if not Path(APT_GET).exists() or (stamp.exists() and stamp.read_text() == _apt_settings()):
            return
        failed = failures.read_text().split() if failures.exists() else []
        if failed.count(_apt_settings()) >= REFRESH_TRIES:
            return
        self.note("refreshing the package index")
        if self.apt_get(*STRICT_OPTIONS, "update"):
            self.index_refreshed()
        else:
            failures.write_text(" ".join([*failed, _apt_settings()]))

    def forget_index(self) -> None:
        """Has the next install refresh the index, since a stale one may be why an attempt failed."""
        for name in ("apt-index", "apt-index-failures"):
            (self.scratch / name).unlink(missing_ok=True)

    def index_refreshed(self) -> None:
        if Path(APT_GET).exists():
            (self.scratch / "apt-index").write_text(_apt_settings())

    def apt_get(self, *arguments: str) -> bool:
        """Returns whether apt-get succeeded. A failure is only logged, as the step may not need the call."""
        done = subprocess.run(
            [APT_GET, "-qq", "-y", *arguments],
            capture_output=True,
            text=True,
            errors="replace",
            env=self.environment(),
        )
        if done.returncode:
            shown = " ".join(each for each in arguments if each not in STRICT_OPTIONS)
            self.note(f"apt-get {shown} failed: {done.stderr.strip()}")
        return done.returncode == 0

    def before_command(self, text: str) -> None:
        """Readies the package manager for the uses that shell text makes of it, if any."""
        if verbs := _CALL.findall(_ONLY_TEXT.sub("", text)):
            self.wait_for_locks()
            if next((verb for verb in verbs if verb in (*INSTALL_VERBS, "update")), None) in INSTALL_VERBS:
                self.refresh_index()

    def wrap_tools(self, path: str) -> str:
        """Returns a PATH with wrappers of the package tools, which call `before_command` and retry dnf."""
        folder = self.scratch / "bin"
        folder.mkdir(exist_ok=True)
        tools = {name: tool for name in TOOLS if (tool := shutil.which(name, path=path))}
        for name, tool in tools.items():
            first_line = self._if_accelerated(f"export {self._apt_variable()}") if name in APT_TOOLS else ""
            self._wrap(folder / name, tool, with_retries=name in DNF_TOOLS, first_line=first_line)
        # sudo has a PATH of its own, and scripts for Amazon Linux are full of `sudo yum`.
        if tools.keys() & DNF_TOOLS and (sudo := shutil.which("sudo", path=path)):
            others = f'case "${{1-}}" in {"|".join(DNF_TOOLS)}) ;; *) exec {shlex.quote(sudo)} "$@" ;; esac'
            self._wrap(folder / "sudo", sudo, with_retries=True, first_line=others)
        elif self.apt_settings.exists() and (sudo := shutil.which("sudo", path=path)):
            self._wrap_sudo_for_apt(folder / "sudo", shlex.quote(sudo))
        return f"{folder}:{path}"

    def _apt_variable(self) -> str:
        return shlex.quote(f"{APT_CONFIG}={self.apt_settings}")

    def _if_accelerated(self, command: str) -> str:
        """Returns shell text that runs `command` if the call of apt in "$@" may be accelerated."""
        elsewhere = "|".join(f"*{shlex.quote(each)}*" for each in _ELSEWHERE)
        allowed = f'[ -z "${{{APT_CONFIG}+set}}" ] && [ -w {shlex.quote(str(self.apt_settings))} ]'
        return f'case " $*" in {elsewhere}) ;; *) if {allowed}; then {command}; fi ;; esac'

    def _wrap_sudo_for_apt(self, wrapper: Path, sudo: str) -> None:
        """sudo has a PATH of its own, and drops the variables that it does not know."""
        tools = "|".join(APT_TOOLS)
        with_variable = f'env {self._apt_variable()} "$@"'
        plain = self._if_accelerated(f"exec {sudo} {with_variable}")
        with_option = self._if_accelerated(f'option=$1; shift; exec {sudo} "$option" {with_variable}')
        wrapper.write_text(
            '#!/bin/sh\ncase "${1-}" in\n'
            f"{tools}) {plain} ;;\n"
            f'-E|DEBIAN_FRONTEND=*) case "${{2-}}" in {tools}) {with_option} ;; esac ;;\n'
            f'esac\nexec {sudo} "$@"\n'
        )
        wrapper.chmod(0o755)

    def _wrap(self, wrapper: Path, tool: str, with_retries: bool, first_line: str = "") -> None:
        command = [*self._program("fitout_runner.host.dnf_races"), tool] if with_retries else [tool]
        wrapper.write_text(
            f"#!/bin/sh\n{first_line}\n"
            f'if [ -z "${{{INSIDE_TOOL}-}}" ] && [ -w {shlex.quote(str(self.scratch))} ]; then\n'
            f'  {shlex.join(self.prepare_command(wrapper.name))} "$@" </dev/null || exit\n'
            f'  {INSIDE_TOOL}=1 exec {shlex.join(command)} "$@"\n'
            "fi\n"
            f'{INSIDE_TOOL}=1 exec {shlex.quote(tool)} "$@"\n'
        )
        wrapper.chmod(0o755)

    def prepare_command(self, *words: str) -> list[str]:
        """Returns a command that calls `before_command`. A timeout can kill it, as it is a process."""
        return [*self._program(__name__), *words]

    def _program(self, module: str) -> list[str]:
        return [*module_command(module), str(self.scratch), str(self.lock_wait_seconds)]


def calls_only_apt(text: str) -> bool:
    """Whether shell text does nothing but use apt on this machine, so that it may be accelerated."""
    commands = [each.strip() for each in re.split(r"&&|[;\n]", text.replace("\\\n", " ")) if each.strip()]
    is_here = not any(each in text for each in _ELSEWHERE)
    return bool(commands) and is_here and all(map(_ONLY_APT.fullmatch, commands))


def all_installed(names: Sequence[str]) -> bool:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}\n", "--", *names]
    done = subprocess.run(query, capture_output=True, text=True)
    return done.returncode == 0 and set(done.stdout.split()) == {"installed"}


def _note_on_stderr(text: str) -> None:
    print(f"fitout: {text}", file=sys.stderr)


def _apt_settings() -> str:
    return fingerprint(Path("/etc/apt"), ignore="apt.conf.d")


def _held_lock() -> str | None:
    for name in LOCK_FILES:
        try:
            with Path(name).open("rb") as file:
                try:
                    os.lockf(file.fileno(), os.F_TEST, 0)
                except OSError:
                    return name
        except OSError:
            continue
    for name in PID_FILES:
        try:
            if Path(f"/proc/{int(Path(name).read_text())}").exists():
                return name
        except (OSError, ValueError):
            continue
    return None


def main() -> None:
    packages, words = Packages.from_arguments()
    try:
        packages.before_command(" ".join(words))
    except Failure as failure:
        sys.exit(f"fitout: {failure.message}")
