"""`RUNNER --check-patches` verifies every declared entry against this Python's Ansible."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from fitout_runner.controller.patches import declared
from fitout_runner.controller.patches.targets import MisfitError
from fitout_runner.host.processes import module_command

# Ansible refuses to be imported without a UTF-8 locale, and not every macOS has C.UTF-8.
LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"


def check() -> int:
    """Prints one line on standard error for each entry that does not fit, and returns the exit code.

    Importing Ansible reads the user's settings, and makes folders and logs where they say. So it is
    imported by a child process, which has an empty configuration and a temporary home.
    """
    with tempfile.TemporaryDirectory() as home:
        config = Path(home, "ansible.cfg")
        config.touch()
        child = subprocess.run(
            module_command(__name__),
            env={"PATH": os.defpath, "HOME": home, "LC_ALL": LOCALE, "ANSIBLE_CONFIG": str(config)},
            input="",
            capture_output=True,
            encoding="utf-8",
        )
    problems = child.stdout.splitlines()
    if child.returncode:
        last_words = child.stderr.strip().rpartition("\n")[2] or f"exit code {child.returncode}"
        problems.append(f"fitout's patches could not all be checked: {last_words}")
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


def main() -> None:
    """This is the child process. It exits with an error only if it cannot finish."""
    for entry in declared.entries():
        try:
            entry.verify()
            entry.verify_users()
        except MisfitError as error:
            print(error)
