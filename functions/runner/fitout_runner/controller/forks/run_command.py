"""Spares a builtin module the waste in the commands that it runs. All of this is done only in a fork."""

from __future__ import annotations

import importlib
import re
import subprocess
from functools import partial
from typing import Any, Callable  # noqa: UP035 - In Python 3.8 only this one takes parameters.

# `service_facts` lists the unit files with the first command, and asks for each one's state with the second.
LIST_UNIT_FILES = re.compile(r"\S+/systemctl list-unit-files --no-pager --type service --all")
SHOW_STATE = re.compile(r"(\S+/systemctl) show (\S+) --property=ActiveState")
# This leaves out a template, for which `show` fails, and any name that a shell would change.
PLAIN_UNIT = re.compile(r"^\w[\w.:-]*\.service(?=\s)", re.MULTILINE | re.ASCII)
STATE = re.compile(r"ActiveState=\S+")


def wrap(wrapper: Callable[..., Any]) -> None:
    """Has each command of the module go to `wrapper(stock, command, ...)`. This applies RUN_COMMAND."""
    module = importlib.import_module("ansible.module_utils.basic").AnsibleModule
    stock = module.run_command

    def run_command(own: Any, args: Any, *more: Any, **options: Any) -> Any:
        return wrapper(partial(stock, own), args, *more, **options)

    module.run_command = run_command


def start_without_copying() -> None:
    """Ansible gives every command a function to run first, so Python forks where `vfork` would do."""
    stock = subprocess.Popen.__init__

    def start(*args: Any, **options: Any) -> None:
        if _sets_no_umask(options.get("preexec_fn")):
            del options["preexec_fn"]
        stock(*args, **options)

    subprocess.Popen.__init__ = start  # type: ignore[method-assign]


def _sets_no_umask(function: Any) -> bool:
    """Whether this is Ansible's `if umask: os.umask(umask)`, and has none to set."""
    if getattr(function, "__qualname__", None) != "AnsibleModule.run_command.<locals>.preexec":
        return False
    names = function.__code__.co_names, function.__code__.co_freevars
    return names == (("os", "umask"), ("umask",)) and not function.__closure__[0].cell_contents


class UnitStates:
    """Asks systemd for the states of all units at once, where `service_facts` would ask once for each."""

    def __init__(self) -> None:
        self._unasked: list[str] = []
        self._states: dict[str, str] = {}

    def __call__(self, stock: Any, command: Any, *args: Any, **options: Any) -> Any:
        if show := SHOW_STATE.fullmatch(str(command)):
            if self._unasked:
                self._ask(stock, show[1])
            if state := self._states.get(show[2]):
                return 0, f"{state}\n", ""
        outcome = stock(command, *args, **options)
        if LIST_UNIT_FILES.fullmatch(str(command)):
            self._unasked = PLAIN_UNIT.findall(outcome[1])
        return outcome

    def _ask(self, stock: Any, systemctl: str) -> None:
        units, self._unasked = self._unasked, []
        code, printed, _ = stock([systemctl, "show", *units, "--property=ActiveState"])
        states = printed.split()
        if code == 0 and len(states) == len(units) and all(map(STATE.fullmatch, states)):
            self._states = dict(zip(units, states))  # noqa: B905 - Python 3.8 has no `strict`.
