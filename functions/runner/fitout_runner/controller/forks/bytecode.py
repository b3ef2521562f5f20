"""Compiles each of Ansible's files once in a run.

The runtime has no bytecode for the host's Python and must stay as it was published, and a packed module
never has any.
"""

from __future__ import annotations

import _imp
import marshal
import os
import sys
import zipimport
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2s
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from types import CodeType
from typing import Any

# The folder cannot be listed, so another user can read a file only by knowing the source that names it.
FILE_MODE = 0o644


def keep_in(folder: str, library: str) -> None:
    """Covers the files below `library`, and those of any zip archive."""
    stock = SourceFileLoader.source_to_code

    def compiled(path: str, source: bytes) -> CodeType:
        name = blake2s(b"%s%d%s" % (MAGIC_NUMBER, sys.flags.optimize, source)).hexdigest()
        code = _load(f"{folder}/{name}")
        if code is None:
            code = compile(source, path, "exec", dont_inherit=True)
            _save(f"{folder}/{name}", code)
        # Python's own loader does this for bytecode that was compiled in another place.
        _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
        return code

    def source_to_code(loader: Any, source: Any, path: Any, *args: Any, **options: Any) -> CodeType:
        if options or not str(path).startswith(library):
            return stock(loader, source, path, *args, **options)
        return compiled(path, source)

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[assignment,method-assign]
    # zipimport compiles each file twice, once only to learn its name.
    vars(zipimport)["_compile_source"] = lru_cache(maxsize=1)(lambda path, source, *_: compiled(path, source))


def _load(file: str) -> CodeType | None:
    with suppress(OSError, EOFError, ValueError), open(file, "rb") as saved:  # noqa: PTH123
        code: CodeType = marshal.loads(saved.read())
        return code
    return None


def _save(file: str, code: CodeType) -> None:
    """Only root can save. A file that is still being written, or was cut short, does not load."""
    with suppress(OSError), open(file, "xb") as saved:  # noqa: PTH123
        os.fchmod(saved.fileno(), FILE_MODE)
        saved.write(marshal.dumps(code))
