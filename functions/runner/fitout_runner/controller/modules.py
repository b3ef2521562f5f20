"""What has to happen around certain modules, such as those for packages on a first boot."""

import re
import sys
from functools import partial
from pathlib import Path
from typing import Any

import ansible
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.utils.display import Display

from fitout_runner.controller import idle_dnf, image_modules, installs, interpreters
from fitout_runner.controller.request import Request
from fitout_runner.host import dnf_races, login
from fitout_runner.host.packages import APT_GET, DNF_TOOLS, Packages, all_installed
from fitout_runner.protocol.failure import Failure, Json

# These modules import python3-apt, which a minimal image lacks.
NEED_APT_BINDINGS = ("apt", "apt_repository", "package_facts")
# These modules must wait for the package manager's locks, and need the host's own Python.
PACKAGE_MODULES = (*NEED_APT_BINDINGS, "dpkg_selections", "dnf", "dnf5", "yum", "community.general.zypper")
# Where ansible-core has this, as from 2.21, its dnf module works through it with a Python as old as RHEL 8's.
DNF_HELPER = Path(ansible.__file__).with_name("module_utils") / "_embed/dnf.py"
# This folder exists once python3-apt is installed.
APT_BINDINGS = Path("/usr/lib/python3/dist-packages/apt")


def builtin_name(name: str) -> str:
    return name.removeprefix("ansible.builtin.").removeprefix("ansible.legacy.")


def _packages(request: Request, task: Any) -> Packages:
    def note(text: str) -> None:
        Display().display(f"fitout: {text}")

    def environment() -> dict[str, str]:
        layers = task.environment if isinstance(task.environment, list) else [task.environment]
        own = {str(name): str(each[name]) for each in layers if isinstance(each, dict) for name in each}
        return login.current(request.offline, through_sudo=True).env | own

    return Packages(Path(request.scratch), request.host_wait_seconds, note, environment)


def run_raw(request: Request, task: Any, stock: Any, *args: Any, **kwargs: Any) -> Any:
    """Runs the `raw` action, which runs no module. `stock` is the action's own `run`."""
    try:
        if not task.check_mode:
            _packages(request, task).before_command(str(task.args.get("_raw_params")))
    except Failure as failure:
        return {"failed": True, "msg": failure.message}
    return stock(*args, **kwargs)


def execute(
    request: Request,
    task: Any,
    stock: Any,
    module_name: str | None = None,
    module_args: Json | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Runs a module for any action. `stock` is the action's own `_execute_module`."""
    module = builtin_name(module_name or task.action)
    arguments = task.args if module_args is None else module_args
    if module == "pip" and interpreters.too_old() and interpreters.default() == sys.executable:
        arguments = _with_the_hosts_python(arguments)
    # An image is checked on an overlay that is thrown away, so even a check may ready its package manager.
    checking_image = request.offline and request.check

    def run(module_args: Json) -> Any:
        return stock(module_name, module_args, *args, **kwargs)

    attempt = partial(run, arguments)
    if request.offline:
        attempt = partial(image_modules.execute, request, task, module, arguments, run)
    elif request.accelerate and module == "dnf":
        attempt = partial(idle_dnf.execute, Path(request.scratch), task, arguments, run)
    if _is_one_call_of_dnf(module, arguments):
        attempt = partial(dnf_races.retry, _packages(request, task), attempt, _failure_text)
    try:
        if checking_image or not task.check_mode:
            _prepare(_packages(request, task), module, arguments, task.check_mode)
        result = installs.accelerated(_packages(request, task), task, module, arguments, attempt)
    except Failure as failure:
        return {"failed": True, "msg": failure.message}
    if result.get("failed") and _needs_a_new_python(module) and (cause := interpreters.too_old()):
        result["msg"] = f"{cause}\n{result.get('msg', '')}"
    elif module == "apt" and not task.check_mode and _has_refreshed(arguments, result):
        _packages(request, task).index_refreshed()
    return result


def _needs_a_new_python(module: str) -> bool:
    return module in PACKAGE_MODULES and not (module in DNF_TOOLS and DNF_HELPER.exists())


def _with_the_hosts_python(arguments: Json) -> Json:
    """`pip` would make a virtual environment from the module's Python, and the runtime's does not last."""
    is_venv = re.search(r"pyvenv|-m\s*venv", str(arguments.get("virtualenv_command")))
    if arguments.get("virtualenv") and not arguments.get("virtualenv_python") and not is_venv:
        return arguments | {"virtualenv_python": "python3"}
    return arguments


def _is_one_call_of_dnf(module: str, arguments: Json) -> bool:
    """Only such a task is safe to try again. A shell command may do other things as well."""
    if module == "command" and not arguments.get("_uses_shell"):
        program = _command_text(arguments).partition(" ")[0]
        return Path(program).name in DNF_TOOLS
    return module in DNF_TOOLS


def _failure_text(result: Json) -> str:
    return f"{result.get('msg')}\n{result.get('stderr')}" if result.get("failed") else ""


def _command_text(arguments: Json) -> str:
    words = [arguments.get("_raw_params") or arguments.get("cmd") or "", *(arguments.get("argv") or [])]
    return " ".join(map(str, words)).strip()


def _prepare(packages: Packages, module: str, arguments: Json, checking: bool) -> None:
    # A command that is only checked, or that `creates` rules out, will not run and needs no mirror.
    if module == "command" and not (
        checking or (arguments.get("creates") and Path(arguments["creates"]).exists())
    ):
        packages.before_command(_command_text(arguments))
    if module not in PACKAGE_MODULES:
        return
    packages.wait_for_locks()
    # apt and apt_repository install the bindings themselves, except in a check. package_facts never does.
    needs_bindings = module == "package_facts" or (checking and module in NEED_APT_BINDINGS)
    if needs_bindings and Path(APT_GET).exists() and not APT_BINDINGS.exists():
        packages.refresh_index()
        packages.apt_get("install", "--no-install-recommends", "python3-apt")
    if module == "apt" and (checking or _needs_index(arguments)):
        packages.refresh_index()


def _update_cache(arguments: Json) -> bool | None:
    value = arguments.get("update_cache", arguments.get("update-cache"))
    return None if value is None else bool(boolean(value, strict=False))


def _refreshes_itself(arguments: Json) -> bool:
    # cache_valid_time goes by a folder's date, which says nothing of an image whose lists were cleared.
    return bool(_update_cache(arguments)) and not arguments.get("cache_valid_time")


def _has_refreshed(arguments: Json, result: Json) -> bool:
    return not result.get("failed") and (_refreshes_itself(arguments) or bool(result.get("cache_updated")))


def _needs_index(arguments: Json) -> bool:
    if (
        _update_cache(arguments) is False
        or _refreshes_itself(arguments)
        or arguments.get("state") == "absent"
    ):
        return False
    if not APT_BINDINGS.exists():
        # The module will install the bindings, and it refreshes the index to do so.
        return False
    if arguments.get("deb") or arguments.get("upgrade") not in (None, False, "no"):
        return True
    names = arguments.get("name") or arguments.get("package") or arguments.get("pkg") or []
    names = [str(name).strip() for name in (names.split(",") if isinstance(names, str) else names)]
    return bool(names) and not (arguments.get("state", "present") == "present" and all_installed(names))
