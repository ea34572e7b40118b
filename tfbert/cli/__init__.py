"""The `tfbert` command: flags in, printed results out."""

import io
import logging
import os
import sys
from collections.abc import Sequence

from tfbert import display
from tfbert.cli import commands, flags
from tfbert.errors import UserError, log

_COMMANDS = {
    "train": flags.Command("train ner|qa|classifier|mlm", "Train a model.", commands.TrainOptions, commands.train),
    "predict": flags.Command("predict", "Write results as JSON Lines.", commands.PredictOptions, commands.predict),
    "evaluate": flags.Command("evaluate", "Score a model on a file.", commands.EvaluateOptions, commands.evaluate),
    "inspect": flags.Command("inspect", "Describe a data set.", commands.InspectOptions, commands.inspect),
    "export": flags.Command("export", "Write a SavedModel for TF Serving.", commands.ExportOptions, commands.export),
}


class _Harmless(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return display.harmless(super().format(record))


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 2 for a user's mistake."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # JSON is UTF-8 whatever the locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    handler = logging.StreamHandler()
    handler.setFormatter(_Harmless())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        flags.dispatch(_COMMANDS, list(sys.argv[1:] if argv is None else argv))
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (UserError, OSError) as error:
        print(display.harmless(f"tfbert: {error}"), file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("tfbert: interrupted.", file=sys.stderr)
        return 130
    finally:
        log.removeHandler(handler)
        log.propagate = True
    return 0
