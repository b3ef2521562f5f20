"""A copy of a project, read far enough that plain Ansible can run one group's launch."""

import configparser
import json
import re
import subprocess
import tarfile
import tomllib

from bench.rig import BenchError

# Plain Ansible has nothing in the place of these.
UNMATCHED_SETTINGS = {"secrets", "vault_password", "needs", "cluster"}
HOST = "instance"


class Project:
    def __init__(self, rig, shape, name, accelerate=True):
        self.shape = shape
        if not (shape.source / "fitout.toml").is_file():
            raise BenchError(f"{shape.source} has no fitout.toml; run `fitout init` there")
        self.folder = shape.copy(rig.work / name.replace(" ", "-"))
        self._command = rig.builds.command
        if not accelerate:
            self._turn_acceleration_off()
        self._config = tomllib.loads((self.folder / "fitout.toml").read_text())
        groups = self._config["groups"]
        self._group = shape.group or next(iter(groups))
        if self._group not in groups:
            raise BenchError(f"{shape.source} has no group {self._group}; use one of {', '.join(groups)}")
        self._settings = groups[self._group]
        if unmatched := sorted(UNMATCHED_SETTINGS & self._settings.keys()):
            raise BenchError(f"Ansible alone cannot run a group with `{unmatched[0]}`; take it out")
        self._steps = [step for step in map(_as_playbook, self._settings["launch"]) if step]

    @property
    def auto_scaling_group(self):
        return re.sub(r"[*?]", "x", self._settings.get("asg", self._group))

    def unpack_bundle(self):
        """Returns a folder with the files that an instance gets, its roles and collections among them."""
        archive, folder = (self.folder.with_name(self.folder.name + end) for end in (".tar.gz", "-bundle"))
        command = [self._command, "-C", self.folder, "bundle", "--out", archive]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            raise BenchError(f"cannot bundle {self.shape.source}:\n{done.stdout}{done.stderr}")
        with tarfile.open(archive) as files:
            files.extractall(folder)
        return folder

    def locked_versions(self):
        locked = tomllib.loads((self.folder / "fitout.lock").read_text())["python"]["packages"]
        return {each["name"]: each["version"] for each in locked}

    def inventory(self):
        groups = [self._group, *self._settings.get("ansible_groups", [])]
        host = f"{HOST} ansible_connection=local fitout_group={self._group} fitout_phase=launch"
        return "".join(f"[{group}]\n{host}\n" for group in groups)

    def search_paths(self):
        """Ansible's variables that add the bundled roles and collections to the project's own."""
        return {
            f"ANSIBLE_{kind.upper()}_PATH": ":".join(
                filter(None, [self._ansible_setting(f"{kind}_path"), f".fitout/{kind}"])
            )
            for kind in ("roles", "collections")
        }

    def arguments_of_steps(self):
        """For each playbook of the launch, the arguments of `ansible-playbook`."""
        inventory = self._config.get("inventory") or self._ansible_setting("inventory")
        for step in self._steps:
            options = {
                "inventory": inventory,
                "limit": HOST,
                "tags": ",".join(step.get("tags", [])),
                "skip-tags": ",".join(step.get("skip_tags", [])),
                "extra-vars": json.dumps(self._settings.get("vars", {}) | step.get("vars", {})),
            }
            yield [*(f"--{name}={value}" for name, value in options.items() if value), step["playbook"]]

    def _ansible_setting(self, name):
        parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";",))
        parser.read(self.folder / "ansible.cfg")
        return parser.get("defaults", name, fallback="")

    def _turn_acceleration_off(self):
        file = self.folder / "fitout.toml"
        text = re.sub(r"(?m)^accelerate *=.*\n", "", file.read_text())
        if "[runtime]" not in text:
            text += "\n[runtime]\n"
        file.write_text(text.replace("[runtime]", "[runtime]\naccelerate = false", 1))


def _as_playbook(step):
    """Returns None for a ready check, which only fitout then pays for."""
    if isinstance(step, str) and step.endswith((".yml", ".yaml")):
        return {"playbook": step}
    if isinstance(step, dict) and "playbook" in step:
        return step
    if isinstance(step, dict) and "ready" in step:
        return None
    raise BenchError(f"Ansible alone cannot run the step {step}; take it out")
