"""Writes the script that apt starts in place of dpkg. Whatever else it does, it ends by becoming dpkg."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fitout_runner.host.packages import APT_GET
from fitout_runner.installs import man_db, stub_library, syncing
from fitout_runner.protocol.job import Job
from fitout_runner.steps.context import Context

DPKG = "/usr/bin/dpkg"
# Where SELinux is on, its policy says which programs apt may start.
SELINUX = Path("/sys/fs/selinux/enforce")

# apt gives `--status-fd` to each call that changes packages.
START = """\
#!/bin/sh
unset APT_CONFIG
case " $* " in
*" --root"* | *" --instdir"* | *" --admindir"* | *" --no-act "* | *" --dry-run "* | *" --simulate "*)
  exec {dpkg} "$@" ;;
*" --status-fd "*) [ -w {settings} ] || exec {dpkg} "$@" ;;
*) exec {dpkg} "$@" ;;
esac
"""
# An update that an earlier run began could miss pages that arrive under it. apt leaves the triggers to its
# last call, and man-db's is taken out of that call.
PUT_OFF_MAN_DB = """\
flock -w 60 {folder} true 2>/dev/null
case " $* " in
*" --no-triggers "*) ;;
*" --configure --pending "*)
  if grep -qs '^Triggers-Pending:.* /usr/share/man\\b' /var/lib/dpkg/status &&
    grep -qs setpriv {trigger} && true 2>/dev/null >{index_owed}.$$; then
    PATH={for_man_db}:$PATH {dpkg} --no-triggers --triggers-only man-db 2>/dev/null
  fi ;;
esac
"""
# A loader that cannot load the library may only complain, so it is tried first.
SKIP_SYNCS = """\
if true 2>/dev/null >{sync_owed}; then
  [ -n "$({loader} {dpkg} --version 2>&1 >/dev/null || echo failed)" ] || exec {loader} {dpkg} "$@"
  exec {dpkg} --force-unsafe-io "$@"
fi
"""
END = 'exec {dpkg} "$@"\n'


@contextmanager
def accelerated(context: Context, folder: Path) -> Iterator[None]:
    """Within this, the steps' own calls of apt are accelerated if the job allows it."""
    job = context.job
    if job.check or job.offline or job.phase == "terminate":
        yield
        return
    settings = context.packages.apt_settings
    # The scratch folder may have come back from a reboot.
    settings.unlink(missing_ok=True)
    if job.accelerate and Path(APT_GET).exists() and Path(DPKG).exists() and not SELINUX.exists():
        # A run may have come to make room on a full disk.
        with suppress(OSError):
            _install(job, folder, settings)
    try:
        yield
    finally:
        with suppress(OSError):
            settings.unlink()
        update = man_db.start_update(context, folder)
    if update and job.seal:
        man_db.await_update(context, update)
    syncing.catch_up(folder)


def _install(job: Job, folder: Path, settings: Path) -> None:
    """The wrapper outlasts the run, so that an apt that a step has left in the background can finish."""
    parts = [START, PUT_OFF_MAN_DB]
    paths = {
        "folder": folder,
        "settings": settings,
        "sync_owed": folder / syncing.OWED,
        "index_owed": folder / man_db.OWED,
        "for_man_db": folder / "for-man-db",
    }
    _write(paths["for_man_db"] / "setpriv", b"#!/bin/sh\n")
    words = {name: shlex.quote(str(path)) for name, path in paths.items()}
    if job.disposable and (processor := stub_library.PROCESSORS.get(os.uname().machine)):
        parts.append(SKIP_SYNCS)
        words["loader"] = _loader_without_syncs(processor, folder)
    # apt names this path when dpkg fails, and a playbook may look for the usual one in that message.
    wrapper = folder / DPKG.lstrip("/")
    _write(wrapper, "".join([*parts, END]).format(dpkg=DPKG, trigger=man_db.TRIGGER, **words).encode())
    # The folder's file system may forbid programs.
    if os.access(wrapper, os.X_OK):
        _write(settings, f'Dir::Bin::dpkg "{wrapper}";\n'.encode())


def _loader_without_syncs(processor: stub_library.Processor, folder: Path) -> str:
    library = folder / "no-syncs.so"
    _write(library, stub_library.build(processor, syncing.FUNCTIONS))
    # A process is named after the file that was started, and scripts look for one that is named dpkg.
    loader = folder / "loader/dpkg"
    if not loader.is_symlink():
        loader.parent.mkdir(exist_ok=True)
        loader.symlink_to(processor.loader)
    return shlex.join([str(loader), "--preload", str(library)])


def _write(path: Path, content: bytes) -> None:
    if path.exists() and path.read_bytes() == content:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".new")
    draft.write_bytes(content)
    draft.chmod(0o755)
    draft.replace(path)
