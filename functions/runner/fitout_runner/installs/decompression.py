"""Has idle processors decompress the packages that `dpkg --unpack --recursive FOLDER` will want.

dpkg decompresses one package at a time, which is a third of an install's work. apt has verified the packages
by now, and has put a numbered link to each in the folder. Working from the last, this program makes a plain
copy in memory and turns the link to it. dpkg finds the same files behind either link, so it does not matter
who gets to a package first.

It is run as a file, by the process that then becomes dpkg: `decompression.py PID DPKG_OPTION... FOLDER`.
"""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

# With more than these, dpkg could not unpack as fast as they decompress.
MAX_WORKERS = 4
# The copies may take this share of the available memory, leaving aside what dpkg and its scripts may need.
MEMORY_SHARE = 1 / 3
SPARED_BYTES = 256 * 2**20
# A smaller package takes dpkg less time than a copy would take to make.
MIN_PACKAGE_BYTES = 64 * 2**10
# Each copy is an open file, and a process may have only 1,024 of those.
MAX_COPIES = 500
# The workers get only the time that nothing else wants.
NICENESS = 19
CHUNK_BYTES = 2**20
POLL_SECONDS = 0.05
MFD_CLOEXEC = 1
CGROUPS = Path("/sys/fs/cgroup")
# Only the links in a folder that apt has made for the purpose are turned.
APTS_FOLDER = "apt-dpkg-install-"
# A package is an `ar` archive. Each member has a header, and is padded to an even length.
AR_MAGIC = b"!<arch>\n"
HEADER_BYTES = 60
NAME = slice(0, 16)
SIZE = slice(48, 58)
# dpkg lists a package's files here as it unpacks them.
FILE_LISTS = Path("/var/lib/dpkg/info")
LINK_NAME = re.compile(r"\d+-([^_]+)_[^_]+_([^_]+)\.deb")


class Copies:
    def __init__(self, dpkg: int, folder: Path, bytes_allowed: float) -> None:
        self._dpkg = dpkg
        self._links = sorted(folder.iterdir())
        self._bytes_left = bytes_allowed
        self._began = time.time()
        self.lock = threading.Lock()
        self._open: list[IO[bytes]] = []

    def work(self) -> None:
        # In Linux this holds for the thread, and for the programs that it starts.
        os.nice(NICENESS)
        # Whatever goes wrong, dpkg has the package itself, and reports anything that is wrong with it.
        with suppress(OSError, ValueError, IndexError, AttributeError):
            while not self._is_unpacked(link := self._links.pop()):
                if self._bytes_left <= 0 or len(self._open) >= MAX_COPIES:
                    return
                if link.is_symlink() and link.stat().st_size >= MIN_PACKAGE_BYTES:
                    self._replace(link)

    def _is_unpacked(self, link: Path) -> bool:
        found = LINK_NAME.fullmatch(link.name)
        lists = (
            [FILE_LISTS / f"{name}.list" for name in (found[1], ":".join(found.groups()))] if found else []
        )
        return any(each.exists() and each.stat().st_mtime > self._began for each in lists)

    def _replace(self, link: Path) -> None:
        # The runtime's Python is built for a C library too old to have this function.
        copy = os.fdopen(ctypes.CDLL(None).memfd_create(b"package", MFD_CLOEXEC), "wb")
        if not self._write_plain(link, copy):
            copy.close()
            return
        copy.flush()
        self._open.append(copy)
        target = Path(f"/proc/{os.getpid()}/fd/{copy.fileno()}")
        with self.lock:
            # apt is about to delete the folder, or /proc is that of another namespace.
            if os.getppid() != self._dpkg or not os.path.samestat(target.stat(), os.fstat(copy.fileno())):
                return
            # The draft is beside the folder, because dpkg may be listing that.
            draft = Path(f"{link.parent}.{os.urandom(8).hex()}")
            draft.symlink_to(target)
            try:
                draft.replace(link)
            finally:
                draft.unlink(missing_ok=True)

    def _write_plain(self, link: Path, copy: IO[bytes]) -> bool:
        with link.open("rb") as package:
            if package.read(len(AR_MAGIC)) != AR_MAGIC:
                return False
            copy.write(AR_MAGIC)
            while not (header := bytearray(package.read(HEADER_BYTES))).startswith(b"data.tar"):
                size = int(header[SIZE])
                if not 0 <= size <= CHUNK_BYTES:
                    return False
                copy.write(header + package.read(size + size % 2))
        # dpkg reads zstd and gzip about as fast as it writes their files.
        if not header.startswith(b"data.tar.xz"):
            return False
        place = copy.tell()
        copy.write(header)
        if not self._write_files(link, copy):
            return False
        size = copy.tell() - place - HEADER_BYTES
        copy.write(b"\n" * (size % 2))
        header[NAME] = b"%-16s" % b"data.tar"
        header[SIZE] = b"%-10d" % size
        copy.seek(place)
        copy.write(header)
        return len(header) == HEADER_BYTES

    def _write_files(self, link: Path, copy: IO[bytes]) -> bool:
        with subprocess.Popen(
            ["dpkg-deb", "--fsys-tarfile", link],
            # Each thread would take as much memory as the whole decoder.
            env=os.environ | {"DPKG_DEB_THREADS_MAX": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as decoder:
            assert decoder.stdout
            while chunk := decoder.stdout.read(CHUNK_BYTES):
                with self.lock:
                    self._bytes_left -= len(chunk)
                    if self._bytes_left < 0:
                        return False
                copy.write(chunk)
        return decoder.returncode == 0


def _bytes_allowed() -> float:
    available = [int(re.findall(r"MemAvailable: +(\d+) kB", Path("/proc/meminfo").read_text())[0]) * 1024]
    # The agent's service, or a container, may be allowed less than the machine has.
    own = CGROUPS / Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    for group in (own, *own.parents):
        with suppress(OSError, ValueError):
            limit, used = (int((group / name).read_text()) for name in ("memory.max", "memory.current"))
            available.append(limit - used)
    return (min(available) - SPARED_BYTES) * MEMORY_SHARE


def main(dpkg: int, folder: Path) -> None:
    workers = min(len(os.sched_getaffinity(0)) - 1, MAX_WORKERS)
    # debsig-verify checks a signature of the compressed files.
    if not workers or not folder.name.startswith(APTS_FOLDER) or shutil.which("debsig-verify"):
        return
    if (bytes_allowed := _bytes_allowed()) <= 0:
        return
    copies = Copies(dpkg, folder, bytes_allowed)
    with suppress(RuntimeError):
        for _ in range(workers):
            threading.Thread(target=copies.work, daemon=True).start()
    # The copies last only as long as this process.
    while os.getppid() == dpkg:
        time.sleep(POLL_SECONDS)
    with copies.lock:
        os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[-1]))
