"""Runs `ansible-playbook` or `ansible` in this process, adapted to configure the machine it is on."""

import gc
import io
import json
import os
import sys
import warnings
from pathlib import Path

from fitout_runner.controller.patches.declared import FIRST_WITH_SHORTCUTS
from fitout_runner.controller.patches.targets import MisfitError
from fitout_runner.controller.request import Request
from fitout_runner.rules.ansible_version import ansible_series


def main() -> None:
    request = Request(**json.load(sys.stdin))
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), sys.stdin.fileno())
    os.set_inheritable(request.events, False)
    # Ansible does not flush, and the log must show where a run stands, or stood when it was killed.
    assert isinstance(sys.stdout, io.TextIOWrapper)
    sys.stdout.reconfigure(line_buffering=True)
    # Importing Ansible makes many objects and no garbage, so collection is off until that is done.
    gc.disable()
    # ansible-core's SSH agent, which is never used here, imports ciphers that cryptography has deprecated.
    warnings.filterwarnings("ignore", module=r"ansible\._internal\._ssh\.")
    try:
        _run_ansible(request)
    except MisfitError as error:
        # The runner looks in the output for an error in Ansible's own style.
        sys.exit(f"ERROR! {error}")


def _run_ansible(request: Request) -> None:
    if request.accelerate and ansible_series() >= FIRST_WITH_SHORTCUTS:
        from fitout_runner.controller.patches import definitions

        definitions.install()
    # Ansible copies some settings as its modules are imported, so they are changed before anything else.
    from fitout_runner.controller.patches import settings

    arguments = [*request.arguments, *settings.install(request)]
    if request.is_module_step:
        from ansible.cli.adhoc import AdHocCLI as StockCli
    else:
        from ansible.cli.playbook import PlaybookCLI as StockCli
    from fitout_runner.controller.patches import cli

    cli.run(request, StockCli, arguments)
