"""The timed runs of playbooks, which a file can carry from one use of the benchmark to the next."""

import json
from dataclasses import asdict

from bench.runs import Run


class Samples:
    """New runs take the place of the file's runs of the same case. Its other cases stay."""

    def __init__(self, file):
        self._file = file
        self._new = {}
        kept = json.loads(file.read_text()) if file and file.exists() else {}
        self._kept = {case: [Run(**run) for run in runs] for case, runs in kept.items()}

    def add(self, case, run):
        self._new.setdefault(case, []).append(run)
        if self._file:
            cases = {case: list(map(asdict, runs)) for case, runs in (self._kept | self._new).items()}
            self._file.write_text(json.dumps(cases, indent=1))

    def of(self, case):
        return (self._kept | self._new).get(case, [])
