"""Runs one of a task's commands until it ends, and not until the daemons that it leaves do."""

import os
import select
import subprocess
import threading
import time
from collections.abc import Sequence

from fitout_runner.host.processes import PIPE_SIZE, keep_reading, send

# Output may come just after the end, as from `exec > >(tee log)`. Ansible's `shell` waits as long for it.
LAST_OUTPUT_SECONDS = 1


def capture(command: Sequence[str], stdin: bytes) -> tuple[int, bytes, bytes]:
    """Returns the exit code, the standard output and the standard error."""
    return finish(start(command), stdin)


def start(command: Sequence[str], own_session: bool = False) -> subprocess.Popen[bytes]:
    """Without a session of its own, the command's `kill 0` would reach the process that starts it."""
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=own_session)


def finish(process: subprocess.Popen[bytes], stdin: bytes) -> tuple[int, bytes, bytes]:
    assert process.stdout and process.stderr
    ended, announce_end = os.pipe()
    feeder = threading.Thread(target=_feed_and_wait, args=(process, stdin, announce_end), daemon=True)
    feeder.start()
    with process.stdout, process.stderr, os.fdopen(ended):
        stdout, stderr, _ = read(process.stdout.fileno(), process.stderr.fileno(), ended)
    # The controller may fork next, and must have no other thread then.
    feeder.join()
    return process.wait(), stdout, stderr


def _feed_and_wait(process: subprocess.Popen[bytes], stdin: bytes, announce_end: int) -> None:
    assert process.stdin
    send(process.stdin, stdin)
    process.wait()
    os.close(announce_end)


def read(stdout: int, stderr: int, ended: int) -> list[bytes]:
    """Returns what came from each of the three. The last is closed when the command has ended."""
    outputs = {pipe: bytearray() for pipe in (stdout, stderr, ended)}
    watched = set(outputs)
    deadline = None
    while watched and (deadline is None or time.monotonic() < deadline):
        timeout = None if deadline is None else max(0, deadline - time.monotonic())
        for pipe in select.select(watched, [], [], timeout)[0]:
            if data := os.read(pipe, PIPE_SIZE):
                outputs[pipe] += data
            else:
                watched.remove(pipe)
                if pipe == ended:
                    deadline = time.monotonic() + LAST_OUTPUT_SECONDS
    for pipe in watched:
        keep_reading(pipe)
    return [bytes(output) for output in outputs.values()]
