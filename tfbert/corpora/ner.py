"""NER files of either kind: columns, or JSON Lines with character spans."""

import re
from itertools import pairwise
from pathlib import Path
from typing import Any

from tfbert import scripts
from tfbert.config import ReadOptions, check_length
from tfbert.corpora import conll, files
from tfbert.corpora.spans import Span, TaggedText
from tfbert.errors import UserError

_TOKEN = re.compile(rf"{scripts.IDEOGRAPH.pattern}|(?:(?!{scripts.IDEOGRAPH.pattern})\w)+|\S")
_FORM = '{"text": "Ana sang.", "entities": [{"start": 0, "end": 3, "label": "PER"}]}'


def read(path: Path, options: ReadOptions) -> list[TaggedText]:
    lines = files.read_lines(path, options.encoding)
    opening = [line for line in lines[:100] if line.strip()][:2]  # two: the first may be a stray "[" or a comment
    if any(map(files.looks_like_json, opening)) or path.suffix.lower() in (".json", ".jsonl"):
        examples = [_from_json(line, f"{path}:{number}") for number, line in enumerate(lines, 1) if line.strip()]
    else:
        examples = conll.read(path, lines, options.tag_column)
    if not examples:
        raise UserError(f"{path} holds no examples.")
    for number, example in enumerate(examples, 1):
        check_length(example.text, f"{path}, example {number}")

    spellings: dict[str, str] = {}
    for label in dict.fromkeys(span.label for example in examples for span in example.spans):
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            used = re.compile(rf'(?<![^\s"_-]){re.escape(label)}(?![^\s"])')
            line = next((number for number, line in enumerate(lines, 1) if used.search(line)), 1)
            raise UserError(f"{path}:{line}: the labels {label!r} and {other!r} differ only in case. Use one of them.")
    return examples


def _from_json(line: str, place: str) -> TaggedText:
    record = files.json_object(line, place)
    text, entities = record.get("text"), record.get("entities")
    if not isinstance(text, str) or not isinstance(entities, list):
        raise UserError(f"{place}: a line must have the form {_FORM}")
    spans = sorted({_span(entity, text, place) for entity in entities})
    for first, second in pairwise(spans):
        if second.start < first.end:
            raise UserError(
                f"{place}: the spans {tuple(first)} and {tuple(second)} overlap. A word takes one tag; keep one."
            )
    return TaggedText(text, tuple(spans), tuple(token.start() for token in _TOKEN.finditer(text)))


def _span(entity: Any, text: str, place: str) -> Span:
    match entity:
        case {"start": int() | float() as start, "end": int() | float() as end, "label": str(label)} if (
            label.strip() and start % 1 == end % 1 == 0  # pandas writes 3.0
        ):
            start, end = int(start), int(end)
            covered = text[start:end]
            if not 0 <= start < end <= len(text) or not covered.strip() or entity.get("text", covered) != covered:
                raise UserError(
                    f"{place}: the offsets of {entity} do not fit the text. They count characters from 0, and the end "
                    "is exclusive."
                )
            # A selection made with the mouse often takes a space along.
            return Span(end - len(covered.lstrip()), start + len(covered.rstrip()), label.strip())
    raise UserError(
        f'{place}: {entity!r:.100} is not an entity, which has whole numbers "start" and "end", and a "label".'
    )
