"""Root folders that hosts start from, built once and cached."""

import fcntl
import hashlib
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from . import rootfs
from .codes import Code
from .errors import SandboxError, require_root, run_tool, tool

# This is Debian 12. It is fixed, so that `fitout try` and the tests give the same answer on every machine.
DEFAULT_SUITE = "bookworm"

# What every cloud image has and playbooks take for granted, short of Python.
_PACKAGES = "systemd,systemd-sysv,dbus,ca-certificates,curl,sudo,iproute2,procps"

# The files of a base that make installs cheaper than on a cloud image.
DPKG_SETTINGS = "etc/dpkg/dpkg.cfg.d/fitout"
APT_SETTINGS = "etc/apt/apt.conf.d/50fitout"

# A throwaway disk needs no fsync, translations or compressed indexes, which are most of apt's time.
_SETTINGS = {
    DPKG_SETTINGS: "force-unsafe-io\n",
    APT_SETTINGS: 'Acquire::Languages "none";\nDir::Cache::srcpkgcache "";\n',
}

# Where an ELF header has `e_machine`, and the names of the two values that fitout supports.
_E_MACHINE = slice(18, 20)
_PROCESSORS = {b"\x3e\0": "x86_64", b"\xb7\0": "arm64"}


def cached(folder: Path, build: Callable[[Path], None]) -> Path:
    """Returns `folder`, which `build` fills the first time. Other processes wait until it is complete."""
    # The folder is closed to other users, because a base holds set-user-id programs that nobody updates.
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            partial = folder.with_name(f"{folder.name}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            try:
                build(partial)
            except BaseException:
                shutil.rmtree(partial, ignore_errors=True)
                raise
            partial.rename(folder)
    return folder


def debian_base(
    cache_dir: Path, announce: Callable[[str], None] | None = None, suite: str = DEFAULT_SUITE
) -> Path:
    """A minimal Debian root with systemd and curl, and without Python or package lists."""
    require_root()
    recipe = hashlib.sha256(repr((_PACKAGES, _SETTINGS)).encode()).hexdigest()[:8]

    def build(root: Path) -> None:
        if announce:
            announce(f"Building a Debian {suite} base. This happens once and takes a minute or two")
        _debootstrap(suite, root)

    return cached(cache_dir.absolute() / f"debian-{suite}-{recipe}", build)


def given_base(source: Path, cache_dir: Path, announce: Callable[[str], None]) -> Path:
    """The user's own root folder, or their tarball unpacked in the cache, once it is known to be usable."""
    if source.is_file():
        root = _unpacked(source.resolve(), cache_dir, announce)
    elif source.is_dir():
        root = source.resolve()
    else:
        raise _bad_base(source, "there is no such folder or file")
    if cache_dir.resolve().is_relative_to(root):
        raise _bad_base(source, f"it holds fitout's cache, {cache_dir}")
    shell = rootfs.resolve(root, "/bin/sh")
    if not (shell.is_file() and rootfs.resolve(root, "/etc").is_dir()):
        raise _bad_base(source, "it is not a root file system, which has /etc and /bin/sh")
    theirs = _processor(shell)
    ours = _processor(Path(sys.executable))
    if theirs not in (None, ours):
        raise SandboxError(
            Code.SANDBOX_FOREIGN_ARCHITECTURE,
            f"cannot use {source} as a base: its programs are for {theirs}, and this machine is {ours}",
            f"use a base for {ours}, or run this on a machine of the base's kind",
        )
    return root


def _bad_base(source: Path, cause: str) -> SandboxError:
    return SandboxError(
        Code.SANDBOX_BAD_BASE,
        f"cannot use {source} as a base: {cause}",
        "give --base a root folder or a tarball of one, such as debootstrap or `docker export` makes",
    )


def _processor(program: Path) -> str | None:
    with program.open("rb") as file:
        header = file.read(_E_MACHINE.stop)
    if not header.startswith(b"\x7fELF"):
        return None
    return _PROCESSORS.get(header[_E_MACHINE], "another processor")


def _unpacked(tarball: Path, cache_dir: Path, announce: Callable[[str], None]) -> Path:
    def build(folder: Path) -> None:
        announce(f"Unpacking {tarball}")
        folder.mkdir()
        try:
            run_tool(
                "tar",
                *("--extract", "--numeric-owner", "--xattrs", "--xattrs-include=security.capability"),
                *(f"--file={tarball}", f"--directory={folder}"),
                attempt="unpack it",
                help="",
            )
        except SandboxError as error:
            raise _bad_base(tarball, error.message) from error

    with tarball.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    folder = cached(cache_dir / f"tarball-{digest[:16]}", build)
    # `tar cf rootfs.tar rootfs` puts everything one level down.
    match list(folder.iterdir()):
        case [only] if only.is_dir() and not only.is_symlink():
            return only
        case _:
            return folder


def _debootstrap(suite: str, root: Path) -> None:
    for name, text in _SETTINGS.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    # It runs in namespaces of its own, so that an interrupted debootstrap leaves nothing mounted.
    run_tool(
        "setpriv",
        *("--pdeathsig=KILL", tool("unshare"), "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"),
        *(tool("debootstrap"), "--variant=minbase", f"--include={_PACKAGES}", suite, root),
        attempt=f"build a Debian {suite} base in {root}",
        help="check that a Debian mirror is reachable and debian-archive-keyring is installed, or use --base",
    )
    forget_packages(root)
    # The id is left empty, so that each host makes its own.
    (root / "etc/machine-id").write_text("")
    (root / "var/lib/dbus/machine-id").unlink(missing_ok=True)
    (root / "etc/resolv.conf").write_text("")
    # The timers would fire at some random time, and hold apt's lock or take the processor.
    for timer in (root / "etc/systemd/system/timers.target.wants").iterdir():
        timer.unlink()


def forget_packages(root: Path) -> None:
    """Drops apt's lists and downloads, as the makers of cloud images do."""
    for pattern in ("var/lib/apt/lists/*_*", "var/cache/apt/archives/*.deb", "var/cache/apt/*.bin"):
        for file in root.glob(pattern):
            file.unlink()
