"""Has the run's accelerated installs apply to a task that does nothing but use apt."""

import re
from collections.abc import Callable
from typing import Any

from fitout_runner.host.packages import Packages, calls_only_apt
from fitout_runner.protocol.failure import Json

# apt names the wrapper when dpkg fails, and a playbook may look for the usual sentence.
WRAPPER = re.compile(r"(?<=Sub-process )\S+/installs(?=/usr/bin/dpkg\b)")
MESSAGES = ("msg", "stdout", "stderr")


def accelerated(packages: Packages, task: Any, module: str, arguments: Json, run: Callable[[], Json]) -> Json:
    # An `async` task may begin after the run has ended.
    variables = packages.acceleration() if _uses_only_apt(module, arguments) and not task.async_val else {}
    if not variables:
        return run()
    own = task.environment
    task.environment = [variables, *(own if isinstance(own, list) else [own])]
    try:
        result = run()
    finally:
        task.environment = own
    for key in MESSAGES:
        if isinstance(text := result.get(key), str) and WRAPPER.search(text):
            result[key] = WRAPPER.sub("", text)
            if f"{key}_lines" in result:
                result[f"{key}_lines"] = result[key].splitlines()
    return result


def _uses_only_apt(module: str, arguments: Json) -> bool:
    if module == "command":
        words = [arguments.get("_raw_params") or arguments.get("cmd") or "", *(arguments.get("argv") or [])]
        return calls_only_apt(" ".join(map(str, words)))
    if module == "package_facts":
        # It installs nothing, but with other variables it could not share the cache that `apt` keeps open.
        return True
    # For a `deb` the module starts dpkg itself, which would hand the variables on to the package's scripts.
    return module == "apt" and not arguments.get("deb")
