"""Lets dpkg do without its syncs on a machine that is thrown away if it crashes, and syncs once instead.

`--force-unsafe-io` would leave the syncs of dpkg's database, which are some twenty for each package. So dpkg
gets a library in which they do nothing. The loader is told of it by an argument and not by LD_PRELOAD, so the
packages' scripts, and the services that those start, sync as they always do.
"""

import ctypes
import os
import re
from collections.abc import Iterator
from pathlib import Path

from fitout_runner.protocol.codes import Code
from fitout_runner.protocol.failure import Failure

# dpkg makes all of its syncs through these.
FUNCTIONS = ("fsync", "sync_file_range")
# The wrapper makes this file before dpkg leaves any out.
OWED = "sync-owed"
# These keep their files on a disk, though /proc/filesystems says that they need no device.
ALSO_ON_DISK = ("overlay", "zfs")


def catch_up(folder: Path) -> None:
    """Returns once all that the installs wrote is on the disk."""
    if not (folder / OWED).exists():
        return
    # sync(2) reports no error, and in a container it would wait for the whole machine's disks.
    syncfs = ctypes.CDLL(None, use_errno=True).syncfs
    for mount in _writable_disks():
        try:
            descriptor = os.open(mount, os.O_RDONLY | os.O_DIRECTORY)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        try:
            if syncfs(descriptor):
                cause = os.strerror(ctypes.get_errno())
                message = f"cannot sync {os.fsdecode(mount)} after the installs: {cause}; is the disk full?"
                raise Failure(Code.DISK, "host", message)
        finally:
            os.close(descriptor)
    (folder / OWED).unlink()


def _writable_disks() -> Iterator[bytes]:
    kinds = (line.split("\t") for line in Path("/proc/filesystems").read_text().splitlines())
    on_disk = {name.encode() for remark, name in kinds if remark != "nodev" or name in ALSO_ON_DISK}
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, mount, kind, options, *_ = line.split(b" ")
        if (kind in on_disk or mount == b"/") and options.startswith(b"rw"):
            yield re.sub(rb"\\([0-7]{3})", lambda escape: bytes([int(escape[1], 8)]), mount)
