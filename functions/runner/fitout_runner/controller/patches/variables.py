"""Ansible gathers all variables for each task, and wraps them all for each template. Few have changed.

What it derives from a value is kept here, for as long as the value is the very same object.
"""

from collections.abc import Callable, Iterator, MutableMapping
from functools import partial
from operator import is_
from pathlib import Path
from typing import Any

from ansible.plugins.loader import connection_loader

from fitout_runner.controller.patches import declared
from fitout_runner.protocol.failure import Json

# A smaller dictionary is as quickly wrapped as a whole.
MANY_VARIABLES = 10


def install() -> None:
    tag = _RememberedTag(declared.TAG_OF_VARS.get())
    declared.TAG_OF_VARS.replace(tag)
    declared.GET_VARS.wrap(tag.get_vars)
    declared.NAMESPACE_FACTS.wrap(_LatestFacts(_is_whole, _copy_namespace))
    declared.TOP_LEVEL_FACTS.wrap(_LatestFacts(_lost_no_fact, dict))
    declared.WRAP_VARIABLES.wrap(partial(_flatten, declared.LAZY_VALUE.get(), declared.MAKE_LAZY.get()))
    declared.LOAD_FILE.wrap(_VariableFiles().load)


class _RememberedTag:
    """Marks a value as one of the deprecated `vars`, by making a shallow copy of it."""

    def __init__(self, stock: Any) -> None:
        self._stock = stock
        # An entry is the value, which keeps its id from being reused, its parts at the time, and its copy.
        self._earlier: dict[int, tuple[object, list[object] | None, object]] = {}
        self._latest = self._earlier.copy()

    def get_vars(self, stock: Any, *args: Any, **kwargs: Any) -> Any:
        """What the last task did not have is forgotten."""
        if self._latest:
            self._earlier, self._latest = self._latest, {}
        return stock(*args, **kwargs)

    def tag(self, value: object) -> object:
        key = id(value)
        entry = self._earlier.get(key)
        if entry is None or (entry[1] is not None and not _are_same(entry[1], _parts(value))):
            if value is None or isinstance(value, str | int | float):
                entry = value, None, self._stock.tag(value)
            elif isinstance(value, dict | list):
                entry = value, _parts(value), self._stock.tag(value)
            else:
                return self._stock.tag(value)
        self._latest[key] = entry
        return entry[2]


def _parts(container: Any) -> list[object]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _are_same(these: list[object], those: list[object]) -> bool:
    return len(these) == len(those) and all(map(is_, these, those))


class _LatestFacts:
    """Saves a deep copy of a host's facts. Ansible replaces a fact as a whole, and changes none in place."""

    def __init__(self, may_keep: Callable[[Json, Json], bool], fresh: Callable[[Json], Json]) -> None:
        self._may_keep = may_keep
        self._fresh = fresh
        self._latest: tuple[list[object], Json] = [], {}

    def __call__(self, stock: Any, facts: Json) -> Any:
        # The names of connection plugins decide which facts are removed.
        parts = [*_parts(facts), *connection_loader._extra_dirs]
        known, derived = self._latest
        if not _are_same(parts, known):
            derived = stock(facts)
            # A template may read the variables of a host without facts between any two tasks.
            if not (facts and self._may_keep(facts, derived)):
                return derived
            self._latest = parts, derived
        return self._fresh(derived)


def _is_whole(_facts: Json, _derived: Json) -> bool:
    return True


def _copy_namespace(derived: Json) -> Json:
    return {name: dict(facts) for name, facts in derived.items()}


def _lost_no_fact(facts: Json, derived: Json) -> bool:
    """Ansible warns each time that it removes a fact, apart from its own."""
    return all(name in derived or name.startswith("_ansible_") for name in facts)


def _flatten(wrap: Any, lazy_dict: Any, stock: Any, mapping: Any) -> Any:
    if type(mapping) is _WrappedOnDemand:
        return [mapping]
    if type(mapping) is dict and len(mapping) >= MANY_VARIABLES:
        return [_WrappedOnDemand(mapping.copy(), lazy_dict({}), wrap)]
    return stock(mapping)


class _WrappedOnDemand(MutableMapping[str, Any]):
    """A template's variables. Each moves into Ansible's own lazy dictionary when it is first read."""

    def __init__(self, values: Json, lazy: Any, wrap: Any) -> None:
        self._values = values
        self._lazy = lazy
        self._wrap = wrap

    def __getitem__(self, name: str) -> Any:
        if name not in self._lazy:
            self._lazy[name] = self._wrap(self._values[name])
        return self._lazy[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._values[name] = self._lazy[name] = value

    def __delitem__(self, name: str) -> None:
        del self._values[name]
        dict.pop(self._lazy, name, None)

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class _VariableFiles:
    """Ansible reads a play's `vars_files` again for each task. One is parsed again only if it has changed."""

    def __init__(self) -> None:
        self._parsed: dict[str, tuple[bytes, object]] = {}

    def load(self, stock: Any, loader: Any, file_name: str, *args: Any, **options: Any) -> Any:
        if args or options != {"unsafe": True, "cache": "vaulted", "trusted_as_template": True}:
            return stock(loader, file_name, *args, **options)
        path = loader.path_dwim(file_name)
        try:
            content = Path(path).read_bytes()
        except OSError:
            return stock(loader, file_name, **options)
        # Ansible has its own copy of a vault, and of a file that it has also read for another purpose.
        if path in loader._FILE_CACHE:
            return stock(loader, file_name, **options)
        if path not in self._parsed or self._parsed[path][0] != content:
            self._parsed[path] = content, stock(loader, file_name, **options)
        return self._parsed[path][1]
