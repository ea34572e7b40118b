"""Unlabelled text, a passage a line, read from the disk as it is needed."""

import array
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from tfbert.config import ReadOptions
from tfbert.corpora import inputs
from tfbert.display import Drawing
from tfbert.errors import UserError


class Passage(NamedTuple):
    text: str
    mask_seed: str  # decides which words are hidden

    @property
    def inputs(self) -> tuple[str, str]:
        return self.text, self.mask_seed

    @property
    def group(self) -> object:
        return hash(self.text)  # a split holds every group, and must not hold the corpus

    @property
    def labels(self) -> tuple[()]:
        return ()

    def drawing(self) -> Drawing:
        return Drawing(self.text)


@dataclass(frozen=True, eq=False)
class Passages(Sequence):
    """Indexed by a slice or an array, it gives another `Passages`."""

    spool: IO[bytes]  # the texts in UTF-8, whatever the file's format and encoding
    bounds: np.ndarray  # [passages, 2], in bytes
    mask_seed: str = "0"
    format = "a text a line"

    def __len__(self) -> int:
        return len(self.bounds)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | np.ndarray):
            return replace(self, bounds=self.bounds[index])
        start, end = self.bounds[index].tolist()
        return Passage(os.pread(self.spool.fileno(), end - start, start).decode(), self.mask_seed)


def read(path: Path, options: ReadOptions) -> Passages:
    spool, ends = tempfile.TemporaryFile(), array.array("q", [0])  # noqa: SIM115 (lives as long as the passages)
    for batch in inputs.record_batches(path, ("text",), options.encoding):
        for text in filter(None, (record["text"].strip(" \t\ufeff") for record in batch)):
            ends.append(ends[-1] + spool.write(text.encode(errors="replace")))
    spool.flush()
    if len(ends) == 1:
        raise UserError(f"{path} holds no text.")
    return Passages(spool, np.lib.stride_tricks.sliding_window_view(np.asarray(ends), 2))
