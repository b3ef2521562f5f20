"""Shortens small things that Ansible does many times for each task."""

from collections.abc import Collection
from typing import Any

from ansible.plugins.loader import filter_loader, test_loader
from jinja2.defaults import DEFAULT_FILTERS, DEFAULT_TESTS

from fitout_runner.controller.patches import declared


def install() -> None:
    # Text is immutable, and so are its tags.
    tagged_text = declared.TAGGED_TEXT.get()
    tagged_text.__copy__ = tagged_text.__deepcopy__ = _itself
    declared.FIND_PLUGIN.wrap(_BuiltinPlugins().find)
    for loader, of_jinja in ((filter_loader, DEFAULT_FILTERS), (test_loader, DEFAULT_TESTS)):
        declared.GET_FUNCTION.wrap(_BuiltinFunctions(loader, of_jinja).get, on=loader)


def _itself(text: str, _memo: object = None) -> str:
    return text


class _BuiltinPlugins:
    """Where a name in `ansible.builtin` leads depends only on the runtime, which never changes."""

    def __init__(self) -> None:
        self._found: dict[tuple[object, ...], Any] = {}

    def find(
        self,
        stock: Any,
        loader: Any,
        name: str,
        mod_type: str = "",
        ignore_deprecated: bool = False,
        check_aliases: bool = False,
        collection_list: list[str] | None = None,
    ) -> Any:
        options = mod_type, ignore_deprecated, check_aliases
        if not (isinstance(name, str) and name.startswith("ansible.builtin.")):
            return stock(loader, name, *options, collection_list)
        key = loader, name, options
        if key not in self._found:
            found = stock(loader, name, *options, collection_list)
            # Ansible reports each of these whenever it comes across them.
            if found.deprecated or found.raw_error_list or len(found.redirect_list) > 1:
                return found
            self._found[key] = found
        known = self._found[key]
        fresh = object.__new__(type(known))
        # The name is marked with the place where it was written.
        own = {"original_name": name, "redirect_list": [name], "load_attempts": [name]}
        fresh.__dict__ = vars(known) | own | {"_resolved_fqcn": None}
        return fresh


class _BuiltinFunctions:
    """To find one of Jinja's own filters or tests, or one by its full name, Ansible reads all of its own."""

    def __init__(self, loader: Any, of_jinja: Collection[str]) -> None:
        self._loader = loader
        self._of_jinja = of_jinja
        self._found: dict[tuple[str, int], Any] = {}

    def get(self, stock: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            return stock(name, *args, **kwargs)
        # A role that is included may bring one of the same name.
        key = name, len(self._loader._extra_dirs)
        if key in self._found:
            return self._found[key]
        found = stock(name)
        if found is None:
            if name in self._of_jinja:
                self._found[key] = None
        elif name.startswith("ansible.builtin.") and found.ansible_name == name:
            self._found[key] = found
        return found
