import shutil
import subprocess

import pytest

from support.images import Jobs
from support.programs import compiled


@pytest.fixture(scope="session")
def runner(runtime):
    return compiled("runner", runtime.folder)


@pytest.fixture
def jobs(runtime, runner, tmp_path):
    return Jobs(runtime, runner, tmp_path)


@pytest.fixture(scope="session")
def pristine(base, tmp_path_factory):
    """A copy of the base, so that nothing a test does can reach the cached one."""
    folder = tmp_path_factory.mktemp("pristine") / "root"
    subprocess.run(["cp", "--archive", base, folder], check=True)
    # Half of its files, and so half of the time that each test spends on copies.
    for name in ("doc", "info", "locale", "man", "zoneinfo"):
        shutil.rmtree(folder / "usr/share" / name)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def make_root(pristine, tmp_path):
    """Makes image roots. Their /usr is hard links, which is safe because dpkg replaces files whole."""

    def make(name="node"):
        root = tmp_path / "images" / name
        root.mkdir(parents=True)
        rest = [item for item in pristine.iterdir() if item.name != "usr"]
        subprocess.run(["cp", "--archive", *rest, root], check=True)
        subprocess.run(["cp", "--archive", "--link", pristine / "usr", root], check=True)
        return root

    yield make
    shutil.rmtree(tmp_path / "images", ignore_errors=True)


@pytest.fixture
def root(make_root):
    return make_root()


@pytest.fixture
def root_over(tmp_path):
    """Makes one root from a base. It is an overlay, which is cheaper than a copy."""
    root, changes, work = folders = [tmp_path / name for name in ("node", "changes", "work")]

    def make(base):
        for folder in folders:
            folder.mkdir()
        options = f"lowerdir={base},upperdir={changes},workdir={work}"
        subprocess.run(["mount", "-t", "overlay", "-o", options, "overlay", root], check=True)
        return root

    yield make
    if root.is_mount():
        subprocess.run(["umount", "--lazy", root], check=True)
