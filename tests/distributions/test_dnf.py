"""The real dnf and rpm, with a small local repository, in a host that calls itself Amazon Linux 2023."""

import subprocess
import uuid
from contextlib import contextmanager

import pytest

from runner.machine import booted, play
from support.bases import base_with
from support.waiting import eventually

FILES = {
    "/etc/os-release": 'NAME="Amazon Linux"\nID="amzn"\nID_LIKE="fedora"\nVERSION_ID="2023"\n',
    "/etc/system-release": "Amazon Linux release 2023 (Amazon Linux)\n",
    "/etc/dnf/vars/releasever": "2023\n",
    # Debian's rpm keeps its database in the user's home.
    "/etc/rpm/macros": "%_dbpath /var/lib/rpm\n%_gpg_name packager\n%__gpg /usr/bin/gpg\n",
    # Over HTTP, as dnf downloads nothing from a file: URL.
    "/etc/yum.repos.d/local.repo": "[local]\nname=Local\nbaseurl=http://127.0.0.1:8000\ngpgcheck=1\nmetadata_expire=0\n",
    "/etc/dnf/plugins/rival.conf": "[main]\nenabled=1\n",
    # Lets a test act as another program would, between dnf's download and its transaction.
    "/usr/lib/python3/dist-packages/dnf-plugins/rival.py": """
import subprocess, dnf
class Rival(dnf.Plugin):
    name = "rival"
    def __init__(self, base, cli):
        download = base.download_packages
        def download_then_yield(*args, **options):
            download(*args, **options)
            subprocess.run(["sh", "/run/rival"], check=True)
        base.download_packages = download_then_yield
""",
}
SETUP = """
    rm /usr/bin/apt-get /usr/bin/apt /etc/debian_version
    ln -sf dnf /usr/bin/yum
    rpm --initdb
    gpg --batch --passphrase '' --quick-generate-key packager rsa2048 sign
    gpg --armor --export >/tmp/key && rpm --import /tmp/key
    mkdir /srv/repository
    systemd-run python3 -m http.server --bind 127.0.0.1 --directory /srv/repository 8000
"""
SPEC = """
Name: {name}
Version: 1
Release: 1
Summary: A test
License: MIT
BuildArch: noarch
%description
%install
mkdir -p %{{buildroot}}/opt/installed && touch %{{buildroot}}/opt/installed/{name}
%files
/opt/installed/{name}
"""
LOCK_RPM = (
    "import os, time; os.lockf(os.open('/var/lib/rpm/.rpm.lock', os.O_RDWR | os.O_CREAT), os.F_LOCK, 0)"
)
# The lock is kept until the dnf that met it has ended.
RIVALS = {
    "vanished": "rm /var/cache/dnf/local-*/packages/*.rpm",
    "locked": f"""
        rm -f /run/locked
        systemd-run python3 -c "{LOCK_RPM}; open('/run/locked', 'w')
while os.path.exists('/proc/$PPID'): time.sleep(0.05)"
        until [ -e /run/locked ]; do sleep 0.05; done""",
}
UNREACHABLE = r"[down]\nbaseurl=http://127.0.0.1:9\nskip_if_unavailable=0\n"
WAYS = {
    "dnf-module": ("site.yml", play("- dnf: {name: NAME}")),
    "package-module": ("site.yml", play("- package: {name: NAME}", gather_facts=True, become=True)),
    "command-module": ("site.yml", play("- command: dnf install -y NAME")),
    "script": ("go.sh", "dnf install -y NAME"),
    "script-with-sudo": ("go.sh", "sudo yum -y install NAME"),
}


@pytest.fixture(scope="module")
def shared(runtime, cloud, tmp_path_factory):
    base = base_with("createrepo-c", "dnf", "gnupg", "rpm")
    with booted(base, tmp_path_factory.mktemp("dnf"), runtime.folder, cloud) as machine:
        machine.prepare("rm /etc/os-release")
        for path, text in FILES.items():
            machine.write(path, text)
        machine.prepare(SETUP)
        eventually(lambda: machine.shell("curl -s http://127.0.0.1:8000"))
        yield machine


@pytest.fixture
def machine(shared):
    shared.prepare("dnf clean packages; : >/run/downloads")
    after_each_download(shared, "")
    return shared


@pytest.fixture
def package(machine):
    """The name of a package that is in the repository and is not installed."""
    name = f"package{uuid.uuid4().hex[:8]}"
    machine.write("/tmp/package.spec", SPEC.format(name=name))
    machine.prepare(f"""
        rpmbuild -bb -D '_rpmdir /srv/repository' /tmp/package.spec
        rpmsign --addsign /srv/repository/noarch/{name}-*.rpm
        createrepo_c --update /srv/repository""")
    return name


def after_each_download(machine, command):
    machine.write("/run/rival", f"echo >>/run/downloads\n{command}\n")


def downloads(machine):
    return machine.read("/run/downloads").count("\n")


def installing(way, package):
    path, text = WAYS[way]
    return {path: text.replace("NAME", package)}


@contextmanager
def holding(machine, lock):
    command = ["python3", "-c", f"{lock}; input('held\\n')"]
    with machine.host.popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        yield
        holder.communicate(b"\n")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "lock",
    [LOCK_RPM, "import dnf; dnf.lock.build_rpmdb_lock('/var/lib/dnf', False).__enter__()"],
    ids=["rpm", "dnf"],
)
def test_an_install_waits_for_a_held_lock(machine, package, way, lock):
    job = machine.job(installing(way, package))
    with holding(machine, lock):
        process = machine.start(job)
        eventually(lambda: "waiting for another program" in machine.log_so_far(job))
    machine.finish(job, process).succeeded()
    assert (machine.has(f"/opt/installed/{package}"), downloads(machine)) == (True, 1)


def test_a_lock_that_is_never_released_is_the_hosts_fault(machine, package):
    with holding(machine, LOCK_RPM):
        failure = machine.run(installing("script", package), timeout=10).failed("package-lock")
    assert (failure["blame"], ".rpm.lock" in failure["message"]) == ("host", True)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("rival", RIVALS)
def test_an_install_that_another_program_upset_is_tried_again(machine, package, way, rival):
    after_each_download(machine, f"[ $(wc -l </run/downloads) = 1 ] || exit 0\n{RIVALS[rival]}")
    machine.run(installing(way, package)).succeeded()
    assert (machine.has(f"/opt/installed/{package}"), downloads(machine)) == (True, 2)


@pytest.mark.parametrize("way", ["dnf-module", "script"])
@pytest.mark.parametrize("rival", RIVALS)
def test_an_install_that_is_upset_every_time_is_the_hosts_fault(machine, package, way, rival):
    after_each_download(machine, RIVALS[rival])
    assert machine.run(installing(way, package)).failed("package-lock")["blame"] == "host"
    assert downloads(machine) == 3


def test_a_shell_task_is_not_repeated_but_its_lost_race_is_the_hosts_fault(machine, package):
    after_each_download(machine, RIVALS["vanished"])
    failure = machine.run({"site.yml": play(f"- shell: date; dnf install -y {package}")}).failed(
        "package-lock"
    )
    assert (failure["blame"], downloads(machine)) == ("host", 1)


@pytest.mark.parametrize("way", ["dnf-module", "script"])
def test_a_misspelt_package_is_the_releases_fault(machine, package, way):
    ended = machine.run(installing(way, "misspelt"))
    assert ended.failed("script-failed" if way == "script" else "task-failed")["blame"] == "release"
    assert "trying again" not in ended.log


def test_a_script_gets_dnfs_own_input_output_and_exit_code(machine, package):
    script = f"""
        set -e
        echo y | dnf install {package}
        dnf remove -y {package} >/tmp/out
        dnf install -y misspelt 2>/tmp/errors || echo $? >/tmp/code
        sudo -u nobody id -un >/tmp/user
        """
    machine.run({"go.sh": script}).succeeded()
    assert "Removed:" in machine.read("/tmp/out")
    assert "misspelt" in machine.read("/tmp/errors")
    assert (machine.read("/tmp/code"), machine.read("/tmp/user")) == ("1\n", "nobody\n")


def test_a_task_with_nothing_to_do_gives_the_same_result_without_loading_the_repositories(machine, package):
    # The repository's metadata expires at once, so dnf asks for it whenever it loads the repository.
    tasks = f"""
        - dnf: {{name: {package}}}
        - shell: &count grep -c 'repo. downloading from\\|reviving' /var/log/dnf.log
          register: before
        - {{dnf: {{name: {package}}}, register: present}}
        - {{dnf: {{name: [misspelt, other], state: absent}}, register: absent}}
        - {{shell: *count, register: after}}
        - {{dnf: {{name: {package}-1, state: absent}}, register: removed}}
        - copy: {{dest: /etc/yum.repos.d/down.repo, content: "{UNREACHABLE}"}}
        - {{dnf: {{name: misspelt, state: absent}}, register: refused, ignore_errors: true}}
        - file: {{path: /etc/yum.repos.d/down.repo, state: absent}}
        - set_stats:
            data:
              loads: "{{{{ after.stdout | int - before.stdout | int }}}}"
              results: "{{{{ [present, absent, removed, refused.failed] }}}}"
        """
    quick, stock = (
        machine.run({"site.yml": play(tasks)}, accelerate=each).succeeded()["outputs"]
        for each in (True, False)
    )
    assert (int(quick["loads"]), int(stock["loads"])) == (0, 2)
    assert quick["results"] == stock["results"]
    assert (quick["results"][2]["changed"], quick["results"][3]) == (True, True)
