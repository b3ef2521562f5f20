"""What each kind of server imports ahead of its forks, and which changes to the host outdate that."""

from __future__ import annotations

import gc
import importlib
import importlib.machinery
import importlib.util
import os
import site
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType

from fitout_runner.controller.forks import run_command
from fitout_runner.controller.forks.stamps import Stamps, with_entries

# Python or a C library remembers what these held.
REMEMBERED_FILES = (
    *("/etc/localtime", "/etc/nsswitch.conf", "/etc/os-release", "/etc/lsb-release", "/etc/ld.so.preload"),
    *("/etc/ssl/openssl.cnf", "/etc/pki/tls/openssl.cnf", "/etc/crypto-policies/back-ends/opensslcnf.config"),
    *("/usr/lib/locale", "/usr/lib/locale/locale-archive"),
)
# Ansible's wrapper and `module_utils.basic` import these, whatever the module.
STANDARD_IMPORTS = (
    *("base64", "ctypes", "dataclasses", "datetime", "enum", "fcntl", "grp", "inspect", "json", "locale"),
    *("logging", "pathlib", "pkgutil", "platform", "pwd", "runpy", "selectors", "shlex", "shutil"),
    *("subprocess", "syslog", "tempfile", "traceback", "typing", "zipfile", "argparse", "decimal"),
    *("encodings.cp437", "encodings.idna"),
)
# Every module needs these, and imports them only as it runs. 2.18 has only the first three.
NEEDED_BY_EVERY_MODULE = (
    *("runpy", "pkgutil", "ansible.module_utils.basic"),
    "ansible.module_utils._internal._ansiballz._loader",
    "ansible.module_utils._internal._json._profiles._module_legacy_c2m",
    "ansible.module_utils._internal._json._profiles._module_legacy_m2c",
)


class Preloaded:
    """A server for packed modules. Each brings its own copy of Ansible, so this imports none of it."""

    def __init__(self, ansible: str) -> None:
        self._ansible = ansible
        self._host_name = os.uname().nodename
        self._stamps = Stamps()
        # A package that is installed, removed or upgraded changes one of these folders.
        folders = {*sys.path, *site.getsitepackages()}
        self._stamps.add([sys.executable, *REMEMBERED_FILES])
        self._stamps.add(path for folder in folders for path in with_entries(folder, ".pth"))
        self._start()
        self._settle()

    def _start(self) -> None:
        for name in STANDARD_IMPORTS:
            with suppress(ImportError):
                importlib.import_module(name)

    def prepare(self, module: str) -> None:
        """This is called in the server, before it forks for the module."""

    def enter(self, module: str) -> None:
        """This is called in the fork, before the module starts."""

    def is_outdated(self) -> bool:
        return os.uname().nodename != self._host_name or self._stamps.have_changed()

    def _settle(self) -> None:
        self._stamps.add(self._loaded_files())
        # A collection in a fork would copy every page that it looked at.
        gc.freeze()

    def _loaded_files(self) -> Iterator[str]:
        """The standard library is left out, since it is upgraded together with the interpreter."""
        standard = os.__file__.rpartition("/")[0]
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if not file or file.startswith(self._ansible) or name.startswith("fitout_runner"):
                continue
            if name == "sitecustomize" or "-packages/" in file or not file.startswith(standard):
                yield file
        with open("/proc/self/maps", "rb") as maps:  # noqa: PTH123
            yield from {os.fsdecode(line[line.index(b"/") : -1]) for line in maps if b".so" in line}


class BuiltinModules(Preloaded):
    """A server for Ansible's own modules, which it imports from the runtime's files."""

    def _start(self) -> None:
        self._code: dict[str, CodeType | None] = {}
        # The runtime's other packages must stay out of sight, so its folder is not put on the path.
        spec = importlib.util.spec_from_file_location("ansible", f"{self._ansible}/__init__.py")
        assert spec and spec.loader
        sys.modules["ansible"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["ansible"])
        for name in NEEDED_BY_EVERY_MODULE:
            with suppress(ModuleNotFoundError):
                importlib.import_module(name)

    def prepare(self, module: str) -> None:
        """Imports all that a module imports. The module itself must not be found imported when it is run."""
        if module not in self._code:
            loader = importlib.import_module(module).__loader__
            del sys.modules[module]
            self._code[module] = loader.get_code(module)  # type: ignore[union-attr]
            self._settle()

    def enter(self, module: str) -> None:
        run_command.start_without_copying()
        if module.endswith(".service_facts"):
            run_command.wrap(run_command.UnitStates())
        loader = importlib.machinery.SourceFileLoader
        stock = loader.get_code
        loader.get_code = lambda own, name: self._code.get(name) or stock(own, name)  # type: ignore[assignment,method-assign]
