"""A patch of Ansible whose target has changed fails loudly, and `--check-patches` finds it."""

import ast
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from fitout_runner.controller.patches import declared
from fitout_runner.controller.patches.targets import Patch
from runner.machine import booted, play

RUNNER = Path(__file__).parents[2] / "functions/runner"
CONTROLLER = RUNNER / "fitout_runner/controller"
# Changes that a later release might make: the file, the old text and the new.
UPSTREAM_CHANGES = [
    ("ansible/executor/task_executor.py", "_get_become", "_load_become"),
    ("ansible/executor/task_executor.py", "self._play_context", "self._context"),
    ("ansible/parsing/vault/__init__.py", "def decrypt(self, vaulttext)", "def decrypt(self, text, origin)"),
    ("ansible/parsing/vault/__init__.py", "C.DEFAULT_VAULT_ID_MATCH", "False"),
    ("ansible/executor/process/worker.py", "multiprocessing_context.Process", "object"),
]


def check_patches(folder, **options):
    command = [folder / "bin/python3", "-I", "-B", RUNNER, "--check-patches"]
    return subprocess.run(command, capture_output=True, text=True, **options)


def version_of(package, runtime):
    (about,) = runtime.folder.glob(f"lib/*/site-packages/{package}-*.dist-info")
    return about.stem.partition("-")[2]


def altered(runtime, folder, changes):
    """A virtual environment that has the runtime's packages, with these changes to their source."""
    python = runtime.folder / "bin/python3"
    subprocess.run([python, "-IBm", "venv", "--without-pip", "--system-site-packages", folder], check=True)
    (stock,) = runtime.folder.glob("lib/*/site-packages")
    packages = folder / stock.relative_to(runtime.folder)
    for package in {Path(name).parts[0] for name, _, _ in changes}:
        shutil.copytree(stock / package, packages / package, copy_function=os.symlink)
    for name, old, new in changes:
        file = packages / name
        source = file.read_text()
        assert old in source
        for link in (file, *file.parent.glob(f"__pycache__/{file.stem}.*")):
            link.unlink()
        file.write_text(source.replace(old, new))
    return folder


@pytest.fixture(scope="module")
def changed_upstream(runtime, tmp_path_factory):
    return altered(runtime, tmp_path_factory.mktemp("upstream"), UPSTREAM_CHANGES)


def test_the_check_ignores_the_users_settings_and_leaves_nothing_behind(runtime, tmp_path):
    (tmp_path / "ansible.cfg").write_text("this is no configuration")
    env = {"HOME": tmp_path, "TMPDIR": tmp_path, "LC_ALL": "C", "ANSIBLE_LOG_PATH": tmp_path / "log"}
    done = check_patches(runtime.folder, cwd=tmp_path, env=env)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert [each.name for each in tmp_path.iterdir()] == ["ansible.cfg"]


def test_the_check_names_each_target_that_was_renamed_changed_or_bypassed(changed_upstream, runtime):
    ansible = f"ansible-core {version_of('ansible_core', runtime)}"
    done = check_patches(changed_upstream)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.splitlines() == [
        f"fitout's patch of ansible.constants:DEFAULT_VAULT_ID_MATCH does not fit {ansible}: "
        "ansible.parsing.vault no longer uses it",
        f"fitout's patch of ansible.parsing.vault:VaultLib.decrypt does not fit {ansible}: "
        "its signature is (self, text, origin), and (self, vaulttext) was expected",
        f"fitout's patch of ansible.executor.task_executor:TaskExecutor._get_become does not fit {ansible}: "
        "it does not exist",
        f"fitout's use of ansible.executor.process.worker:WorkerProcess does not fit {ansible}: "
        "it does not derive from multiprocessing.context.ForkProcess",
        f"fitout's use of ansible.executor.task_executor:TaskExecutor._play_context does not fit {ansible}: "
        "it does not exist",
    ]


def test_the_check_fails_when_a_setting_is_copied_before_it_can_be_changed(runtime, tmp_path):
    last_line = "variables=vars()))\n"
    early_import = ("ansible/constants.py", last_line, f"{last_line}import ansible.utils.display\n")
    done = check_patches(altered(runtime, tmp_path, [early_import]))
    assert done.returncode == 1
    assert done.stderr.endswith("ansible.utils.display was imported first, and has copied the old value\n")


def test_the_check_fails_in_one_line_when_ansible_cannot_be_imported(runtime, tmp_path):
    broken = ("ansible/release.py", "__version__ =", "raise RuntimeError('broken'); __version__ =")
    done = check_patches(altered(runtime, tmp_path, [broken]))
    assert done.returncode == 1
    assert done.stderr == "fitout's patches could not all be checked: RuntimeError: broken\n"


def test_a_run_fails_before_any_task_when_a_patch_does_not_fit(
    changed_upstream, runtime, base, cloud, tmp_path
):
    # The virtual environment refers to the runtime by its path on this machine.
    binds = {runtime.folder: str(runtime.folder), changed_upstream: "/opt/runtime"}
    with booted(base, tmp_path, runtime.folder, cloud, binds=binds) as machine:
        failure = machine.run({"site.yml": play("- raw: touch /tmp/ran")}).failed("ansible-error")
        assert not machine.has("/tmp/ran")
    version = version_of("ansible_core", runtime)
    assert f"VaultLib.decrypt does not fit ansible-core {version}: its signature is" in failure["message"]


def controller_nodes():
    files = [file for file in CONTROLLER.rglob("*.py") if file.parent.name != "declared"]
    return [node for file in files for node in ast.walk(ast.parse(file.read_text()))]


def test_every_private_name_that_the_controller_borrows_is_declared():
    borrowed = set()
    # `os._exit` is public, for all its name. Of the module `_imp`, what is used is declared.
    own = {"_exit", "_imp"}
    for node in controller_nodes():
        match node:
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                own.add(name)
            case ast.FunctionDef(name=name):
                own.add(name)
            case ast.Attribute(attr=name) | ast.alias(name=name):
                borrowed.add(name)
    private = {name for name in borrowed - own if name.startswith("_") and not name.endswith("__")}
    assert "_get_paths" in private
    assert private - {each.name for each in declared.entries()} == set()


def test_every_declared_patch_is_applied():
    patches = {name for name, value in vars(declared).items() if isinstance(value, Patch)}
    used = {
        node.attr
        for node in controller_nodes()
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "declared"
    }
    assert patches - used == set()
