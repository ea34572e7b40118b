"""Text files as lines, with errors that give the place."""

import codecs
import io
import sys
from collections.abc import Iterator
from pathlib import Path

from tfbert.config import MAX_TEXT_CHARS
from tfbert.errors import UserError

STDIN = "standard input"
_BLOCK_BYTES = 1 << 16
_MAX_LINE_CHARS = 500 * MAX_TEXT_CHARS  # a whole JSON file can be one line


def line_batches(path: str | Path | None, encoding: str, longest: int = _MAX_LINE_CHARS) -> Iterator[list[str]]:
    """The lines of a file, or of standard input, handed on as soon as they have arrived."""
    try:
        "".encode(encoding)
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError:
        raise UserError(f"--encoding={encoding} is not a known encoding. Try gb18030, cp1252 or utf-16.") from None
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(codec)(), translate=True)
    done, rest = 0, io.StringIO()  # the line that is still arriving
    try:
        with open(path or sys.stdin.fileno(), "rb", buffering=0, closefd=bool(path)) as file:
            while block := file.read(_BLOCK_BYTES):
                first, *others = decoder.decode(block).split("\n")
                rest.write(first)
                if rest.tell() > longest:
                    raise UserError(f"{path or STDIN}:{done + 1}: the line is over {longest:,} characters. Split it.")
                if others:
                    yield [rest.getvalue(), *others[:-1]]
                    done, rest = done + len(others), io.StringIO()
                    rest.write(others[-1])
            if last := rest.getvalue() + decoder.decode(b"", final=True):
                yield [last.removesuffix("\n")]
    except UnicodeError as error:
        line = done + 1 + (error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0)
        raise UserError(
            f"{path or STDIN}:{line}: this is not {encoding} text. Save the file as UTF-8, or name its encoding with "
            "--encoding (gb18030, cp1252, utf-16, ...)."
        ) from None
    except OSError as error:
        raise UserError(f"Cannot read {path or STDIN}: {error.strerror}.") from None


def read_lines(path: str | Path, encoding: str) -> list[str]:
    return [line for batch in line_batches(path, encoding) for line in batch]
