"""Resumes a playbook after a reboot, by starting it again and answering each task with its earlier result.

Ansible handles those results as it did the first time. That restores variables, facts, includes, blocks and
waiting handlers. No task runs, and no condition or loop is evaluated, since it might read the machine.
"""

from collections.abc import Callable
from typing import Any, SupportsBytes

from fitout_runner.controller.history import HISTORY
from fitout_runner.controller.patches import declared
from fitout_runner.controller.patches.handover import Handover, has_unified_results
from fitout_runner.controller.request import Request
from fitout_runner.rules.ansible_version import ansible_series

# From this series on, Ansible masks the values of a module's secret arguments in all later output.
FIRST_WITH_MASKING = (2, 22)


def install(request: Request, data_loader: Any) -> None:
    masker = declared.SECRET_MASKER.get() if ansible_series() >= FIRST_WITH_MASKING else None
    HISTORY.open(request, data_loader, masker)
    declared.EXECUTE_META.wrap(_execute_meta)
    items = _Items()
    declared.LOOP_ITEMS.wrap(items.evaluate)
    declared.EXECUTE_ITEM.wrap(items.execute)
    if has_unified_results():
        declared.DISPATCH_CALL.wrap(_dispatch_call)


def stage(handed: Handover, proceed: Callable[[], None]) -> None:
    entry = HISTORY.reach(handed.host, handed.task)
    for name, arguments, keywords in map(HISTORY.load, entry.calls):
        getattr(declared.INVENTORY_CALLS.get(), name).__wrapped__(*arguments, **keywords)
    if entry.result is None:
        proceed()
    else:
        handed.answer(HISTORY.load(bytes(entry.result)))


def keep_result(result: Any) -> None:
    entry = HISTORY.current
    entry.result = entry.result or HISTORY.dump(result)
    entry.progress = None


def keep_sent_result(sent: SupportsBytes) -> None:
    HISTORY.current.result = sent
    HISTORY.current.progress = None


def _dispatch_call(stock: Any, call: Any) -> None:
    """From 2.21 on, a worker adds hosts and groups by calling the controller, and not through its result."""
    HISTORY.current.calls.append(HISTORY.dump((call.impl.__name__, call.args, call.kwargs)))
    stock(call)


def _execute_meta(
    stock: Any, strategy: Any, task: Any, play_context: Any, iterator: Any, target_host: Any
) -> Any:
    """A `meta` task has no worker and acts only on Ansible. So it runs again, and its condition does not."""
    if task.implicit or not task.when:
        return stock(strategy, task, play_context, iterator, target_host)
    entry = HISTORY.reach(target_host, task)
    if entry.skipped is not None:
        task = task.copy()
        _settle_condition(task, not entry.skipped)
    results = stock(strategy, task, play_context, iterator, target_host)
    entry.skipped = bool(results[0].utr.skipped if has_unified_results() else results[0].is_skipped())
    return results


def _settle_condition(task: Any, outcome: bool) -> None:
    # Until it is squashed, a task adds its blocks' and roles' conditions to its own.
    task.squash()
    task.when = [outcome]


class _Items:
    """Notes each loop item's result as its task runs, and takes up the task that asked for the reboot.

    A task without a loop counts as one item.
    """

    def evaluate(self, stock: Any, executor: Any) -> Any:
        task = self._whole_task = executor._task
        earlier = HISTORY.current.progress
        if earlier is None:
            HISTORY.progress.items = stock(executor)
            return HISTORY.progress.items
        # Ansible also sets the search path of lookups here, so it is called, with no loop to evaluate.
        loop = task.loop, task.loop_with
        task.loop = task.loop_with = None
        stock(executor)
        task.loop, task.loop_with = loop
        self._break_when = task.loop_control.break_when
        HISTORY.progress.items = earlier.items
        return earlier.items

    def execute(self, stock: Any, executor: Any, *args: Any, **kwargs: Any) -> Any:
        earlier = HISTORY.current.progress
        done = HISTORY.progress.item_results
        HISTORY.progress.reboots = []
        if earlier and len(done) < len(earlier.item_results):
            self._set_break_when(executor._task, [])
            result = earlier.item_results[len(done)]
            if has_unified_results():
                declared.TASK_CONTEXT.get().current()._record_result(result)
        else:
            if earlier and len(done) == len(earlier.item_results):
                self._set_break_when(executor._task, self._break_when)
                _settle_condition(executor._task, True)
            result = stock(executor, *args, **kwargs)
        done.append(result)
        return result

    def _set_break_when(self, item_task: Any, conditions: Any) -> None:
        # Some series read it from the task, and others from the item's copy of the task.
        self._whole_task.loop_control.break_when = item_task.loop_control.break_when = conditions
