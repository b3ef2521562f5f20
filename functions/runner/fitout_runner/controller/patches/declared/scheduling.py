"""What is changed in how the controller chooses tasks, hands them over, and resumes after a reboot."""

from fitout_runner.controller.patches.targets import Attribute, Dependency, Function, Patch

_EXECUTOR = "ansible.executor.task_executor"
_STRATEGY = "ansible.plugins.strategy"
_STRATEGIES = ("ansible.plugins.strategy.linear", "ansible.plugins.strategy.free")

# Choosing tasks and handing them to workers, applied in scheduling.py and handover.py.

EVALUATE_TAGS = Patch(
    "ansible.playbook.taggable:Taggable.evaluate_tags",
    why="A task must match both the run's tags and the step's, whereas `--tags` selects any that match.",
    expects=Function("(self, only_tags, skip_tags, all_vars)", used_in=("ansible.playbook.block",)),
)
QUEUE_TASK = Patch(
    "ansible.plugins.strategy:StrategyBase._queue_task",
    why="Ansible hands a task to a forked worker here, so handover.py makes this the seam for all that must "
    "come first. Strategy plugins are deprecated, and would miss the plays that name a strategy.",
    expects=Function("(self, host, task, task_vars, play_context)", used_in=_STRATEGIES),
)
RECEIVE = Patch(
    "ansible.executor.task_queue_manager:FinalQueue.get",
    why="A worker's result comes back here. A callback gets only a censored copy, which cannot be replayed.",
    expects=Function("(self)", used_in=(_STRATEGY,)),
)
TASK_RESULT = Dependency(
    "ansible.executor.task_result:TaskResult",
    why="In 2.18, this is what a worker sends as its result.",
    expects={(2, 18): Function("(host, task, return_data, task_fields=...)"), (2, 19): None},
)
WIRE_RESULT = Dependency(
    "ansible.executor.task_result:_WireTaskResult",
    why="In 2.19 and 2.20, this is what a worker sends as its result.",
    expects={(2, 19): Function("(*, host_name, task_uuid, return_data, task_fields)"), (2, 21): None},
)
UNIFIED_WIRE_RESULT = Dependency(
    "ansible._internal._task:WireTaskResult",
    why="From 2.21 on, this is what a worker sends as its result.",
    expects={(2, 21): Function("(*, host_name, task_uuid, task_fields, utr)")},
)

# Resuming after a reboot and keeping handlers for a retry, applied in replay.py and scheduling.py.

EXECUTE_META = Patch(
    "ansible.plugins.strategy:StrategyBase._execute_meta",
    why="A `meta` task gets no worker. Its condition is replayed here, and owed handlers are notified here.",
    expects=Function("(self, task, play_context, iterator, target_host)", used_in=_STRATEGIES),
)
LOOP_ITEMS = Patch(
    "ansible.executor.task_executor:TaskExecutor._get_loop_items",
    why="A loop that reboots goes on with the items that it began with.",
    expects=Function("(self)", used_in=(_EXECUTOR,)),
)
EXECUTE_ITEM = Patch(
    "ansible.executor.task_executor:TaskExecutor._execute",
    why="The items of a loop that were done before its reboot get their earlier results.",
    expects={
        (2, 18): Function("(self, variables=...)", used_in=(_EXECUTOR,)),
        (2, 19): Function("(self, templar, variables)", used_in=(_EXECUTOR,)),
        (2, 21): Function("(self)", used_in=(_EXECUTOR,)),
    },
)
DISPATCH_CALL = Patch(
    "ansible._internal._rpc_host:AsyncRPCOperation.dispatch",
    why="The hosts and groups that a worker adds are not in its result, so its calls are replayed too.",
    expects={(2, 21): Function("(self)", used_in=(_STRATEGY,))},
)
INVENTORY_CALLS = Dependency(
    "ansible._internal._worker._inventory_rpc:InventoryRPC",
    why="Its methods are the calls that a worker can make.",
    expects={(2, 21): Attribute()},
)
TASK_CONTEXT = Dependency(
    "ansible._internal._task:TaskContext",
    why="It collects the results of a loop's items, and is given the replayed ones.",
    expects={(2, 21): Attribute()},
)
SECRET_MASKER = Dependency(
    "ansible.module_utils._internal._secrets:_secret_masker",
    why="What Ansible itself has learnt to mask must stay masked after a reboot.",
    expects={(2, 22): Attribute()},
)
START_PLAY = Patch(
    "ansible.executor.play_iterator:PlayIterator.__init__",
    why="The iterator knows which handlers are notified, and no callback is given it.",
    expects=Function("(self, inventory, play, play_context, variable_manager, all_vars, start_at_done=...)"),
)
