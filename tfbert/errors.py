"""The one exception for a user's mistake, and the logger for notices."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("tfbert")


class UserError(ValueError):
    """A mistake that the user can mend. The message gives the place, the cause and the remedy."""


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
