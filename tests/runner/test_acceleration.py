"""The differential test: when accelerated, tasks give stock Ansible's results and leave its files."""

import ast
import difflib
import json
import re
import textwrap
from pathlib import Path

import pytest

from runner.machine import REPOSITORY, booted, play
from support.bases import base_with

# Keeps every task's result, less what differs between any two runs.
WITNESS = """
    import json
    from ansible.plugins.callback import CallbackBase

    class CallbackModule(CallbackBase):
        CALLBACK_VERSION, CALLBACK_TYPE = 2.0, "aggregate"

        def keep(self, result, **_):
            with open("/var/results", "a") as file:
                entry = {"action": result.task.action, "result": result.result}
                print(json.dumps(entry, default=str), file=file)

        v2_runner_on_ok = v2_runner_on_failed = v2_runner_on_skipped = keep
    """
VOLATILE = {
    *("start", "end", "delta", "elapsed", "atime", "mtime", "ctime", "inode", "dev", "version"),
    *("ansible_job_id", "results_file", "status", "frame"),
}
TEMPORARY = re.compile(r"/[^\s'\"]*(?:ansible-(?:module)?tmp-|/ansible\.)[^\s'\"]*")
PROJECT = re.compile(r"/var/project|/var/lib/fitout/bundles/\w+")
STEADY_FACTS = re.compile(
    r"ansible_(distribution|os_|pkg|service|user|python|proc|hostname|system$|lsb|is_chroot)|getent"
)
FILES = (
    "find /srv /home /etc/cron.d /etc/environment /etc/passwd /etc/group /etc/systemd/system "
    r"/etc/shop /etc/motd /var/www /etc/nginx -printf '%p %y %m %u %g %l\n' -type f -exec md5sum {} \; "
    r"! -newermt 2000-01-01 -printf '%p is old\n' | sort"
)

FAMILY = """
    import os
    from ansible.module_utils.basic import AnsibleModule
    AnsibleModule({}).exit_json(stdout=f"{os.getpid()} {os.getppid()}")
    """


def project(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def steady(value):
    if isinstance(value, dict):
        # Stock Ansible is told which Python to use, so it discovers none.
        if list(value.get("ansible_facts", ())) == ["discovered_interpreter_python"]:
            value = {key: each for key, each in value.items() if key != "ansible_facts"}
        if facts := value.get("ansible_facts"):
            kept = {key: each for key, each in facts.items() if STEADY_FACTS.match(key)}
            value = value | {
                "ansible_facts": kept | {"zone": facts.get("ansible_date_time", {}).get("tz_offset")}
            }
        if "cache_update_time" in value:
            # apt's own output is full of speeds and times.
            return {key: value.get(key) for key in ("changed", "failed", "cache_updated")}
        return {key: steady(each) for key, each in value.items() if key not in VOLATILE}
    if isinstance(value, list):
        return [steady(each) for each in value]
    return PROJECT.sub("PROJECT", TEMPORARY.sub("TEMPORARY", value)) if isinstance(value, str) else value


def observed(machine):
    results = [steady(json.loads(line)) for line in machine.read("/var/results").splitlines()]
    return results, machine.shell(FILES).splitlines()


def with_fitout(machine, files, options):
    ended = machine.run(files, ["site.yml"], **options)
    ended.succeeded()
    assert "deprecat" not in ended.log.lower()


def with_stock_ansible(machine, files, arguments):
    for name, content in files.items():
        machine.write(f"/var/project/{name}", content.decode())
    machine.write("/var/project/hosts", "[web]\ni-0self fitout_group=web fitout_phase=launch")
    command = [
        "/opt/runtime/bin/python3",
        "-B",
        "-m",
        "ansible",
        "playbook",
        "-ihosts",
        "-clocal",
        *arguments,
        "site.yml",
    ]
    # Stock Ansible finds no Python on a bare host.
    command.append("-eansible_python_interpreter=/opt/runtime/bin/python3")
    env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "USER": "root", "LANG": "C.UTF-8"}
    done = machine.host.run(command, env=env, cwd="/var/project", capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def both_ways(runtime, cloud, tmp_path):
    def compare(base, files, mirror=False, options=None, arguments=()):
        """`options` are for fitout's job, and `arguments` say the same to stock Ansible."""
        files = files | {"callback_plugins/witness.py": textwrap.dedent(WITNESS).encode()}
        seen = []
        for way, settings in ((with_fitout, options or {}), (with_stock_ansible, arguments)):
            (workdir := tmp_path / way.__name__).mkdir()
            with booted(base, workdir, runtime.folder, cloud, mirror) as machine:
                way(machine, files, settings)
                seen.append(observed(machine))
        our_text, their_text = (json.dumps(each, indent=1, sort_keys=True).splitlines() for each in seen)
        differences = "\n".join(difflib.unified_diff(their_text, our_text, "stock", "fitout"))
        assert not differences, differences
        return {entry["action"].rpartition(".")[2] for entry in seen[0][0]}

    return compare


def accelerated_modules():
    """Read from the source, since only the runtime can import it."""
    source = (REPOSITORY / "functions/runner/fitout_runner/controller/acceleration.py").read_text()
    listing = next(node for node in ast.parse(source).body if ast.unparse(node).startswith("MODULES ="))
    return {node.value for node in ast.walk(listing) if isinstance(node, ast.Constant)}


def test_every_accelerated_module_behaves_as_in_stock_ansible(both_ways):
    ran = both_ways(base_with("cron"), project(Path(__file__).with_name("differential")))
    assert accelerated_modules() <= ran


def test_the_web_example_with_apt_on_a_bare_host_behaves_as_in_stock_ansible(both_ways, base):
    assert "apt" in both_ways(base, project(REPOSITORY / "playbooks/web"), mirror=True)


def test_the_shop_example_with_its_vault_and_collection_behaves_as_in_stock_ansible(both_ways, base, cloud):
    shop, password = REPOSITORY / "playbooks/shop", "example-vault-password"
    collection = project(shop / "shared/ops")
    files = project(shop) | {
        f"collections/ansible_collections/example/ops/{name}": collection[name] for name in collection
    }
    cloud.parameters["/differential/vault"] = password
    variables = {"shop_workers": 4, "db_password": "anything"}
    options = {"vars": variables, "vault_password": {"parameter": "/differential/vault"}}
    arguments = [
        "-iinventories/prod",
        "-li-0self",
        "--vault-id=password",
        f"-e{json.dumps(variables)}",
    ]
    ran = both_ways(base, files | {"password": password.encode()}, options=options, arguments=arguments)
    assert {"env_file", "copy", "systemd_service"} <= ran


@pytest.mark.parametrize("accelerate", [True, False])
def test_tasks_share_an_interpreter_only_when_that_is_safe_and_wanted(machine, accelerate):
    tasks = """
        - {shell: &family echo $PPID; ps -o ppid= $PPID, register: first}
        - {shell: *family, register: again, become: true, environment: {PLAIN: x}}
        - {shell: *family, register: apart, environment: {PYTHONPATH: /srv}}
        - {shell: *family, register: other, become: true, become_user: nobody}
        - {shell: *family, register: root_login, become: true, become_flags: -i}
        - {family: , register: own}
        - {family: , register: others_own, become: true, become_user: nobody}
        - set_stats:
            data:
              seen: >-
                {{ [first, again, apart, other, root_login, own, others_own] | map(attribute='stdout') }}
        """
    files = {"site.yml": play(tasks), "library/family.py": FAMILY}
    result = machine.run(files, accelerate=accelerate).succeeded()
    modules, parents = zip(*map(str.split, result["outputs"]["seen"]), strict=True)
    first, again, apart, other, root_login, own, others_own = parents
    assert [first == again, first == other, own == others_own] == [accelerate] * 3
    assert first not in (apart, root_login)
    # What a C library has read, such as SELinux's table of labels, must not outlive the module's process.
    assert len(set(modules)) == len(modules)


def check_what_is_kept(runtime_folder, cloud, workdir):
    """The playbook checks itself, and also counts the work that was spared."""
    with booted(base_with("python3-apt"), workdir, runtime_folder, cloud) as machine:
        machine.run(project(Path(__file__).with_name("kept")), ["site.yml"]).succeeded()


def test_what_is_kept_between_tasks_follows_every_change_to_the_host(runtime, cloud, tmp_path):
    check_what_is_kept(runtime.folder, cloud, tmp_path)


def test_a_projects_own_version_of_a_builtin_module_is_the_one_that_runs(machine):
    files = {
        "library/ping.py": """
            from ansible.module_utils.basic import AnsibleModule
            from ansible.module_utils.house import WORD
            AnsibleModule({}).exit_json(ping=WORD)
            """,
        "module_utils/house.py": "WORD = 'ours'",
        "site.yml": play("- {ping: , register: answer}\n- set_stats: {data: {ping: '{{ answer.ping }}'}}"),
    }
    assert machine.run(files).succeeded()["outputs"] == {"ping": "ours"}
