"""The one list of what fitout changes in Ansible, and of the private things that it reads there.

To add a patch, declare a `Patch` in the file for its subject, and apply it with `wrap`, `replace` or
`override` in a module of `patches`. To read something private, add a `Dependency` to `read_only.py`.
`RUNNER --check-patches` verifies every entry. Importing this package imports nothing of Ansible's.
"""

# Each entry is used as `declared.NAME`, whichever file has it.
# ruff: noqa: F403
from fitout_runner.controller.patches.declared import read_only, running, scheduling, shortcuts, starting
from fitout_runner.controller.patches.declared.running import *
from fitout_runner.controller.patches.declared.scheduling import *
from fitout_runner.controller.patches.declared.shortcuts import *
from fitout_runner.controller.patches.declared.starting import *
from fitout_runner.controller.patches.targets import Dependency

# The patches that only save the controller time are for this series and later ones.
FIRST_WITH_SHORTCUTS = (2, 21)


def entries() -> list[Dependency]:
    """Every entry, in the order for verifying them. Some settings must come before Ansible's imports."""
    values = [each for file in (starting, scheduling, shortcuts, running) for each in vars(file).values()]
    return [*(each for each in values if isinstance(each, Dependency)), *read_only.READ_ONLY]
