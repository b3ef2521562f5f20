"""Puppet steps: `puppet apply` with the host's own Puppet.

The Ruby in `puppet_modules` runs inside it, and reports events.
"""

import json
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from fitout_runner.controller.request import Events
from fitout_runner.host import in_image
from fitout_runner.host.processes import Exit
from fitout_runner.protocol.codes import Code
from fitout_runner.protocol.failure import Failure, Json
from fitout_runner.protocol.job import Step
from fitout_runner.rules import puppet as rules
from fitout_runner.steps import puppet_outcome, script
from fitout_runner.steps.ansible import learn_secrets
from fitout_runner.steps.context import Attempt, Context
from fitout_runner.steps.puppet_refreshes import OwedRefreshes
from fitout_runner.storage.state import remove

# Puppet's own packages put it here, and on PATH only in a login shell.
VENDOR_FOLDER = "/opt/puppetlabs/bin"
OWN_MODULES = Path(__file__).with_name("puppet_modules")
# These are left out of environment.conf. A bundle has no git history for a `config_version` script to read.
REPLACED_SETTINGS = ("modulepath", "manifest", "config_version")
HOST_SETTING = re.compile(r"^(environment|modulepath) = (.+)", re.MULTILINE)


def attempt(context: Context, step: Step, deadline: float) -> Attempt:
    env = script.environment(context)
    program = shutil.which("puppet", path=f"{env['PATH']}:{VENDOR_FOLDER}")
    if not program:
        message = (
            f"cannot apply {step.path}: Puppet is not installed; install it in the image or an earlier step"
        )
        return Attempt(Failure(Code.PUPPET_MISSING, "release", message))
    folder = context.private_folder() / "puppet"
    remove(folder)
    view = folder / "project"
    try:
        environment = rules.lay_out(context.project, view, step.path, step.module_path, step.hiera_config)
    except rules.SettingError as error:
        failure = Failure(Code.PUPPET_FAILED, "release", str(error))
        context.locate(failure, str(error.file), error.line)
        return Attempt(failure)

    host = _host_settings(context, program, env, deadline)
    name = step.environment or host.get("environment", "production")
    entry = _install(environment, name, host.get("modulepath", "$basemodulepath"))
    command = [
        *(program, "apply", "--detailed-exitcodes", "--color=false", "--no-splay"),
        # The host's puppet.conf may say `noop = true`, to keep an agent from changing anything.
        "--noop" if context.job.check else "--no-noop",
        "--catalog_terminus=fitout",
        f"--environmentpath={entry.parent}",
        f"--environment={name}",
        f"--pluginfactdest={_facts(context)}",
        *([f"--hiera_config={_as_only_hiera(environment)}"] if environment.hiera_is_global else []),
        *([f"--tags={','.join(step.tags)}"] if step.tags else []),
        str(environment.manifest),
    ]

    drift = puppet_outcome.Drift(context.log.output)
    refreshes = OwedRefreshes(context, step)
    ended, events = _run(context, command, env, deadline, drift.show, refreshes)
    # A bake looks for these on the disk, and they are masked after a reboot too.
    context.memory.events += (event for event in events if event["event"] == "hiera")
    report = puppet_outcome.counted(events)
    report.diff = drift.text if context.job.check else ""
    if ended.code is None:
        report.failure = context.timed_out(step, deadline)
        return report
    puppet_outcome.judge(report, context, step, ended, events)
    if not report.failure:
        refreshes.succeeded()
    return report


def _host_settings(context: Context, program: str, env: dict[str, str], deadline: float) -> dict[str, str]:
    # The answer goes through a file, because output is masked, and a path may hold a word that is secret.
    answer = context.private_folder() / "puppet/host.conf"
    answer.touch()
    asked = [program, "config", "print", "--section=user", "environment", "modulepath"]
    context.run(["/bin/sh", "-c", '"$@" >"$0" 2>/dev/null', str(answer), *asked], env, deadline)
    return dict(HOST_SETTING.findall(answer.read_text("utf-8", "replace")))


def _install(environment: rules.Environment, name: str, host_modules: str) -> Path:
    """Makes the root an environment of that name, and returns the path by which Puppet will know it."""
    root = environment.root
    settings = {key: value for key, value in environment.settings.items() if key not in REPLACED_SETTINGS}
    settings["modulepath"] = ":".join([*environment.module_path, host_modules, str(OWN_MODULES)])
    remove(root / "environment.conf")
    (root / "environment.conf").write_text("".join(f"{key} = {value}\n" for key, value in settings.items()))
    # It is beside the root, so that a `datadir` such as ../data leads to the same place.
    entry = root.with_name(name)
    if entry != root:
        remove(entry)
        entry.symlink_to(root)
    return entry


def _as_only_hiera(environment: rules.Environment) -> Path | None:
    """Returns the global configuration, and keeps Puppet from also reading the root's hiera.yaml."""
    own = environment.root / "hiera.yaml"
    aside = own.rename(own.with_name("global-hiera.yaml")) if own == environment.hiera else environment.hiera
    remove(own)
    return aside


def _run(
    context: Context,
    command: list[str],
    env: dict[str, str],
    deadline: float,
    show: Callable[[str], None],
    refreshes: OwedRefreshes,
) -> tuple[Exit, list[Json]]:
    # The file has no name, so the secrets that it comes to hold go with this process.
    with tempfile.TemporaryFile("a+b", buffering=0, dir=context.scratch) as file:
        request = context.private_folder() / "puppet/request.json"
        asked = {
            "events": file.fileno(),
            "check": context.job.check,
            "tags": context.job.tags,
            "owed": refreshes.ids,
            "stand_ins": in_image.STAND_INS if context.job.offline else None,
            "systemctl_call": in_image.SYSTEMCTL_CALL,
            "prepare_packages": context.packages.prepare_command(),
            "apt_variables": context.packages.acceleration(),
        }
        request.write_text(json.dumps(asked))
        source = Events(file.fileno())
        events: list[Json] = []

        def take_events() -> None:
            new = source.new()
            for event in new:
                learn_secrets(event, context.log.redactor)
            refreshes.note(new)
            events.extend(new)

        ended = context.spawner.run(
            command,
            env=env | {"FITOUT_PUPPET_REQUEST": str(request)},
            cwd=context.project,
            deadline=deadline,
            show=show,
            pass_fds=[file.fileno()],
            catch_up=take_events,
        )
    return ended, events


def _facts(context: Context) -> Path:
    """Writes a folder of external facts. Unlike FACTER_ variables, these can be lists and maps."""
    folder = context.private_folder() / "facts.d"
    folder.mkdir(exist_ok=True)
    job = context.job
    facts = job.facts() | {"fitout_groups": job.peers, "fitout_vars": job.vars | context.public_outputs}
    (folder / "fitout.json").write_text(json.dumps(facts))
    return folder
