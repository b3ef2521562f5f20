"""Spares a `dnf` task that has nothing to do the loading of every repository, which is most of its time.

The module still runs and gives the answer, but with the repositories disabled. Keeping them loaded instead
would take the memory that the next real install needs.
"""

import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fitout_runner.protocol.failure import Json
from fitout_runner.storage.state import fingerprint

# Any other argument may change which repositories are loaded, or what is wanted of them.
PLAIN_ARGUMENTS = {"name", "pkg", "state"}
# This leaves out patterns, groups, files and comparisons of versions.
PLAIN_NAME = re.compile(r"\w[\w+.-]*(?<!\.rpm)", re.ASCII)
PRESENT, ABSENT = (None, "present", "installed"), ("absent", "removed")
# dnf looks in these for its settings, variables and repositories.
SETTINGS = ("/etc/dnf", "/etc/yum", "/etc/yum.repos.d", "/etc/distro.repos.d")
CACHE = Path("/var/cache/dnf")


def execute(scratch: Path, task: Any, arguments: Json, run: Callable[[Json], Json]) -> Json:
    if task.async_val or not arguments.keys() <= PLAIN_ARGUMENTS:
        return run(arguments)
    # A repository that cannot be loaded fails any task, so dnf must have loaded these very ones in this run.
    loaded = scratch / "dnf-loaded"
    settings = _settings(task)
    if loaded.exists() and loaded.read_text() == settings + _cached() and _has_nothing_to_do(arguments):
        result = run(arguments | {"disablerepo": ["*"]})
        if not result.get("failed"):
            if "invocation" in result:
                result["invocation"]["module_args"]["disablerepo"] = []
            return result
    loaded.unlink(missing_ok=True)
    result = run(arguments)
    if not result.get("failed"):
        loaded.write_text(settings + _cached())
    return result


def _settings(task: Any) -> str:
    # The environment may hold a secret, so it is not written down. Each controller has its own hashes.
    environment = hash(repr((task.environment, task.become and task.become_user)))
    return " ".join([str(environment), *map(fingerprint, filter(Path.is_dir, map(Path, SETTINGS)))])


def _cached() -> str:
    return ascii(sorted(CACHE.glob("*/repodata/repomd.xml")))


def _has_nothing_to_do(arguments: Json) -> bool:
    given = arguments.get("name") or arguments.get("pkg")
    listed = given if isinstance(given, list) else str(given or "").split(",")
    names = {str(name).strip() for name in listed}
    if not (names and all(map(PLAIN_NAME.fullmatch, names)) and shutil.which("rpm")):
        return False

    def query(*options: str) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run(["rpm", "--query", *options, *names], capture_output=True)

    if arguments.get("state") in PRESENT:
        # Where a package only provides a name, dnf would rather install an available one that has it.
        return set(query("--queryformat=%{NAME}\n").stdout.split()) == {name.encode() for name in names}
    # rpm's exit code is the number of names that it has not found.
    return arguments.get("state") in ABSENT and all(
        query(*options).returncode == len(names) for options in ((), ("--whatprovides",))
    )
