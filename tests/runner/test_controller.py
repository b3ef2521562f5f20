"""Tasks begin in the controller's own process, and that changes none of their results."""

import subprocess
from pathlib import Path

import pytest

from runner.machine import REPOSITORY, play
from runner.test_acceleration import both_ways, project  # noqa: F401

ISOLATED = Path(__file__).with_name("isolated")
# Prints whether fitout's reader gives what Ansible's does, for Ansible's own files and for unusual ones.
READ_BOTH_WAYS = """
import io, pathlib, sys
sys.path.append(sys.argv[1])
import ansible
from fitout_runner.controller.patches import declared, definitions

def read(text):
    return repr((declared.READ_DEFINITIONS.get()(io.BytesIO(text)), declared.READ_ROUTING.get()(text, "")))

texts = [file.read_bytes() for file in pathlib.Path(ansible.__path__[0], "config").glob("*.yml")]
texts += [b"a: &x {b: 0o7, c: ~, d: '1', e: }\\nf: {<<: *x, b: no}", b"a: !!str 1", b"a: &x 1\\nb: *x"]
texts += [b"a: &x {b: 1}\\nc: {<<: [*x]}"]
stock = list(map(read, texts))
definitions.install()
print(len(texts), list(map(read, texts)) == stock)
"""


def test_nothing_is_evaluated_twice_and_nothing_reaches_a_later_task(both_ways, base):  # noqa: F811
    assert "meddle" in both_ways(base, project(ISOLATED))


@pytest.mark.parametrize("accelerate", [True, False])
def test_a_task_gets_a_process_only_when_it_needs_one(machine, accelerate):
    tasks = """
        - set_fact: {first: "{{ process }}"}
        - {debug: , when: false, loop: ["{{ process }}"], register: skipped}
        - {command: "echo {{ process }}", register: module}
        - set_fact: {piped: "{{ lookup('pipe', 'echo $PPID') }}"}
        - set_stats: {data: {seen: "{{ [first, skipped.results[0].item, module.stdout, piped, process] }}"}}
        """
    files = {"site.yml": play(tasks, vars={"process": "{{ lookup('file', '/proc/self/stat').split()[0] }}"})}
    first, *others = machine.run(files, accelerate=accelerate).succeeded()["outputs"]["seen"]
    assert [each == first for each in others] == [accelerate, accelerate, False, accelerate]


def test_definitions_are_read_as_ansible_reads_them(runtime, tmp_path):
    command = [runtime.folder / "bin/python3", "-IBc", READ_BOTH_WAYS, REPOSITORY / "functions/runner"]
    printed = subprocess.check_output(command, env={"HOME": tmp_path, "LC_ALL": "C.UTF-8"}, text=True)
    assert printed == "6 True\n"
