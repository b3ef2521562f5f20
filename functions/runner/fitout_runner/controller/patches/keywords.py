"""Reads and writes keywords sooner. Each task has some fifty, which are copied and evaluated many times."""

import copy
import sys
from typing import Any

from ansible.module_utils.common.sentinel import Sentinel

from fitout_runner.controller.patches import declared


class _Fields(dict[str, str]):
    """For each keyword, the attribute that holds its value, or `Sentinel` if it is not set."""

    def __missing__(self, keyword: str) -> str:
        return self.setdefault(keyword, sys.intern(f"_{keyword}"))


_FIELDS = _Fields()


def install() -> None:
    stock_read, stock_write = declared.READ_KEYWORD.get(), declared.WRITE_KEYWORD.get()

    # `wrap` is not used for these two, as its extra call would cost what they save.
    def read(keyword: Any, holder: Any, kind: Any = None) -> Any:
        field = _FIELDS[keyword.name]
        value = getattr(holder, field, Sentinel)
        is_settled = getattr(holder, "_squashed", False) or getattr(holder, "_finalized", False)
        if not is_settled and (keyword.extend or (value is Sentinel and _is_set_above(holder, field))):
            return stock_read(keyword, holder, kind)
        if value is not Sentinel:
            return value
        return keyword.default() if callable(keyword.default) else keyword.default

    def write(keyword: Any, holder: Any, value: Any) -> None:
        if keyword.alias is None:
            setattr(holder, _FIELDS[keyword.name], value)
        else:
            stock_write(keyword, holder, value)

    declared.READ_KEYWORD.replace(read)
    declared.WRITE_KEYWORD.replace(write)
    declared.COPY_KEYWORD.replace(_copy_keyword)
    _settle_lists_of_keywords()


def _is_set_above(holder: Any, field: str) -> bool:
    """Whether any block, include, role or play around it has the keyword. If so, Ansible says which wins."""
    role = play = None
    while holder is not None:
        own = vars(holder)
        if own.get(field, Sentinel) is not Sentinel:
            return True
        # Most blocks have the same role and play as the last.
        if (
            own.get("_role", role) is not role
            and getattr(role := own["_role"], field, Sentinel) is not Sentinel
        ):
            return True
        if (
            own.get("_play", play) is not play
            and getattr(play := own["_play"], field, Sentinel) is not Sentinel
        ):
            return True
        for dependent in own.get("_dep_chain") or ():
            if getattr(dependent, field, Sentinel) is not Sentinel:
                return True
        holder = own.get("_parent")
    return False


def _copy_keyword(value: object) -> object:
    return value if value is Sentinel or value is None else copy.copy(value)


def _settle_lists_of_keywords() -> None:
    """A class that is defined later works its own out, and does not inherit these."""
    base = declared.KEYWORD_HOLDER.get()
    worked_out = vars(base)[declared.KEYWORDS.name]
    classes = [base]
    for each in classes:
        classes += each.__subclasses__()
    for each, keywords in [(each, each.fattributes) for each in classes]:
        declared.KEYWORDS.replace(keywords, on=each)
    base.__init_subclass__ = classmethod(lambda later: declared.KEYWORDS.replace(worked_out, on=later))
