"""Text files as lines, with errors that give the place."""

import codecs
import io
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfbert.config import MAX_TEXT_CHARS
from tfbert.errors import UserError

STDIN = "standard input"
_BLOCK_BYTES = 1 << 16
_MAX_LINE_CHARS = 16 * MAX_TEXT_CHARS  # room for the longest text with every character escaped in JSON


def line_batches(path: str | Path | None, encoding: str, any_length: bool = False) -> Iterator[list[str]]:
    """The lines of a file, or of standard input, handed on as soon as they have arrived."""
    try:
        "".encode(encoding)
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    except LookupError:
        raise UserError(f"--encoding={encoding} is not a known encoding. Try gb18030, cp1252 or utf-16.") from None
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(codec)(), translate=True)
    done, rest = 0, ""
    try:
        with open(path or sys.stdin.fileno(), "rb", buffering=0, closefd=bool(path)) as file:
            while block := file.read(-1 if any_length else _BLOCK_BYTES):
                first, *others = decoder.decode(block).split("\n")
                *lines, rest = rest + first, *others
                if len(rest) > _MAX_LINE_CHARS and not any_length:
                    raise UserError(
                        f"{path or STDIN}:{done + 1}: the line is over {_MAX_LINE_CHARS:,} characters long."
                    )
                if lines:
                    done += len(lines)
                    yield lines
            if rest := rest + decoder.decode(b"", final=True):
                yield [rest.removesuffix("\n")]
    except UnicodeError as error:
        line = done + 1 + (error.object.count(b"\n", 0, error.start) if isinstance(error, UnicodeDecodeError) else 0)
        raise UserError(
            f"{path or STDIN}:{line}: this is not {encoding} text. Save the file as UTF-8, or name its encoding with "
            "--encoding (gb18030, cp1252, utf-16, ...)."
        ) from None
    except OSError as error:
        raise UserError(f"Cannot read {path or STDIN}: {error.strerror}.") from None


def read_lines(path: str | Path, encoding: str, any_length: bool = False) -> list[str]:
    return [line for batch in line_batches(path, encoding, any_length) for line in batch]


def looks_like_json(line: str) -> bool:
    return bool(re.match(r'\s*\[?\s*\{\s*"[^"]*"\s*:', line))


def json_object(line: str, place: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{place}: not valid JSON ({getattr(error, 'msg', error)}). Put one object on a line."
        ) from None
    if not isinstance(record, dict):
        raise UserError(f'{place}: each line must be one JSON object, such as {{"text": "..."}}.')
    return record
