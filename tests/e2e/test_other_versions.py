"""A release carries its own runner, so the function meets releases of older and of newer versions."""

import hashlib
import json
import subprocess
from pathlib import Path

from localcloud import STUB_AMI
from support.launches import STEP_FILES, await_closed, await_run, commands_to, notes, reach, start_group
from support.projects import write_project
from support.waiting import eventually

REPOSITORY = Path(__file__).parents[2]
# A runner of job format 1, as git names its folder. A shallow clone does not have it.
OLD_RUNNER = "adc8eaf:functions/runner"
# It gives the runtime that came with that runner.
OLD_LOCK = "adc8eaf:playbooks/web/fitout.lock"
CONFIG = """
    [groups.web]
    launch = ["site.yml", "note.sh"]
    vars = { greeting = "hello" }
    [groups.future]
    launch = ["note.sh"]
"""
PLAYBOOK = """
    - hosts: web
      gather_facts: false
      tasks:
        - name: Output what the job said
          ansible.builtin.set_stats:
            data:
              said: "{{ greeting }} from {{ fitout_instance_id }}"
"""


def store(stack, key_pattern, content):
    digest = hashlib.sha256(content).hexdigest()
    stack.cloud.client("s3").put_object(
        Bucket=stack.outputs["Bucket"], Key=key_pattern.format(digest), Body=content
    )
    return digest


def publish_changed(stack, release, change):
    """Makes a changed copy of the release current, as another version of fitout might have written it."""
    s3 = stack.cloud.client("s3")
    bucket = stack.outputs["Bucket"]

    def read(key):
        return json.load(s3.get_object(Bucket=bucket, Key=key)["Body"])

    document = read(f"releases/{release}.json")
    change(document)
    current = read("current.json")
    current["current"]["release"] = store(stack, "releases/{}.json", json.dumps(document).encode())
    s3.put_object(Bucket=bucket, Key="current.json", Body=json.dumps(current))
    return current["current"]["release"]


def test_a_release_with_an_old_runner_still_launches_an_instance(stack, cloud, tmp_path):
    archive = subprocess.check_output(["git", "archive", "--format=tar.gz", OLD_RUNNER], cwd=REPOSITORY)
    project = write_project(tmp_path, CONFIG, STEP_FILES | {"site.yml": PLAYBOOK})
    lock = subprocess.check_output(["git", "show", OLD_LOCK], cwd=REPOSITORY)
    (project / "fitout.lock").write_bytes(lock)
    published = stack.publish(project)
    assert (project / "fitout.lock").read_bytes() == lock
    runner = store(stack, "archives/{}.tar.gz", archive)
    release = publish_changed(stack, published, lambda release: release.update(runner=runner, job_format=1))

    instance = start_group(stack, "web")
    reach(stack, instance)
    await_closed(stack, instance)

    assert [folder.name for folder in cloud.path(instance, "/var/lib/fitout/runners").iterdir()] == [runner]
    assert notes(stack, instance) == [("launch", release)]
    assert stack.tags(instance)["fitout:status"] == "ready"
    # The function has understood the old runner's result, and has its log.
    run = stack.json("show", instance)
    assert [step["status"] for step in run["report"]["steps"]] == ["ok", "ok"]
    assert run["report"]["outputs"] == {"said": f"hello from {instance}"}
    assert "noted the launch" in stack.fitout("logs", instance).stdout


def test_a_release_with_an_unknown_setting_is_refused_and_not_run_without_it(stack, tmp_path):
    published = stack.publish(write_project(tmp_path, CONFIG, STEP_FILES | {"site.yml": PLAYBOOK}))
    publish_changed(
        stack, published, lambda release: release["config"]["groups"]["future"].update(teleport=True)
    )

    instance = start_group(stack, "future", ami=STUB_AMI)
    eventually(
        lambda: "config.groups.future.teleport" in await_run(stack, instance, "waiting")["description"],
        "the reason for the wait",
    )
    assert not commands_to(stack, instance)
    assert "newer-format" in [finding["code"] for finding in stack.json("doctor", exits=1)["findings"]]

    stack.fitout("rollback", published)
    reach(stack, instance)
