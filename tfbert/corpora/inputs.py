"""The input of `predict`: JSON Lines, or one text a line."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfbert.config import MAX_TEXT_CHARS, check_length
from tfbert.corpora import files
from tfbert.errors import UserError

_MAX_LINE_CHARS = 16 * MAX_TEXT_CHARS  # room for the longest text with every character escaped in JSON


def record_batches(path: str | Path | None, keys: tuple[str, ...], encoding: str) -> Iterator[list[dict[str, Any]]]:
    """Records with a string under each of `keys`, as they arrive. Those before a bad line come before its error."""
    is_json = Path(path).suffix.lower() == ".jsonl" if path else None  # standard input goes by its first line
    if len(keys) > 1:
        is_json = True  # a plain line is only one text
    number = 0
    for lines in files.line_batches(path, encoding, _MAX_LINE_CHARS):
        if is_json is None:
            is_json = bool(re.match(r'\s*\{\s*"[^"]*"\s*:', lines[0]))
        batch = []
        for line in lines:
            number += 1
            if is_json and not line.strip():
                continue
            try:
                batch.append(_record(line, is_json, keys, f"{path or files.STDIN}:{number}"))
            except UserError:
                yield batch
                raise
        yield batch


def _record(line: str, is_json: bool, keys: tuple[str, ...], place: str) -> dict[str, Any]:
    record = _json_object(line, place) if is_json else {"text": line}
    for key in keys:
        if not isinstance(record.get(key), str):
            raise UserError(f'{place}: the line needs a string under "{key}".')
        check_length(record[key], place)
    return record


def _json_object(line: str, place: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise UserError(f"{place}: not valid JSON ({cause}). Put one object on a line.") from None
    if not isinstance(record, dict):
        raise UserError(f'{place}: each line must be one JSON object, such as {{"text": "..."}}.')
    return record
