"""Hosts behave like small real machines, and vanish without trace."""

import http.server
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import fitout_sandbox
from fitout_sandbox import Host, Network, SandboxError
from support.leftovers import descendants, mounts_under, still_running
from support.waiting import eventually

BOOT_ID = "/proc/sys/kernel/random/boot_id"

SERVICE = """
[Service]
ExecStart=/bin/sleep infinity
ExecStop=/bin/touch /var/lib/demo/stopped
User=nobody
StateDirectory=demo
PrivateTmp=yes
ProtectSystem=strict
ProtectProc=invisible
[Install]
WantedBy=multi-user.target
"""


def sh(host, script):
    return host.run(["sh", "-ec", script], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


class Hello(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"hello")


@pytest.fixture(scope="module")
def port():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hello) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture(scope="module")
def network(tmp_path_factory, port):
    with Network(tmp_path_factory.mktemp("network"), forward=[port], mirror=True) as network:
        yield network


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    (folder / "note").write_text("ours")
    return folder


@pytest.fixture(scope="module")
def host(base, network, shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("with, odd: name")
    with Host(base, folder, network, hostname="a", binds={shared: "/opt/shared"}) as host:
        yield host


def test_host_boots_like_a_fresh_cloud_image(host):
    assert sh(host, "systemctl is-system-running") == "running"
    assert sh(host, "hostname; hostname -i").split() == ["a", host.address]
    assert sh(host, "sudo -u nobody id -un") == "nobody"
    assert sh(host, "command -v python3 || true") == ""


def test_command_gets_exactly_its_environment(host):
    done = host.run(["/usr/bin/env"], env={"ONLY": "a b=$c"}, capture_output=True, text=True)
    assert done.stdout == "ONLY=a b=$c\n"


def test_apt_has_no_lists_until_it_updates_through_the_relay(host):
    assert host.run(["apt-cache", "show", "hello"], capture_output=True).returncode != 0
    sh(host, "apt-get update && apt-get install -y hello")
    assert sh(host, "hello") == "Hello, world!"


def test_only_forwarded_ports_of_the_machine_are_reachable(host, port):
    assert sh(host, f"curl -sS http://127.0.0.1:{port}") == "hello"
    with socket.create_server(("127.0.0.1", 0)) as other:
        could_not_connect = 7
        url = f"http://127.0.0.1:{other.getsockname()[1]}"
        assert host.run(["curl", "-s", url]).returncode == could_not_connect


def test_router_has_no_way_out_unless_asked(network):
    routes = subprocess.check_output(["nsenter", f"-t{network.router}", "-n", "ip", "route"], text=True)
    assert "bridge0" in routes
    assert "default" not in routes


def test_hosts_reach_each_other_and_share_no_files(host, base, network, tmp_path):
    sh(host, "touch /tmp/from-a /run/from-a /etc/from-a")
    sh(host, "systemd-run systemd-socket-activate --listen=7000 --accept --inetd echo from a")
    eventually(lambda: ":7000" in sh(host, "ss -ltn"))
    with Host(base, tmp_path, network, hostname="b") as other:
        assert sh(other, f"bash -c 'cat </dev/tcp/{host.address}/7000'") == "from a"
        assert sh(other, "find /tmp /run /etc -xdev -name from-a") == ""
        assert sh(other, "cat /etc/machine-id") != sh(host, "cat /etc/machine-id")


def test_reboot_keeps_the_disk_and_starts_enabled_services(base, network, tmp_path):
    with Host(base, tmp_path, network) as host:
        host.path("/etc/systemd/system/demo.service").write_text(SERVICE)
        sh(host, "systemctl enable --now demo; touch /run/before")
        before = host.path(BOOT_ID).read_text()
        host.stop()
        assert host.path("/var/lib/demo/stopped").exists()
        with pytest.raises(SandboxError, match="is stopped"):
            host.run(["true"])
        host.start()
        assert sh(host, "systemctl is-active demo") == "active"
        assert not host.path("/run/before").exists()
        assert host.path(BOOT_ID).read_text() not in (before, Path(BOOT_ID).read_text())


@pytest.mark.parametrize("ending", ["stop", "shuts itself down", "close"])
def test_command_that_still_runs_does_not_hold_the_host_up(base, network, tmp_path, ending):
    with Host(base, tmp_path, network) as host, ThreadPoolExecutor() as pool:
        script = f"echo; {'kill -STOP $$;' if ending == 'close' else ''} exec sleep infinity"
        command = host.popen(["sh", "-c", script], stdout=subprocess.PIPE)
        command.stdout.readline()
        try:
            if ending == "shuts itself down":
                host.run(["systemctl", "reboot"])
            else:
                pool.submit(getattr(host, ending)).result(timeout=120)
            assert command.wait(timeout=120) < 0
        finally:
            command.kill()
        eventually(lambda: not host.running)


def test_snapshot_is_a_base(host, network, tmp_path):
    sh(host, "echo kept >/etc/baked; rm /etc/issue")
    with Host(host.snapshot(tmp_path / "image"), tmp_path, network) as child:
        assert sh(child, "cat /etc/baked; test ! -e /etc/issue") == "kept"


def test_path_follows_links_as_the_host_would(host, tmp_path):
    sh(host, f"mkdir -p {tmp_path}; ln -s {tmp_path} /absolute; ln -s ../../..{tmp_path} /relative")
    host.path("/absolute/one").touch()
    host.path("/relative/two").touch()
    assert sh(host, f"ls {tmp_path}").split() == ["one", "two"]
    assert list(tmp_path.iterdir()) == []


def test_host_cannot_change_the_machines_files(host, base, shared):
    sh(host, "echo changed >/etc/debian_version")
    assert (base / "etc/debian_version").read_text() != "changed\n"
    assert host.run(["mount", "-o", "remount,bind,rw", "/opt/shared"]).returncode != 0
    assert host.run(["sh", "-c", "echo theirs >/opt/shared/note"]).returncode != 0
    assert sh(host, "cat /opt/shared/note") == (shared / "note").read_text() == "ours"
    assert sh(host, "find /dev -type b") == ""
    assert host.run(["mknod", "/tmp/null", "c", "1", "3"]).returncode != 0


def test_host_cannot_change_kernel_settings(host):
    # Asking whether a write would be allowed, so that a failure of this test changes nothing either.
    assert sh(host, "find /proc/sys -path /proc/sys/net -prune -o -type f -writable -print") == ""
    assert sh(host, "find /sys/kernel /sys/module /proc/irq -type f -writable") == ""
    assert host.run(["mount", "-o", "remount,bind,rw", "/proc/sys"]).returncode != 0
    assert host.run(["unshare", "--pid", "--fork", "--mount-proc", "true"]).returncode != 0


def test_hosts_root_has_no_power_over_the_clock_modules_or_firewall(host):
    # The kernel checks the first two in the machine's user namespace, and the last in its network's owner.
    for kind in ("user", "net"):
        assert sh(host, f"readlink /proc/1/ns/{kind}") != str(Path(f"/proc/self/ns/{kind}").readlink())
        assert sh(host, f"readlink /proc/1/ns/{kind}") == sh(host, f"readlink /proc/self/ns/{kind}")


def test_network_settings_are_the_hosts_own(host):
    setting = Path("/proc/sys/net/ipv4/tcp_fin_timeout")
    ours = int(setting.read_text())
    assert sh(host, f"echo {ours + 1} >{setting}; cat {setting}") == str(ours + 1)
    assert int(setting.read_text()) == ours


OWNER = """
import sys
from pathlib import Path
from fitout_sandbox import Host, Network

base, work = map(Path, sys.argv[1:])
with Network(work, outbound=True) as network, Host(base, work, network) as host:
    host.popen(["sleep", "infinity"])
    print(host.command_line([], {}, "/")[3], flush=True)
    input()
"""


@pytest.mark.parametrize("ending", ["close", "kill", "kill its group"])
def test_nothing_outlives_the_owner(base, tmp_path, ending):
    with subprocess.Popen(
        [sys.executable, "-B", "-c", OWNER, base, tmp_path],
        cwd=Path(fitout_sandbox.__file__).parent.parent,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as owner:
        cgroup = Path(owner.stdout.readline()).parent
        assert (cgroup / "init.scope").is_dir()
        family = descendants(owner.pid)
        assert mounts_under(tmp_path) == []
        if ending == "close":
            owner.communicate("\n")
        else:
            (os.kill if ending == "kill" else os.killpg)(owner.pid, 9)
    eventually(lambda: not still_running(family))
    assert not cgroup.exists()
    assert list(tmp_path.glob("disk-*")) == []


def test_only_a_host_that_is_asked_to_sync_does_so(host, base, network, tmp_path):
    def shortcuts(host):
        settings = sh(host, "findmnt -no OPTIONS /; find /etc/dpkg -type f -exec cat {} +")
        return [word for word in ("volatile", "force-unsafe-io") if word in settings]

    with Host(base, tmp_path, network, syncs=True) as syncing:
        assert shortcuts(syncing) == []
    assert shortcuts(host) == ["volatile", "force-unsafe-io"]
