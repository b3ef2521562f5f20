"""Writes the repetitive part of the compliance role, from the kinds of control in its controls.yml."""

import itertools
import json

import yaml

CONTROLS_IN_A_FILE, FILES_IN_A_SECTION = 6, 10


def write_controls(project):
    kinds = yaml.safe_load((project / "controls.yml").read_text())
    controls, defaults, waivers = [], {}, {}
    for kind in kinds:
        subjects = itertools.cycle(kind.get("subjects", [""]))
        for is_applied in [True] * kind["applied"] + [False] * kind["waived"]:
            number = len(controls) + 1
            switch = f"standard_{number}"
            controls.append(_control(kind, number, next(subjects)))
            defaults[switch] = True
            defaults |= {f"{switch}_{name}": value for name, value in kind.get("defaults", {}).items()}
            if not is_applied:
                waivers[switch] = False

    role, sections = project / "roles/standard", []
    for section, files in _numbered_parts(_numbered_parts(controls, CONTROLS_IN_A_FILE), FILES_IN_A_SECTION):
        name = f"section_{section}"
        for number, part in files:
            _write(role / f"tasks/{name}/{number}.yml", part)
        _write(role / f"tasks/{name}/main.yml", [_import(f"{number}.yml") for number, _ in files])
        sections.append(_import(f"{name}/main.yml") | {"when": f"standard_{name}"})
        defaults[f"standard_{name}"] = True
    _write(role / "tasks/sections.yml", sections)
    _write(role / "defaults/main/controls.yml", defaults)
    _write(project / "group_vars/all.yml", waivers)


def _control(kind, number, subject):
    def fill(value):
        return json.loads(json.dumps(value).replace("@ID@", str(number)).replace("@SUBJECT@", subject))

    title = f"{number} | {fill(kind['title'])}"
    tasks = [task | {"name": f"{title} | {task['name']}"} for task in fill(kind["tasks"])]
    tags = ["server", "workstation", "automated", f"level_{1 + number % 2}", f"control_{number}"]
    head = {"name": title, "when": f"standard_{number}", "tags": tags}
    if len(tasks) == 1 and "when" not in tasks[0]:
        return tasks[0] | head
    return head | {"block": tasks}


def _numbered_parts(items, size):
    return list(enumerate((items[start : start + size] for start in range(0, len(items), size)), 1))


def _import(file):
    return {"name": f"Import {file}", "ansible.builtin.import_tasks": file}


def _write(file, value):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(yaml.safe_dump(value, sort_keys=False))
