"""Patches the controller's choice of tasks, and lists what happens as it hands each task to a worker."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fitout_runner.controller.owed_handlers import LEDGER
from fitout_runner.controller.patches import (
    declared,
    handover,
    isolation,
    keywords,
    late_fork,
    repeated_work,
    replay,
    templates,
    variables,
)
from fitout_runner.controller.plugin_preload import PluginPreload
from fitout_runner.controller.request import Request
from fitout_runner.protocol.failure import Json


def install(request: Request, data_loader: Any) -> None:
    if request.also_tagged:
        declared.EVALUATE_TAGS.wrap(partial(_evaluate_tags, request.also_tagged))
    replay.install(request, data_loader)
    LEDGER.open(request)
    declared.START_PLAY.wrap(LEDGER.start_play)
    declared.EXECUTE_META.wrap(LEDGER.execute_meta)
    # A replayed task reaches no stage after `replay`.
    stages: list[handover.Stage] = [_note_handlers, replay.stage]
    if request.accelerate:
        stages.append(partial(_preload, PluginPreload()))
    if _forks_late(request):
        isolation.install()
        variables.install()
        templates.install()
        keywords.install()
        repeated_work.install()
        stages.append(late_fork.LateFork(replay.keep_sent_result).stage)
    handover.install(stages, replay.keep_result)


def _forks_late(request: Request) -> bool:
    """A bake tells what a task reads from what the controller does by the process that reads it."""
    return (
        request.accelerate
        and handover.has_unified_results()
        and not request.reports_reads
        and isolation.is_possible()
    )


def _evaluate_tags(
    step_tags: list[str], stock: Any, item: Any, only_tags: Any, skip_tags: Any, all_vars: Json
) -> bool:
    """A run's tags narrow what a step does, and never reach tasks that the step's own tags leave out."""
    return bool(stock(item, only_tags, skip_tags, all_vars) and stock(item, step_tags, skip_tags, all_vars))


def _note_handlers(handed: handover.Handover, proceed: Callable[[], None]) -> None:
    LEDGER.reach(handed.host, handed.task)
    proceed()


def _preload(preload: PluginPreload, handed: handover.Handover, proceed: Callable[[], None]) -> None:
    preload.for_action(handed.task.action)
    proceed()
