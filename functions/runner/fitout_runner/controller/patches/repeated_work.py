"""Shortens small things that Ansible does many times for each task."""

import copy
from dataclasses import fields
from operator import attrgetter
from typing import Any

from fitout_runner.controller.patches import declared


def install() -> None:
    # Text is immutable, and so are its tags.
    tagged_text = declared.TAGGED_TEXT.get()
    tagged_text.__copy__ = tagged_text.__deepcopy__ = _itself
    declared.COPY_KEYWORD.replace(_copy_keyword)
    declared.ORIGIN_STATE.replace(_state_getter(declared.ORIGIN.get()))
    _settle_keywords()
    declared.FIND_PLUGIN.wrap(_BuiltinPlugins().find)


def _itself(text: str, _memo: object = None) -> str:
    return text


def _copy_keyword(value: object) -> object:
    """Most of a task's keywords are not set, and hold a class that says so."""
    return value if type(value) is type else copy.copy(value)


def _settle_keywords() -> None:
    """A class that is defined later works its own out, and does not inherit these."""
    base = declared.KEYWORD_HOLDER.get()
    worked_out = vars(base)[declared.KEYWORDS.name]
    classes = [base]
    for each in classes:
        classes += each.__subclasses__()
    for each, keywords in [(each, each.fattributes) for each in classes]:
        declared.KEYWORDS.replace(keywords, on=each)
    base.__init_subclass__ = classmethod(lambda later: declared.KEYWORDS.replace(worked_out, on=later))


def _state_getter(dataclass: type) -> Any:
    values = attrgetter(*(field.name for field in fields(dataclass)))
    return lambda instance: list(values(instance))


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
