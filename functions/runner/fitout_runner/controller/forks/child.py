"""What a fork does to become the process that Ansible would have started, and to run its module.

Whatever the module leaves in Python or in a C library, such as SELinux's table of labels, ends with the fork.
"""

from __future__ import annotations

import atexit
import ctypes
import gc
import importlib
import os
import resource
import runpy
import sys
import tempfile
import time
import traceback
import types
from contextlib import ExitStack
from typing import Any, NoReturn

# The option of prctl(2) that gives a process's files in /proc to its user, as starting a program does.
PR_SET_DUMPABLE = 4
_prctl = ctypes.CDLL(None).prctl


def log_in(login: dict[str, Any]) -> None:
    # A command's `kill 0` must spare the server.
    os.setpgid(0, 0)
    os.umask(login["umask"])
    # A process keeps its folder even where its new user could not enter it.
    os.chdir(login["cwd"])
    os.setgroups(login["groups"])
    if user := login["user"]:
        for kind, limits in user["limits"]:
            resource.setrlimit(kind, limits)
        os.setresgid(*[user["gid"]] * 3)
        os.setresuid(*[user["uid"]] * 3)
        _prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
    # Python sets this variable as it starts in the C locale, and a module's commands inherit it.
    coerced = os.environb.get(b"LC_CTYPE")
    os.environb.clear()
    os.environb.update(login["env"])
    if coerced is not None:
        os.environb[b"LC_CTYPE"] = coerced
    time.tzset()
    tempfile.tempdir = None
    gc.enable()


def run_packed(program: bytes) -> None:
    """Runs Ansible's wrapper as Python would from its input. The process then ends as any Python does."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = "<stdin>"
    exec(compile(program, main.__file__, "exec", dont_inherit=True), vars(main))


def run_builtin(module: str, arguments: bytes, options: dict[str, Any] | None) -> NoReturn:
    """`options` are for Ansible's loader, which 2.18 lacks. Taking Python down in order would be slow."""
    code = 1
    try:
        with ExitStack() as exit_handlers:
            # The server's own handlers are not this process's to run.
            atexit.register = exit_handlers.callback
            _start(module, arguments, options)
    except SystemExit as ended:
        code = ended.code if isinstance(ended.code, int) else int(ended.code is not None)
    except BaseException:
        traceback.print_exc()
    finally:
        try:
            # This closes the files that the module has left open.
            gc.collect()
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(code)


def _start(module: str, arguments: bytes, options: dict[str, Any] | None) -> None:
    if options is None:
        importlib.import_module("ansible.module_utils.basic")._ANSIBLE_ARGS = arguments  # type: ignore[attr-defined]
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    else:
        loader = importlib.import_module("ansible.module_utils._internal._ansiballz._loader")
        loader.run_module(json_params=arguments, module_fqn=module, **options)
