"""Compiles each template and condition once. Ansible would compile it each time that it is evaluated."""

import os
from collections.abc import Hashable
from types import CodeType
from typing import Any

from ansible.plugins.loader import filter_loader, test_loader
from jinja2.environment import TemplateExpression

from fitout_runner.controller.patches import declared

# The cache starts afresh at this size, which takes about 10 MB.
MOST_TEMPLATES = 4000


def install() -> None:
    compiled = _Compiled()
    declared.COMPILE_SOURCE.wrap(compiled.template)
    declared.COMPILE_EXPRESSION.wrap(compiled.expression)


class _Compiled:
    """Only the code is kept. Each use makes its own template of it, in its own environment."""

    def __init__(self) -> None:
        self._controller = os.getpid()
        self._context = declared.COMPILE_CONTEXT.get()
        self._code: dict[Hashable, CodeType] = {}

    def template(self, stock: Any, environment: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
        key = None if kwargs else self._key(environment, source, args)
        code = self._code.get(key) or stock(environment, source, *args, **kwargs)
        self._keep(key, code)
        # An expression is compiled through here, and its code cannot be got from the result.
        environment.latest_code = code
        return code

    def expression(self, stock: Any, environment: Any, source: str, undefined_to_none: bool = True) -> Any:
        key = self._key(environment, source, "expression")
        if code := self._code.get(key):
            template = environment.template_class.from_code(environment, code, environment.make_globals(None))
            return TemplateExpression(template, undefined_to_none)
        expression = stock(environment, source, undefined_to_none)
        self._keep(key, environment.latest_code)
        return expression

    def _key(self, environment: Any, source: object, kind: Hashable) -> Hashable:
        """All that the code depends on. In a worker, a project's plugin may have altered the environment."""
        if not isinstance(source, str) or os.getpid() != self._controller:
            return None
        context = self._context.current(optional=True)
        escapes = bool(context and context.escape_backslashes)
        # A role that is included may bring filters, and the code says how each is called.
        plugins = len(filter_loader._extra_dirs), len(test_loader._extra_dirs)
        # There is one lexer for each choice of delimiters and of the treatment of white space.
        return source, kind, escapes, plugins, environment.lexer

    def _keep(self, key: Hashable, code: CodeType) -> None:
        if len(self._code) >= MOST_TEMPLATES:
            self._code.clear()
        if key is not None:
            self._code[key] = code
