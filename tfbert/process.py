"""Two settings of the whole process, each changed for a moment."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet() -> Iterator[None]:
    """For native libraries that write their notices straight to descriptor 2, whatever their log level."""
    stderr = os.dup(2)
    with open(os.devnull, "w") as sink:
        os.dup2(sink.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


@contextmanager
def without_collection() -> Iterator[None]:
    """For work that makes many objects and keeps them. Looking through those for cycles can double its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
