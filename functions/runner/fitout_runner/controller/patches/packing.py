"""Has Ansible find the imports of its own module_utils once, and not for each module that it packs."""

from functools import partial
from typing import Any

from fitout_runner.controller.patches import declared
from fitout_runner.rules.ansible_version import ansible_series

# From this series on, the finder also parses the file, which is most of the work.
FIRST_WITH_PARSING_FINDER = (2, 21)


def install() -> None:
    # A fork applies this one where the runner cannot be imported, so it is verified here.
    declared.RUN_COMMAND.verify()
    if ansible_series() >= FIRST_WITH_PARSING_FINDER:
        declared.FIND_IMPORTS.wrap(partial(_find_imports, {}))


def _find_imports(
    known: dict[tuple[str, bytes, bool], dict[str, Any]],
    stock: Any,
    finder: Any,
    module_fqn: str,
    module_data: bytes,
    is_pkg_init: bool = False,
) -> None:
    # The source is part of the key, since a role may bring its own version of the file.
    key = module_fqn, module_data, is_pkg_init
    if key in known:
        vars(finder).update(known[key])
        return
    stock(finder, *key)
    if module_fqn.startswith("ansible.module_utils."):
        # Only a module's own tree is used, and these would take tens of megabytes.
        known[key] = {name: value for name, value in vars(finder).items() if name != "tree"}
