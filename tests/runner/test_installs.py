"""Accelerated installs, with the real apt, dpkg and man-db, and a small mirror in the host."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from fitout_runner.host.packages import calls_only_apt
from fitout_runner.installs import stub_library, syncing
from runner.machine import booted, play
from runner.package_mirror import DAMAGED, PORT, SET, SINGLES
from support.bases import base_with
from support.puppet import keep_facter_local
from support.waiting import eventually

FILES = {
    # Only the proxy can reach this mirror.
    "/etc/apt/sources.list": "deb [trusted=yes] http://127.0.0.1:9/ ./\n",
    "/etc/apt/apt.conf.d/99proxy": f'Acquire::http::Proxy "http://127.0.0.1:{PORT}";\n',
    "/usr/bin/mandb": '#!/bin/sh\necho >>/tmp/mandb-runs\nexec /usr/bin/mandb.real "$@"\n',
    "/srv/mirror.py": Path(__file__).with_name("package_mirror.py").read_text(),
}
INSTALLS = "/var/lib/fitout/installs"
INSTALL_SET = f"apt-get install -y {' '.join(SET)}"
LIST_ETC = "find /etc -type f,l -printf '%p %C@\\n'"


@pytest.fixture(scope="module")
def host(runtime, cloud, tmp_path_factory):
    base = base_with("man-db", "puppet-agent", "python3-apt")
    with booted(base, tmp_path_factory.mktemp("installs"), runtime.folder, cloud) as machine:
        keep_facter_local(machine.host.path("/"))
        machine.prepare("mv /usr/bin/mandb /usr/bin/mandb.real")
        for path, text in FILES.items():
            machine.write(path, text)
        machine.prepare("systemd-run python3 /srv/mirror.py")
        eventually(lambda: machine.has("/srv/mirror/Packages"))
        yield machine


@pytest.fixture
def machine(host):
    eventually(lambda: not host.shell(f"ls {INSTALLS}/man-db-owed.*"))
    host.prepare(
        f"""
        rm -rf /run/seen /run/requests /var/cache/apt/archives/*.deb
        dpkg --purge {" ".join(SET + SINGLES)}
        install -o man /dev/null /tmp/mandb-runs
        """
    )
    return host


def skipped_syncs(machine, package):
    return "no-syncs.so" in machine.read(f"/run/seen/{package}.dpkg")


def index_updates(machine):
    eventually(lambda: not machine.shell(f"ls {INSTALLS}/man-db-owed.*"))
    return machine.read("/tmp/mandb-runs").count("\n")


def is_indexed(machine, package):
    return "a test" in machine.shell(f"whatis {package}")


def test_an_accelerated_install_leaves_what_a_plain_one_does(machine):
    script = f"{INSTALL_SET} && apt-get install -y single0 && {LIST_ETC} >/run/etc"
    state = "cat /var/lib/dpkg/status /var/lib/dpkg/info/part*; ls /var/cache/apt/archives/*; cat /opt/part*"
    machine.run({"go.sh": script}, accelerate=False, disposable=True).succeeded()
    assert (index_updates(machine), skipped_syncs(machine, "part0")) == (2, False)
    plain = (machine.shell(state), machine.read("/run/etc"), machine.read("/run/seen/part0.env"))

    machine.prepare(f"dpkg -P {' '.join(SET)} single0; apt-get clean")
    machine.prepare("install -o man /dev/null /tmp/mandb-runs; rm /var/cache/man/index.db")
    machine.run({"go.sh": f"{script} && ls {INSTALLS}/sync-owed"}, disposable=True).succeeded()
    assert (index_updates(machine), skipped_syncs(machine, "part0")) == (1, True)
    assert (machine.shell(state), machine.read("/run/etc")) == plain[:2]
    assert names(machine.read("/run/seen/part0.env")) == names(plain[2])
    assert machine.read("/run/seen/part0.dpkg").startswith("dpkg\n")
    assert "no-syncs.so" not in machine.read("/run/seen/part0.own")
    assert not machine.has(f"{INSTALLS}/sync-owed")
    assert is_indexed(machine, "part6")
    assert is_indexed(machine, "single0")


def names(environment):
    return {line.partition("=")[0] for line in environment.splitlines()}


def test_each_kind_of_step_is_accelerated_where_it_starts_only_apt(machine):
    machine.prepare("touch /run/own.conf; rm -f /var/lib/apt/lists/*_*; touch -d @0 /var/lib/apt/lists")
    files = {
        "site.yml": play(
            """
            - apt: {update_cache: true, cache_valid_time: 3600}
            - package: {name: single0}
            - shell: apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y single1
            - shell: apt-get install -y single2 && test -z "$APT_CONFIG"
            - {apt: {name: single3}, environment: {APT_CONFIG: /run/own.conf}}
            """
        ),
        "go.sh": """
            sudo apt-get install -y single4
            sudo DEBIAN_FRONTEND=noninteractive apt install -y single5
            /usr/bin/apt-get install -y single6
            apt-get -c /run/own.conf install -y single7
            test -z "$APT_CONFIG$(sudo printenv APT_CONFIG)"
            """,
        "site.pp": """
            package { 'single8': ensure => installed }
            -> exec { '/usr/bin/test -z "$APT_CONFIG"': provider => shell }
            """,
    }
    ended = machine.run(files, disposable=True)
    ended.succeeded()
    assert "refreshing the package index" not in ended.log
    assert [number for number in range(9) if skipped_syncs(machine, f"single{number}")] == [0, 1, 4, 5, 8]


def test_a_machine_that_is_kept_keeps_its_syncs_and_a_failed_run_updates_the_index(machine):
    machine.prepare("rm -f /var/cache/man/index.db")
    ended = machine.run({"go.sh": f"apt-get install -y single0; {INSTALL_SET} {DAMAGED}"})
    ended.failed("script-failed")
    assert "/usr/bin/dpkg returned an error code (1)" in ended.log
    assert not machine.has(f"/opt/{DAMAGED}")
    assert not skipped_syncs(machine, "single0")
    assert "unsafe" not in machine.read("/run/seen/single0.options")
    assert (index_updates(machine), is_indexed(machine, "single0")) == (1, True)


def test_a_task_is_told_of_dpkgs_failure_in_apts_usual_words(machine):
    tasks = f"""
        - ansible.builtin.apt: {{name: {DAMAGED}}}
          register: tried
          failed_when: false
        - ansible.builtin.assert:
            that:
              - said in tried.msg and said in tried.stderr and said in tried.stderr_lines
          vars:
            said: "E: Sub-process /usr/bin/dpkg returned an error code (1)"
        """
    machine.run({"site.yml": play(tasks)}).succeeded()


def test_the_wrapper_gives_way_to_a_failed_library_and_to_the_machines_own_dpkg(machine):
    script = f"""
        echo damaged >{INSTALLS}/no-syncs.so
        apt-get install -y single0
        printf '#!/bin/sh\\nexec /usr/bin/dpkg --force-confdef "$@"\\n' >/opt/dpkg; chmod +x /opt/dpkg
        echo 'Dir::Bin::dpkg "/opt/dpkg";' >/etc/apt/apt.conf.d/99own
        apt-get install -y single1
        rm /etc/apt/apt.conf.d/99own
        """
    ended = machine.run({"go.sh": script}, disposable=True)
    ended.succeeded()
    assert "no-syncs.so" not in ended.log
    assert "--force-unsafe-io" in machine.read("/run/seen/single0.options")
    assert "--force-confdef" in machine.read("/run/seen/single1.options")
    assert not skipped_syncs(machine, "single1")


def test_the_next_run_makes_up_for_a_killed_one_and_asks_no_mirror(machine):
    job = machine.job({"go.sh": "apt-get install -y single1; echo installed it; sleep 600"}, disposable=True)
    process = machine.start(job)
    eventually(lambda: "installed it" in machine.log_so_far(job))
    assert skipped_syncs(machine, "single1")
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    eventually(lambda: not machine.has("/var/lib/fitout/scratch"))
    assert machine.has(f"{INSTALLS}/sync-owed")
    assert not machine.read("/tmp/mandb-runs")
    # This is what an apt that was started during the run would go on to do.
    machine.prepare(f"apt-get install -y -o Dir::Bin::dpkg={INSTALLS}/usr/bin/dpkg single0")
    assert not skipped_syncs(machine, "single0")

    machine.prepare("rm /run/requests")
    machine.run({"go.sh": "true"}).succeeded()
    assert index_updates(machine) == 2
    assert not machine.has(f"{INSTALLS}/sync-owed")
    assert not machine.has("/run/requests")


def test_the_library_takes_away_the_syncs_of_a_program_and_not_of_its_children(tmp_path):
    processor = stub_library.PROCESSORS[os.uname().machine]
    library = tmp_path / "no-syncs.so"
    library.write_bytes(stub_library.build(processor, syncing.FUNCTIONS))
    # The real functions refuse a descriptor that is not open.
    probe = "import ctypes; c = ctypes.CDLL(None); print(c.fsync(-1), c.sync_file_range(-1, 0, 0, 0))"
    child = f"import subprocess; subprocess.run([{sys.executable!r}, '-c', {probe!r}])"
    command = [processor.loader, "--preload", library, sys.executable, "-uc", f"{probe}; {child}"]
    assert subprocess.check_output(command, text=True) == "0 0\n-1 -1\n"


@pytest.mark.parametrize(
    ("text", "is_only_apt"),
    [
        ("apt-get update\napt install -y \\\n  a b", True),
        ("/usr/bin/apt-get -o Dpkg::Options::=--force-confold upgrade; apt clean", True),
        ("apt-get install a && a --daemon", False),
        ("apt-get install a || a", False),
        ("apt-get install $(a)", False),
        ("apt-get install a &", False),
        ("apt-get -o DPkg::Chroot-Directory=/srv install a", False),
        ("apt-key list", False),
        ("", False),
    ],
)
def test_a_command_that_starts_more_than_apt_is_not_accelerated(text, is_only_apt):
    assert calls_only_apt(text) == is_only_apt
