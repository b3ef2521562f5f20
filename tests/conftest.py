"""Fixtures for every Python test. Each is safe under pytest-xdist."""

import fcntl
import json
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import bases


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, which the programs under test would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # nohup does the same with SIGHUP.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@dataclass(frozen=True)
class Runtime:
    folder: Path
    archive: Path
    sha256: str


@pytest.fixture(scope="session")
def dev_cache():
    return bases.dev_cache()


@pytest.fixture(scope="session")
def base():
    return bases.base_with()


@pytest.fixture(scope="session")
def runtime(dev_cache, tmp_path_factory):
    """The default runtime for this machine's architecture. Tests must not alter it."""
    with (dev_cache / "runtime.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        printed = subprocess.check_output(
            ["fitout", "runtime", "--json"], cwd=tmp_path_factory.mktemp("none")
        )
    found = json.loads(printed)
    return Runtime(Path(found["folder"]), Path(found["archive"]), found["sha256"])
