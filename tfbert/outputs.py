"""Where `predict` writes: standard output, a text file, or a .npy matrix that grows a row at a time."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from tfbert import folders
from tfbert.errors import UserError


class Matrix:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._shape = file, (0, 0)
        self.flush()

    def add(self, vector: Any) -> None:
        if not isinstance(vector, np.ndarray):
            raise UserError("A .npy file takes one embedding for each text. Write other results as .jsonl.")
        self._file.write(vector.astype("<f4").tobytes())
        self._shape = self._shape[0] + 1, len(vector)

    def flush(self) -> None:
        """The header is padded to one length whatever the shape, so it can be written again."""
        self._file.seek(0)
        np.lib.format.write_array_header_1_0(self._file, {"descr": "<f4", "fortran_order": False, "shape": self._shape})
        self._file.seek(0, 2)


@contextmanager
def writer(name: str | None) -> Iterator[Any]:
    """A file appears only when it is complete."""
    if name is None:
        yield sys.stdout
        return
    target = Path(name).expanduser()
    if target.exists():
        raise UserError(f"{target} already exists. Choose another --output, or delete it.")
    with folders.writing(target) as path:
        if target.suffix.lower() == ".npy":
            with path.open("wb") as file:
                yield Matrix(file)
        else:
            with path.open("w", encoding="utf-8") as text:
                yield text
