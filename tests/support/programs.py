"""The checkout's Python programs with their bytecode, as the command gives them out."""

import atexit
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

FUNCTIONS = Path(__file__).parents[2] / "functions"


@cache
def compiled(program, runtime_folder):
    """A copy of `functions/PROGRAM`. They run with -B, so the source would be compiled at every start."""
    work = Path(tempfile.mkdtemp(prefix="fitout-compiled-"))
    atexit.register(shutil.rmtree, work, ignore_errors=True)
    work.chmod(0o755)
    source = FUNCTIONS / program
    folder = shutil.copytree(source, work / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    subprocess.run([runtime_folder / "bin/python3", "-I", "-B", "-m", "compileall", "-q", folder], check=True)
    return folder
