"""Starts the inspector as the CLI does, on projects written for the test."""

import json
import os
import re
import subprocess
import textwrap
from pathlib import Path

from support.programs import compiled

ROOT = Path(__file__).parents[2]
# Nothing listens on the discard port, so a test that forgets its own server fails on loopback.
NO_GALAXY = {
    "ANSIBLE_GALAXY_SERVER": "http://127.0.0.1:9",
    "FITOUT_PUPPET_FORGE": "http://127.0.0.1:9",
    "no_proxy": "127.0.0.1",
}
VAULTED = "$ANSIBLE_VAULT;1.1;AES256\n3132333435363738\n"
MARK = re.compile(r"[#;] (error|warning) ([a-z-]+)(?:: (.*))?")


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode()
        )
    return folder


def listing(folder):
    return {
        str(path.relative_to(folder)): (path.stat().st_mode, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def ask(runtime, verb, request, environment=None, prefix=(), **options):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")}
    inspector, runner = (compiled(program, runtime.folder) for program in ("cli/inspector", "runner"))
    done = subprocess.run(
        [*prefix, runtime.folder / "bin/python3", "-I", "-B", inspector, verb, runner],
        input=json.dumps(request, default=str),
        env=inherited | NO_GALAXY | (environment or {}),
        capture_output=True,
        text=True,
        check=False,
        **options,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def group(*steps, ansible_groups=(), needs=(), cluster=False, **more):
    steps = [{"kind": "playbook", "path": step} if isinstance(step, str) else step for step in steps]
    return {
        "ansible_groups": list(ansible_groups),
        "needs": list(needs),
        "cluster": cluster,
        "phases": {"launch": steps},
        "vars": {},
        "secrets": [],
        "has_vault_password": True,
    } | more


def check(runtime, project, groups, source=None, inventory=None, **options):
    request = {"project": project, "source": source or project, "inventory": inventory, "groups": groups}
    return ask(runtime, "check", request, **options)["problems"]


def resolve(runtime, project, cache, pinned=(), locked=False, puppet_steps=(), **options):
    request = {"project": project, "cache": cache, "pinned": list(pinned), "locked": locked}
    return ask(runtime, "resolve", request | {"puppet_steps": list(puppet_steps)}, **options)


def assert_as_marked(problems, project, names):
    """Exactly the lines with a comment like `# error CODE: words` are reported, and with those words."""
    marks = {
        (mark[1], mark[2], name, number): mark[3] or ""
        for name in names
        for number, line in enumerate((project / name).read_text(errors="replace").splitlines(), 1)
        if (mark := MARK.search(line))
    }
    assert spots(problems) == sorted(marks, key=str), set(spots(problems)) ^ set(marks) or spots(problems)
    for problem in problems:
        assert marks[spots([problem])[0]] in f"{problem['message']} {problem['help']}", problem


def spots(problems):
    return sorted(((p["severity"], p["code"], p["file"], p["line"]) for p in problems), key=str)
