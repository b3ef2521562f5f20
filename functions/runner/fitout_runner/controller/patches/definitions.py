"""Reads the two large YAML files that Ansible starts with, and each collection's, in a third of the time.

PyYAML builds a tree of nodes, asks Python about each, and then builds the values. These files use little of
YAML, so their values are built from the parser's events. Any other file is left to PyYAML.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import yaml

from fitout_runner.controller.patches import declared

# Stands for YAML's key that takes in the entries of another mapping.
_MERGE = object()


class _UnusualError(Exception):
    """The document has a tag, a key that is no scalar, or something else that is not built here."""


def install() -> None:
    """This comes before Ansible's settings are imported, since they are defined in one of those files."""
    declared.READ_DEFINITIONS.wrap(_read_definitions)
    declared.READ_ROUTING.wrap(_read_routing)


def _read_definitions(stock: Any, file: Any) -> Any:
    try:
        return _build(file.read(), _typed)
    except (_UnusualError, yaml.YAMLError):
        file.seek(0)
        return stock(file)


def _read_routing(stock: Any, yaml_string_data: bytes, content_id: object) -> Any:
    try:
        return _build(yaml_string_data, str)
    except (_UnusualError, yaml.YAMLError):
        return stock(yaml_string_data, content_id)


@cache
def _typed(text: str) -> object:
    if text == "<<":
        return _MERGE
    loader = yaml.CSafeLoader("")
    tag = loader.resolve(yaml.ScalarNode, text, (True, False))
    return loader.construct_object(yaml.ScalarNode(tag, text))


def _build(content: bytes, unquoted: Callable[[str], object]) -> dict[Any, Any]:
    # These are of the collection that is open. A mapping's keys and values take turns.
    items: list[Any] = []
    outer: list[tuple[list[Any], str | None]] = []
    anchors: dict[str | None, object] = {}
    event: Any
    for event in iter(yaml.CBaseLoader(content).get_event, None):
        kind = type(event)
        if kind is yaml.ScalarEvent and not (event.tag or event.anchor):
            items.append(event.value if event.style else unquoted(event.value))
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            finished = _mapping(items) if kind is yaml.MappingEndEvent else items
            items, anchor = outer.pop()
            items.append(finished)
            anchors[anchor] = finished
        elif isinstance(event, yaml.CollectionStartEvent) and not event.tag:
            outer.append((items, event.anchor))
            items = []
        elif kind is yaml.AliasEvent and event.anchor in anchors:
            items.append(anchors[event.anchor])
        elif isinstance(event, yaml.NodeEvent):
            raise _UnusualError
    if len(items) != 1 or not isinstance(items[0], dict):
        raise _UnusualError
    return items[0]


def _mapping(items: list[Any]) -> dict[Any, Any]:
    try:
        mapping = dict(zip(items[::2], items[1::2], strict=True))
        return {**mapping.pop(_MERGE), **mapping} if _MERGE in mapping else mapping
    except TypeError:
        raise _UnusualError from None
