"""Verifies that a name inside Ansible is what fitout expects, and only then replaces it.

Python lets any attribute be assigned and any method be overridden. After a rename upstream, either would
succeed and do nothing. Everything here raises `MisfitError` instead.
"""

import dis
import importlib
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, wraps
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar

from fitout_runner.rules.ansible_version import Series, ansible_series, ansible_version

Method = TypeVar("Method", bound=Callable[..., Any])
# The bytecode instructions by which Python reads a variable or an attribute by its name.
_READING_INSTRUCTIONS = ("LOAD_ATTR", "LOAD_SUPER_ATTR", "LOAD_GLOBAL", "LOAD_NAME")
# Some patches are applied to an object of each task's. Their targets are verified only the first time.
_VERIFIED: set[str] = set()


class MisfitError(Exception):
    """A target is not what its entry expects. The message is one line, which names it and the version."""


@dataclass(frozen=True, kw_only=True)
class Attribute:
    """Expects the target to exist. On a class, it may be one that the class sets on its instances."""

    # These modules must still read the target by its name. If one stopped, it would bypass a patch.
    used_in: tuple[str, ...] = ()
    # Those modules copy the value while they are being imported, so a later change would do nothing.
    copied_on_import: bool = False


@dataclass(frozen=True)
class Function(Attribute):
    """Expects a function or a class that takes these parameters. A default is written as `name=...`."""

    signature: str


@dataclass(frozen=True)
class Subclass(Attribute):
    """Expects a class that derives from the class with this full name."""

    base: str


@dataclass(frozen=True)
class Text(Attribute):
    """Expects a string that has this part exactly once."""

    part: str


@dataclass(frozen=True)
class Dependency:
    """Something private in Ansible that fitout reads or calls, and leaves as it is."""

    # The module, a colon, and the dotted name inside that module.
    target: str
    why: str
    # Where ansible-core's series differ, this maps a series to what holds from that series on. Nothing is
    # expected of a series before the first key, nor where the value is None.
    expects: Attribute | dict[Series, Attribute | None]

    @cached_property
    def name(self) -> str:
        return self.target.replace(":", ".").rpartition(".")[2]

    def _expectation(self) -> Attribute | None:
        if isinstance(self.expects, Attribute):
            return self.expects
        reached = [series for series in self.expects if series <= ansible_series()]
        return self.expects[max(reached)] if reached else None

    def verify(self) -> None:
        """Checks the target itself. This is quick enough to be done whenever a patch is applied."""
        expected = None if self.target in _VERIFIED else self._expectation()
        if expected is None:
            return
        owner = self._owner
        if not _has(owner, self.name):
            raise self._misfit("it does not exist")
        if isinstance(expected, Function):
            found = _signature(getattr(owner, self.name, None))
            if found != expected.signature:
                raise self._misfit(f"its signature is {found}, and {expected.signature} was expected")
        if isinstance(expected, Subclass) and expected.base not in _bases(getattr(owner, self.name, None)):
            raise self._misfit(f"it does not derive from {expected.base}")
        if isinstance(expected, Text) and getattr(owner, self.name).count(expected.part) != 1:
            raise self._misfit(f"it does not have {expected.part} exactly once")
        for module in expected.used_in:
            if expected.copied_on_import and module in sys.modules:
                raise self._misfit(f"{module} was imported first, and has copied the old value")
        _VERIFIED.add(self.target)

    def verify_users(self) -> None:
        """Checks that the target is still in use. This reads other files, so only the full check does it."""
        expected = self._expectation()
        for module in expected.used_in if expected else ():
            if not _is_read_by(module, self.name):
                raise self._misfit(f"{module} no longer uses it")

    def get(self) -> Any:
        self.verify()
        return getattr(self._owner, self.name)

    @cached_property
    def _owner(self) -> Any:
        """The module, class or object that has the target as an attribute."""
        module, _, path = self.target.partition(":")
        try:
            owner = importlib.import_module(module)
            for name in path.split(".")[:-1]:
                owner = getattr(owner, name)
        except (ImportError, AttributeError) as error:
            raise self._misfit(str(error)) from error
        return owner

    def _misfit(self, problem: str) -> MisfitError:
        kind = "patch of" if isinstance(self, Patch) else "use of"
        problem = " ".join(problem.split())
        return MisfitError(
            f"fitout's {kind} {self.target} does not fit ansible-core {ansible_version()}: {problem}"
        )


class Patch(Dependency):
    """Something in Ansible that fitout replaces, wraps or overrides."""

    def replace(self, value: object, on: object = None) -> None:
        """Puts `value` in the target's place. With `on`, only that instance of the class is changed."""
        self.verify()
        setattr(self._owner if on is None else on, self.name, value)

    def wrap(self, wrapper: Callable[..., Any], on: object = None) -> None:
        """Has each call of the target go to `wrapper(stock, ...)`, where `stock` is what was there before.

        A method that is wrapped on its class passes its `self` after `stock`. With `on`, `stock` is bound.
        """
        if on is not None:
            self.replace(partial(wrapper, getattr(on, self.name, None)), on)
            return
        stock = self.get()

        # This keeps the stock signature visible, so that a second patch can wrap the same target.
        @wraps(stock)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(stock, *args, **kwargs)

        self.replace(wrapped)

    def override(self, method: Method) -> Method:
        """Decorates the method that overrides the target in a subclass."""
        self.verify()
        if method.__name__ != self.name:
            raise self._misfit(f"{method.__name__} does not override it")
        return method


def _has(owner: object, name: str) -> bool:
    # Python lists in `__static_attributes__` the names that a class's own methods assign on `self`.
    classes = owner.__mro__ if isinstance(owner, type) else ()
    return hasattr(owner, name) or any(name in getattr(each, "__static_attributes__", ()) for each in classes)


def _bases(target: object) -> list[str]:
    return [f"{each.__module__}.{each.__name__}" for each in getattr(target, "__mro__", ())]


def _signature(function: Any) -> str:
    """Leaves out annotations and the values of defaults, which change without affecting a caller."""
    if not callable(function):
        return "not that of a function"
    parameters = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(parameters)).replace("=Ellipsis", "=...")


def _is_read_by(module: str, name: str) -> bool:
    """Whether a module reads a variable or an attribute of this name. The module is not imported."""
    package, *inner = module.split(".")
    path = Path(importlib.import_module(package).__path__[0], *inner)
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    code = SourceFileLoader(module, str(file)).get_code(module) if file.is_file() else None
    return code is not None and _reads(code, name)


def _reads(code: CodeType, name: str) -> bool:
    # Defining or importing a name also puts it in `co_names`, so the instructions have the last word.
    instructions = dis.get_instructions(code) if name in code.co_names else ()
    if any(each.opname in _READING_INSTRUCTIONS and each.argval == name for each in instructions):
        return True
    return any(_reads(inner, name) for inner in code.co_consts if isinstance(inner, CodeType))
