"""A server for `apt` and `package_facts`, which keeps apt's cache open until a file behind it changes.

The modules are Ansible's own, unchanged. A fork gets the open cache where it would have opened one.
"""

from __future__ import annotations

import importlib
import locale
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from fitout_runner.controller.forks import run_command
from fitout_runner.controller.forks.preloading import BuiltinModules
from fitout_runner.controller.forks.stamps import Stamps, with_entries

# apt reads these, or has dpkg read them, before its settings can name other places.
FIRST_READ = (
    *("/etc/apt", "/etc/apt/apt.conf.d", "/etc/dpkg", "/etc/dpkg/dpkg.cfg.d"),
    *("/usr/share/dpkg/cputable", "/usr/share/dpkg/tupletable"),
    # Which phased updates apply depends on this.
    "/etc/machine-id",
)
# These settings name the files and folders that say where packages come from, and which are preferred.
SOURCES = ("main", "parts", "sourcelist", "sourceparts", "preferences", "preferencesparts")
# Taking a lock or downloading changes these entries of the folder of lists, which the cache does not read.
NOT_LISTS = ("/lock", "/partial", "/auxfiles")
# With this, a file of settings reads another from any place.
INCLUDE = re.compile(rb"^[^/\n]*#include\b", re.MULTILINE)
APT_MARK = "/usr/bin/apt-mark"
# apt-mark takes anything else for a pattern, or for a package of some architecture or release.
PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9+.-]*")


class AptModules(BuiltinModules):
    """If apt cannot open its cache, this server ends, and the module meets the error in a new Python."""

    def _start(self) -> None:
        super()._start()
        self._sources = Stamps()
        self._state = Stamps()
        self._sources.add(_expanded(*FIRST_READ, os.environ.get("APT_CONFIG", "")))
        self._apt: Any = importlib.import_module("apt")
        self._apt_pkg = importlib.import_module("apt_pkg")
        find = self._apt_pkg.config.find_file
        if _has_includes(os.environ.get("APT_CONFIG", ""), find("Dir::Etc::main"), find("Dir::Etc::parts")):
            raise RuntimeError("apt's settings come from files that are not watched")
        self._sources.add(_expanded(*(find(f"Dir::Etc::{name}") for name in SOURCES)))
        self._status = Path(find("Dir::State::status"))
        self._marks = Path(find("Dir::State::extended_states"))
        dpkg = (self._status, self._status.with_name("updates"), self._status.with_name("arch"))
        lists = (path for path in with_entries(find("Dir::State::lists")) if not path.endswith(NOT_LISTS))
        self._state.add([*_expanded(*map(str, dpkg)), str(self._marks), find("Dir::State::cdroms"), *lists])
        _set_locale()
        self._cache = self._apt.Cache()
        # Forks would share their positions in the open lists, so each opens them again.
        self._cache.close()
        # Both names are private to python-apt. If either goes, this fails and no cache is kept.
        self._inner_cache = vars(self._cache)["_cache"]
        assert vars(self._cache)["_records"] is None
        # Opening the cache writes this, so it is opened again after `apt-get clean`.
        self._state.add([find("Dir::Cache::pkgcache")])

    def is_outdated(self) -> bool:
        return super().is_outdated() or self._sources.have_changed() or self._state.have_changed()

    def enter(self, module: str) -> None:
        super().enter(module)
        stock_cache = self._apt.Cache

        def first_cache(*args: Any, **kwargs: Any) -> Any:
            self._apt.Cache = stock_cache
            if args or kwargs or self.is_outdated():
                return stock_cache(*args, **kwargs)
            vars(self._cache)["_records"] = self._apt_pkg.PackageRecords(self._inner_cache)
            if module.endswith(".package_facts"):
                self._cache.keys = self._installed_names
            return self._cache

        self._apt.Cache = first_cache
        run_command.wrap(self._run_command)

    def _installed_names(self) -> list[str]:
        """`package_facts` lists the names only to pick the installed ones, and makes an object for each."""
        packages = self._inner_cache.packages
        return sorted(each.get_fullname(pretty=True) for each in packages if each.current_ver)

    def _run_command(self, stock: Any, command: Any, *args: Any, **options: Any) -> Any:
        words = command.split() if isinstance(command, str) else list(command)
        if words[:2] == [APT_MARK, "manual"] and self._are_manual(words[2:]):
            return 0, "", ""
        return stock(command, *args, **options)

    def _are_manual(self, names: list[str]) -> bool:
        """If so, apt-mark would open the whole cache and then do nothing. `apt` ignores what it prints."""
        # A package may have brought a source that apt-mark would fail on, or dpkg may have been interrupted.
        if self._sources.have_changed() or any(self._status.with_name("updates").glob("*")):
            return False
        if not (names and all(map(PLAIN_NAME.fullmatch, names))):
            return False
        status = self._status.read_bytes()
        marks = self._marks.read_bytes() if self._marks.exists() else b""
        native = (self._apt_pkg.config.find("APT::Architecture"), "all")
        return all(
            any(
                each.get("Status", "").endswith(" ok installed") and each.get("Architecture") in native
                for each in _entries(status, name)
            )
            and all(each.get("Auto-Installed") == "0" for each in _entries(marks, name))
            for name in names
        )


def _entries(text: bytes, package: str) -> Iterator[dict[str, str]]:
    """The paragraphs for a package in one of dpkg's or apt's files, with the first line of each field."""
    for rest in (b"\n" + text).split(b"\nPackage: %s\n" % package.encode())[1:]:
        lines = rest.partition(b"\n\n")[0].decode(errors="replace").split("\n")
        yield {name: value for name, _, value in (line.partition(": ") for line in lines)}


def _expanded(*paths: str) -> list[str]:
    # apt gives /dev/null for a setting that turns a file off.
    return [each for path in paths if path not in ("", os.devnull) for each in with_entries(path)]


def _has_includes(*settings: str) -> bool:
    return any(
        file.is_file() and INCLUDE.search(file.read_bytes()) for file in map(Path, _expanded(*settings))
    )


def _set_locale() -> None:
    """apt chooses its languages once in a process, so this does as the `apt` module does before that."""

    def run(command: list[str]) -> tuple[int, str, str]:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        return done.returncode, done.stdout, done.stderr

    module = SimpleNamespace(get_bin_path=shutil.which, run_command=run, debug=str)
    best = importlib.import_module("ansible.module_utils.common.locale").get_best_parsable_locale(module)
    locale.setlocale(locale.LC_ALL, best)
