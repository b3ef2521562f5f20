"""What a task sends from within the controller. It is pickled, as it would be between processes.

So what arrives shares nothing with the task that either could change, and a value that a worker could not
send fails here too.
"""

import io
import pickle
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

from fitout_runner.controller.patches import declared


class Message:
    """A playbook's texts and their places are most of a result. They are immutable, and are not copied."""

    def __init__(self, content: object) -> None:
        self._shared: list[object] = []
        file = io.BytesIO()
        pickler = ForkingPickler(file)
        immutable = declared.TAGGED_TEXT.get(), declared.ORIGIN.get()
        pickler.dispatch_table = {**pickler.dispatch_table, **dict.fromkeys(immutable, self._share)}
        pickler.dump(content)
        self._pickled = file.getvalue()

    def _share(self, value: object) -> tuple[Callable[[int], object], tuple[int]]:
        self._shared.append(value)
        return _shared_value, (len(self._shared) - 1,)

    def read(self) -> Any:
        """Each call gives a new copy."""
        return _Reader(self._pickled, self._shared).load()

    def __bytes__(self) -> bytes:
        """A pickle that any process can read."""
        return pickle.dumps(self.read())

    def __reduce__(self) -> tuple[type[bytes], tuple[bytes]]:
        """The history is pickled for a reboot, and the next controller then finds plain bytes in it."""
        return bytes, (bytes(self),)


def _shared_value(index: int) -> object:
    """`_Reader` puts its own function in this one's place."""
    raise pickle.UnpicklingError(f"only its own message has the value {index}")


class _Reader(pickle.Unpickler):
    def __init__(self, pickled: bytes, shared: list[object]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._shared = shared

    def find_class(self, module: str, name: str) -> Any:
        return self._shared.__getitem__ if module == __name__ else super().find_class(module, name)
