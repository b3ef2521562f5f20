"""What a task starts with: all that a login over SSH would give it, and nothing of Ansible's own process."""

import os
import pwd
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fitout_runner.host import environment, in_image, pam

# A task gets only these of the step's variables. The host may have no way out but the agent's proxy.
FROM_THE_STEP = (
    *("HOME", "USER", "LOGNAME", "SHELL", "PATH", "LANG"),
    *("DEBIAN_FRONTEND", "AWS_REGION", "AWS_DEFAULT_REGION"),
    *environment.PROXIES,
    *map(str.upper, environment.PROXIES),
)


@dataclass(frozen=True)
class User:
    """What a process has been given on becoming another user."""

    uid: int
    gid: int
    # Each kind of resource, with its soft and hard limit.
    limits: list[tuple[int, tuple[int, int]]]


@dataclass(frozen=True)
class Login:
    env: dict[str, str]
    cwd: str
    umask: int
    groups: list[int]
    # This is None for root's own login.
    user: User | None = None

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Makes this process the login's, so that the processes that it starts meanwhile are too."""
        env, groups, umask = dict(os.environ), os.getgroups(), os.umask(self.umask)
        try:
            os.setgroups(self.groups)
            os.environ.clear()
            os.environ.update(self.env)
            with chdir(self.cwd):
                yield
        finally:
            os.environ.clear()
            os.environ.update(env)
            os.setgroups(groups)
            os.umask(umask)


def current(
    in_an_image: bool, extra: dict[str, str] | None = None, cwd: str | None = None, through_sudo: bool = False
) -> Login:
    """The login as it is now, since an earlier task may have changed the files that it comes from."""
    user = pwd.getpwuid(os.geteuid())
    start = {name: os.environ[name] for name in FROM_THE_STEP if name in os.environ}
    env = pam.environment(start | (extra or {}), user) | (environment.IN_AN_IMAGE if in_an_image else {})
    if through_sudo:
        # sudo's secure_path has the system's folders, whatever /etc/environment says.
        folders = [*env.get("PATH", "").split(":"), *environment.PATH]
        env["PATH"] = ":".join(dict.fromkeys(filter(None, folders)))
    if in_an_image:
        env["PATH"] = in_image.with_stand_ins(env.get("PATH", ""))
    cwd = cwd or (user.pw_dir if Path(user.pw_dir).is_dir() else "/")
    return Login(env | {"PWD": cwd}, cwd, _umask(), os.getgrouplist(user.pw_name, user.pw_gid))


def reconnect() -> None:
    """Over SSH the tasks share one connection, which keeps the umask that it was opened with."""
    _umask.cache_clear()
    _umask()


@cache
def _umask() -> int:
    return pam.umask()
