"""Takes calls from a socket, and forks for each.

A call is one packet with the module's name and the descriptors of its three streams. The rest of the call is
on the first stream. Only the fork reads that, so no task's secrets are in another's memory.
The fork answers `STARTED` just before it runs the module, and the server then sends the exit code.
A caller that gets no answer knows that nothing was run.
"""

from __future__ import annotations

import array
import gc
import marshal
import os
import select
import signal
import socket
from contextlib import suppress

from fitout_runner.controller.forks import bytecode, child
from fitout_runner.controller.forks.preloading import BuiltinModules, Preloaded

# The kinds of server.
PACKED, BUILTIN, APT = "packed", "builtin", "apt"
STARTED = b"started"
PACKET_BYTES = 4096
# A server that is not used gives its memory back. Starting another takes a fraction of a second.
IDLE_SECONDS = 20
# A shell adds this to a signal's number to make an exit code.
SIGNAL_EXIT_BASE = 128


def main(kind: str, listener: int, lifeline: int, ansible: str, compiled: str, *first_modules: str) -> None:
    """`ansible` is the folder of the runtime's Ansible, and `compiled` is the one for its bytecode."""
    gc.disable()
    bytecode.keep_in(compiled, ansible)
    if kind == APT:
        from fitout_runner.controller.forks.apt_cache import AptModules

        preloaded: Preloaded = AptModules(ansible)
    else:
        preloaded = BuiltinModules(ansible) if kind == BUILTIN else Preloaded(ansible)
    for module in first_modules:
        preloaded.prepare(module)
    server = Server(socket.socket(fileno=listener), lifeline, preloaded)
    module, caller, streams = server.serve_until_forked()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    with os.fdopen(0, "rb", closefd=False) as file:
        login, data, options = marshal.loads(file.read())
    child.log_in(login)
    preloaded.enter(module)
    with caller:
        caller.send(STARTED)
    if kind == PACKED:
        child.run_packed(data)
    else:
        child.run_builtin(module, data, options)


class Server:
    def __init__(self, listener: socket.socket, lifeline: int, preloaded: Preloaded) -> None:
        """`lifeline` is a pipe that closes when the controller ends."""
        self._listener: socket.socket | None = listener
        self._lifeline = lifeline
        self._preloaded = preloaded
        self._callers: dict[int, socket.socket] = {}
        self._wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._wakeup[1], warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def serve_until_forked(self) -> tuple[str, socket.socket, list[int]]:
        """Returns only in a fork, with its call."""
        while self._listener or self._callers:
            # Unlike `select`, this takes descriptors of any number.
            watched = select.poll()
            watched.register(self._lifeline, select.POLLIN)
            watched.register(self._wakeup[0], select.POLLIN)
            if self._listener:
                watched.register(self._listener, select.POLLIN)
            ready = dict(watched.poll(None if self._callers else IDLE_SECONDS * 1000))
            if not ready or self._lifeline in ready:
                break
            if self._wakeup[0] in ready:
                self._report_exits()
            elif call := self._take_call():
                return call
        os._exit(0)

    def _take_call(self) -> tuple[str, socket.socket, list[int]] | None:
        assert self._listener
        caller = self._listener.accept()[0]
        name, attached, _, _ = caller.recvmsg(PACKET_BYTES, PACKET_BYTES)
        descriptors = [each for _, _, data in attached for each in array.array("i", data)]
        # A caller that sends nothing has started another server in this one's place.
        if not descriptors or self._preloaded.is_outdated():
            self._retire()
            caller.close()
        else:
            self._preloaded.prepare(name.decode())
            if (fork := os.fork()) == 0:
                self._leave()
                return name.decode(), caller, descriptors
            self._callers[fork] = caller
        for descriptor in descriptors:
            os.close(descriptor)
        return None

    def _report_exits(self) -> None:
        os.read(self._wakeup[0], PACKET_BYTES)
        for fork in list(self._callers):
            ended, status = os.waitpid(fork, os.WNOHANG)
            if not ended:
                continue
            killed = os.WIFSIGNALED(status)
            code = SIGNAL_EXIT_BASE + os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)
            with self._callers.pop(fork) as caller, suppress(OSError):
                caller.send(b"%d" % code)
        if self._preloaded.is_outdated():
            self._retire()

    def _retire(self) -> None:
        if self._listener:
            self._listener.close()
            self._listener = None

    def _leave(self) -> None:
        """Takes all that is the server's out of a fork."""
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._retire()
        for caller in self._callers.values():
            caller.close()
        for descriptor in (self._lifeline, *self._wakeup):
            os.close(descriptor)
