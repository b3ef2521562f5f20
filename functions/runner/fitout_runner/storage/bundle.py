"""Fetches a bundle, and gives each run its files as they were published."""

import errno
import hashlib
import os
import shutil
import tarfile
import tempfile
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urlsplit

from fitout_runner.network import transfer
from fitout_runner.protocol.codes import Code
from fitout_runner.protocol.failure import DISK_ERRORS, Failure
from fitout_runner.storage.journal import boot_id
from fitout_runner.storage.state import ROOT_ONLY, State, fingerprint, remove


class Bundle:
    def __init__(self, state: State, source: dict[str, str]) -> None:
        # Without a URL the folder has been filled already, as it is in an image.
        self._url = source["url"]
        self._digest = source["sha256"]
        self.folder = state.bundles / self._digest
        self._archive = self.folder.with_suffix(".tar.gz")
        self._stamp = self.folder.with_suffix(".stamp")
        self.folder.mkdir(exist_ok=True)
        state.pin(self.folder)

    @property
    def _ahead(self) -> Path:
        """Files that were unpacked ahead are not synced, so they are trusted only in the same boot."""
        return self.folder.with_suffix(f".ahead-{boot_id()}")

    def fetch(self) -> None:
        """Downloads the archive unless it is here. It gets its name only once its digest is verified."""
        if self._archive.exists() or not self._url:
            return
        try:
            transfer.with_retries(self._download)
        except OSError as error:
            if error.errno in DISK_ERRORS:
                raise
            message = f"cannot download the bundle: {error}; check the instance's route or endpoint to S3"
            raise Failure(Code.DOWNLOAD, "host", message) from error

    def unpack(self) -> None:
        """Unpacks the archive, unless the folder is still exactly as it was unpacked.

        The folder's path is the same for every run, because playbooks write it into files.
        """
        if self._url and not (self._stamp.exists() and self._stamp.read_text() == fingerprint(self.folder)):
            self._fill()
        # Steps start in this folder, so a process of theirs that changes its user is already past the parent.
        self.folder.chmod(ROOT_ONLY)

    def unpack_ahead(self) -> None:
        """Unpacks the archive for `unpack` to take. It keeps out of the folder, which a run may be using."""
        if not self._url or self._stamp.exists() or self._ahead.exists():
            return
        draft = Path(tempfile.mkdtemp(dir=self.folder.parent, prefix=".part."))
        try:
            self._extract(draft)
            # A run, or another copy of this job, may have got there first.
            if not self._stamp.exists():
                with suppress(OSError):
                    draft.rename(self._ahead)
        finally:
            remove(draft)

    def _fill(self) -> None:
        for path in self.folder.iterdir():
            remove(path)
        if self._ahead.exists():
            # It loses its name first, so that a run that is killed here leaves no part for the next to take.
            taken = self._ahead.rename(self._ahead.with_name(f".part.{os.urandom(4).hex()}"))
            for path in list(taken.iterdir()):
                path.rename(self.folder / path.name)
            taken.rmdir()
        else:
            self._extract(self.folder)
        self._stamp.write_text(fingerprint(self.folder))

    def _extract(self, folder: Path) -> None:
        try:
            with tarfile.open(self._archive, "r|*") as archive:
                archive.extractall(folder, filter=_dated_now)
        except tarfile.TarError as error:
            raise Failure(
                Code.BAD_BUNDLE, "release", f"cannot unpack the bundle: {error}; publish again"
            ) from error
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            message = f"cannot unpack the bundle: {error}; make the project smaller, or the disk larger"
            raise Failure(Code.DISK, "release", message) from error

    def _local_path(self) -> str | None:
        parts = urlsplit(self._url)
        return unquote(parts.path) if parts.scheme == "file" else None

    def _open(self) -> AbstractContextManager[IO[bytes]]:
        path = self._local_path()
        return Path(path).open("rb") if path else transfer.request("GET", self._url)

    def _download(self) -> None:
        with tempfile.NamedTemporaryFile(dir=self.folder.parent, prefix=".part.") as part:
            with self._open() as source:
                shutil.copyfileobj(source, part)
                # http.client takes a connection that closed early for the end of the body.
                if getattr(source, "length", None):
                    raise OSError("the connection closed early")
            part.seek(0)
            with Path(part.name).open("rb") as saved:
                if hashlib.file_digest(saved, "sha256").hexdigest() != self._digest:
                    message = "the bundle does not match its digest; run fitout publish --repair"
                    raise Failure(Code.DIGEST, "release", message)
            os.fsync(part.fileno())
            # Another run may have fetched it meanwhile.
            with suppress(FileExistsError):
                os.link(part.name, self._archive)


def _dated_now(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
    """Dates a file now. Bundles all have one date, so rsync would skip a changed file of the same size."""
    return tarfile.tar_filter(member, folder).replace(mtime=time.time(), deep=False)
