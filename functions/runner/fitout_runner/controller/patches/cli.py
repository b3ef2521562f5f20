"""Runs one of Ansible's commands, and installs each of the other patches at the moment that it needs."""

import gc
from pathlib import Path
from typing import Any

from ansible.plugins import loader

from fitout_runner.controller import fork_servers, reboots, recorder
from fitout_runner.controller.patches import (
    actions,
    connections,
    declared,
    inventory,
    reads,
    scheduling,
    settings,
    temporary_files,
    vaults,
)
from fitout_runner.controller.request import Request
from fitout_runner.rules import template_trust

# This has a folder of fitout's own plugins for each kind.
PLUGINS = Path(__file__).parents[1] / "plugins"


def run(request: Request, stock_cli: Any, arguments: list[str]) -> None:
    class Cli(stock_cli):  # type: ignore[misc]
        @declared.PREPARE_RUN.override
        def _play_prereqs(self) -> Any:
            data_loader, hosts, variables = super()._play_prereqs()
            variables.extra_vars.update(template_trust.as_templates(request.templates))
            variables.extra_vars.update(template_trust.as_data(request.data))
            inventory.add_peer_facts(request, variables)
            _before_the_playbook(request, data_loader, hosts)
            return data_loader, hosts, variables

    # Ansible reads the inventory, which may hold vaults, in `_play_prereqs`.
    inventory.install(request)
    if request.reports_reads:
        # This goes first, so that a vault is named before its content is reported.
        reads.Tasks(request)
    vaults.install(request)
    Cli.cli_executor(arguments)


def _before_the_playbook(request: Request, data_loader: Any, hosts: Any) -> None:
    """By now Ansible has parsed its arguments and can load plugins, and no worker has been forked."""
    settings.replace_missing_stdout_callback()
    loader.action_loader.add_directory(str(PLUGINS / "action"))
    loader.become_loader.add_directory(str(PLUGINS / "become"))
    loader.callback_loader.add_directory(str(PLUGINS / "callback"))
    loader.connection_loader.add_directory(str(PLUGINS / "connection"))
    recorder.configure(request, hosts)
    if request.reports_reads:
        reads.install(request, hosts)
    if request.accelerate:
        fork_servers.install(request)
    temporary_files.install(request)
    scheduling.install(request, data_loader)
    connections.install(request)
    actions.install(request)
    reboots.listen_for_stop()
    # Each task runs in a fork, where a collection would copy every page that it looked at. Frozen objects
    # are never looked at.
    gc.freeze()
    gc.enable()
