"""Carries out a task in the controller, and forks its worker only at the moment that the task needs one.

Ansible's own worker does the work, on copies of what it changes. When it reaches something that could leave
a trace in the process, `need_worker` forks. The fork goes on from that very point as the task's worker, so
nothing is evaluated twice, and the controller drops its half. `isolation` says when that happens.
"""

import atexit
import copy
import io
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any, NoReturn

from ansible.errors import AnsibleError
from ansible.executor.task_queue_manager import CallbackSend, FinalQueue
from ansible.utils.display import Display

from fitout_runner.controller.patches import declared
from fitout_runner.controller.patches.handover import Handover
from fitout_runner.controller.patches.messages import Message

# This is set only for the task's own code. Callbacks and other threads never see it.
_TASK_UNDER_WAY: ContextVar["_Work | None"] = ContextVar("task_under_way", default=None)


class _LeftToWorker(BaseException):
    """Ends the controller's half of a task that a fork has finished. No handler of errors catches it."""


class LateFork:
    def __init__(self, on_result: Callable[[Message], None]) -> None:
        """`on_result` is given the result of each task that no worker sent."""
        self._on_result = on_result
        self._strategy: Any = None
        declared.OPEN_WORKER_QUEUE.wrap(_put_off_opening)
        declared.START_WORKER.wrap(self._start)

    def stage(self, handed: Handover, proceed: Callable[[], None]) -> None:
        self._strategy = handed.strategy
        proceed()

    def _start(self, stock: Any, worker: Any) -> None:
        streams = sys.stdout, sys.stderr
        # A project's callback may have put something else in their place.
        if not all(type(stream) is io.TextIOWrapper for stream in streams):
            worker.worker_queue.open()
            stock(worker)
            return
        for stream in streams:
            # A worker ends by asking for what plugins have printed, and Ansible's own print nothing.
            vars(stream)["getvalue"] = str
        copy_context().run(_Work(self._strategy, worker, self._on_result).carry_out)


def _put_off_opening(stock: Any, queue: Any, *, ctx: Any) -> None:
    """Its pipe and its locks would cost more than a skipped task does."""
    queue.open = partial(stock, queue, ctx=ctx)


def need_worker() -> None:
    """Returns in a process that ends with the task under way. Outside a task, it does nothing."""
    if work := _TASK_UNDER_WAY.get():
        work.fork()


def stop_if_forked() -> None:
    """An error as the controller unwinds its half of a task could be handled, and the task would go on."""
    if (work := _TASK_UNDER_WAY.get()) and work.is_finished_by_fork:
        raise _LeftToWorker


def is_in_controller() -> bool:
    """Whether this is a task's code, and has no worker yet."""
    return _TASK_UNDER_WAY.get() is not None


class _Work(FinalQueue):  # type: ignore[misc]
    """One task's time in the controller. It takes the place of the queue by which a worker answers."""

    def __init__(self, strategy: Any, worker: Any, on_result: Callable[[Message], None]) -> None:
        self._strategy = strategy
        self._worker = worker
        self._on_result = on_result
        self._is_the_fork = False
        # This is set in the controller once the fork has ended.
        self._exit_code: int | None = None

    @property
    def is_finished_by_fork(self) -> bool:
        return self._exit_code is not None

    def carry_out(self) -> None:
        worker = self._worker
        loader = worker._loader
        # Lookups and actions load files through the controller's own loader.
        loaded, basedir = dict(loader._FILE_CACHE), loader.get_basedir()
        worker._final_q = self
        worker._task = _private_copy(worker._task)
        worker._play_context = _private_copy(worker._play_context)
        worker._host = copy.copy(worker._host)
        worker._task_vars = worker._task_vars.copy()
        _TASK_UNDER_WAY.set(self)
        try:
            with declared.TASK_CONTEXT.get().create(worker._task, worker._task_vars, worker._host.name):
                worker._run()
        except BaseException as error:
            if self._is_the_fork:
                worker._hard_exit(traceback.format_exc())
            if isinstance(error, KeyboardInterrupt):
                raise
            if not self.is_finished_by_fork:
                Display().error(traceback.format_exc())
                self._exit_code = 1
        if self._is_the_fork:
            _end_fork()
        loader._FILE_CACHE = loaded
        loader.set_basedir(basedir)
        if self._exit_code:
            raise AnsibleError("A worker was found in a dead state")

    def put(self, message: Any) -> None:
        """Does what the thread that receives a worker's messages would."""
        if self._is_the_fork:
            self._strategy._final_q.put(message)
        elif self.is_finished_by_fork:
            raise _LeftToWorker
        else:
            Context().run(self._deliver, Message(message))

    def _deliver(self, sent: Message) -> None:
        strategy = self._strategy
        convert = strategy._convert_wire_task_result_to_host_task_result
        message = sent.read()
        if isinstance(message, CallbackSend):
            strategy._tqm.send_callback(message.method_name, convert(message.wire_task_result))
        else:
            self._on_result(sent)
            strategy._results.append(convert(message))

    def fork(self) -> None:
        # The controller's half may get here again as it unwinds, and must then do nothing more.
        if not self.is_finished_by_fork:
            self._worker.worker_queue.open()
            with Display()._lock:
                child = os.fork()
            if child == 0:
                self._become_worker()
                return
            self._exit_code = Context().run(self._serve, child)
        raise _LeftToWorker

    def _become_worker(self) -> None:
        """Does what `multiprocessing` and Ansible do as a worker starts."""
        worker = self._worker
        self._is_the_fork = True
        _TASK_UNDER_WAY.set(None)
        atexit._clear()
        worker._after_fork()
        Display()._final_q = self._strategy._final_q
        worker._detach()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)

    def _serve(self, child: int) -> int:
        """Answers the worker's calls until it ends. Unwinding sooner would remove its temporary files."""
        calls = self._strategy._rpc_queue
        threading.Thread(target=lambda: calls.put(os.waitpid(child, 0)[1]), daemon=True).start()
        try:
            while not isinstance(call := calls.get(), int):
                call.dispatch()
        except KeyboardInterrupt:
            os.killpg(child, signal.SIGINT)
            raise
        return os.waitstatus_to_exitcode(call)


def _end_fork() -> NoReturn:
    try:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
    finally:
        os._exit(0)


def _private_copy(item: Any) -> Any:
    """A worker replaces the keywords of its task and of the task's parents, and changes some in place."""
    twin = object.__new__(type(item))
    fields = twin.__dict__ = vars(item).copy()
    for name in ("_args", "_vars"):
        if isinstance(fields.get(name), dict):
            fields[name] = fields[name].copy()
    for name in ("_parent", "_loop_control"):
        if hasattr(fields.get(name), "fattributes"):
            fields[name] = _private_copy(fields[name])
    return twin
