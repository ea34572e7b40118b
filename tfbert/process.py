"""Settings of the whole process, each changed for a moment."""

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STDERR_LOCK = threading.RLock()  # or a second thread would save the first one's sink, and put that back for good


@contextmanager
def quiet() -> Iterator[None]:
    """For native libraries that write their notices straight to descriptor 2, whatever their log level."""
    with _STDERR_LOCK, open(os.devnull, "w") as sink:
        stderr = os.dup(2)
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


@contextmanager
def without_packages(*names: str) -> Iterator[None]:
    """As if they were not installed, for a library that imports each optional package that it finds."""
    hidden = [name for name in names if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
