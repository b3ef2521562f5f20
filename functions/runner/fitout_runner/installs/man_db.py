"""Updates the index of manual pages once, when the steps are over, and not after each install.

dpkg still runs man-db's trigger each time, so its database is as it would be. But the trigger gets a
`setpriv` that does nothing, and that is how it starts mandb.
"""

import subprocess
from contextlib import suppress
from pathlib import Path

from fitout_runner.steps.context import Context

TRIGGER = "/var/lib/dpkg/info/man-db.postinst"
# Each trigger that was put off leaves a file whose name begins so. It lasts until the index is updated.
OWED = "man-db-owed"
UPDATE = f"""
set -- {OWED}.*
[ ! -e "$1" ] || [ ! -x /usr/bin/mandb ] || {TRIGGER} triggered /usr/share/man
rm -f "$@"
"""


def start_update(context: Context, folder: Path) -> subprocess.Popen[bytes] | None:
    """Starts the update if one is owed. It may outlive the run, as no service needs the index."""
    if any(folder.glob(f"{OWED}.*")):
        # If it cannot start, it is still owed when the next run ends.
        with suppress(OSError):
            context.log.note("updating the index of manual pages")
            return subprocess.Popen(
                ["flock", ".", "/bin/sh", "-c", UPDATE],
                cwd=folder,
                env=context.env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
    return None


def await_update(context: Context, update: subprocess.Popen[bytes]) -> None:
    with suppress(subprocess.TimeoutExpired):
        update.wait(context.seconds_left)
