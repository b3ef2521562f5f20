"""Cached root folders for hosts, so that tests spend time on apt only when apt is what they test."""

import hashlib
import os
import tempfile
from pathlib import Path

from fitout_sandbox import Host, Network, debian_base
from fitout_sandbox.bases import APT_SETTINGS, DEFAULT_SUITE, cached, forget_packages

_INSTALL = 'apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@"'

# What the recipe of Debian 12's EC2 image adds, less the kernel, cloud-init and what manages the network.
_CLOUD_PACKAGES = (
    *("apt-listchanges", "apt-utils", "bash-completion", "bind9-host", "ethtool", "less", "locales"),
    *("man-db", "manpages", "nano", "netbase", "openssh-server", "pciutils", "psmisc", "python3"),
    *("python3-apt", "reportbug", "screen", "socat", "tcpdump", "traceroute", "uuid-runtime", "vim"),
    *("whiptail", "xz-utils", "zstd"),
)


def dev_cache():
    folder = Path(os.environ.get("FITOUT_DEV_CACHE") or Path.home() / ".cache/fitout-dev")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def base_with(*debian_packages, suite=DEFAULT_SUITE):
    """The Debian base with these packages installed, without recommended ones and without package lists."""
    base = debian_base(dev_cache() / "bases", suite=suite)
    if not debian_packages:
        return base
    return cached(_folder_for(base, debian_packages), lambda root: _install(base, debian_packages, root))


def cloud_image_base():
    """A base on which installs cost what they do on Debian's cloud image, if its host also syncs."""
    base = base_with()

    def build(root):
        _install(base, _CLOUD_PACKAGES, root)
        # Without these settings, apt fetches translations and keeps both of its caches.
        (root / APT_SETTINGS).unlink()
        # man-db's timer would take the processor at some random time.
        for timer in (root / "etc/systemd/system/timers.target.wants").iterdir():
            timer.unlink()
        # Ansible's `cache_valid_time` goes by this time, and an image is never new.
        os.utime(root / "var/lib/apt/lists", (0, 0))

    folder = _folder_for(base, _CLOUD_PACKAGES)
    return cached(folder.with_name(f"{folder.name}-cloud"), build)


def _folder_for(base, packages):
    digest = hashlib.sha256(" ".join(sorted(set(packages))).encode()).hexdigest()[:8]
    return base.with_name(f"{base.name}-{digest}")


def _install(base, packages, root):
    with (
        tempfile.TemporaryDirectory(dir=base.parent) as work,
        Network(Path(work), mirror=True) as network,
        Host(base, Path(work), network) as host,
    ):
        done = host.run(["sh", "-c", _INSTALL, "sh", *packages], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        host.stop()
        host.snapshot(root)
    forget_packages(root)
    (root / "etc/machine-id").write_text("")
