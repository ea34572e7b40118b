"""NER files of every kind: columns, tables and JSON."""

import ast
import contextlib
import json
import re
from pathlib import Path
from typing import Any

from tfbert.config import ReadOptions, check_length
from tfbert.corpora import annotations, conll, files, records, tables
from tfbert.corpora.examples import Examples
from tfbert.errors import UserError
from tfbert.process import without_collection

_TOKENS = ("token", "word", "char", "character", "form", *annotations.TOKEN_KEYS)
_TAGS = ("ner_tag", "tag", "entity", *annotations.TAG_KEYS, *annotations.SPAN_KEYS)
_SENTENCE = re.compile(r"sent(ence)?_?(id|idx|no|num|number)?")
_ENDS_IN_TAG = re.compile(r'[,;] ?"?(O|[BIESMLU]-\S+?)"?[,; ]*$')


@without_collection()
def read(path: Path, options: ReadOptions) -> Examples:
    lines = files.read_lines(path, options.encoding)
    if records.is_json(path, lines):
        examples = annotations.read(path, records.accepted(path, records.read(path, lines)), options)
    elif _is_table(lines):
        examples = _from_table(path, lines, options)
    else:
        examples = Examples(conll.read(path, lines, options.tag_column, options.label_names), "columns")
    if not examples:
        raise UserError(f"{path} holds no examples.")
    for number, example in enumerate(examples, 1):
        check_length(example.text, f"{path}, example {number}")

    spellings: dict[str, str] = {}
    for label in dict.fromkeys(span.label for example in examples for span in example.spans):
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            used = re.compile(rf'(?<![^\s"_-]){re.escape(label)}(?![^\s",;])')
            line = next((number for number, line in enumerate(lines, 1) if used.search(line)), 1)
            raise UserError(f"{path}:{line}: the labels {label!r} and {other!r} differ only in case. Use one of them.")
    return examples


def _is_table(lines: list[str]) -> bool:
    """It has a header, or commas or semicolons before its tags."""
    opening = [line for line in lines[:50] if line.strip(" \t,;")]
    by_header = any(names & {*_TOKENS} and names & {*_TAGS} for names in tables.headings(lines))
    return by_header or 2 * sum(bool(_ENDS_IN_TAG.search(line[-200:])) for line in opening) > len(opening)


def _from_table(path: Path, lines: list[str], options: ReadOptions) -> Examples:
    """A token a row becomes a column file, and a sentence a row becomes records."""
    names, rows, format = tables.read(path, lines, {*_TOKENS, *_TAGS})
    token_at, tag_at = (next((names.index(name) for name in kind if name in names), None) for kind in (_TOKENS, _TAGS))
    if tag_at is not None and any(re.match(r"\[|\S+ (O |[BI]-)", row.cells[tag_at] + " ") for row in rows[:100]):
        found = [(f"{path}:{line}", dict(zip(names, map(_value, cells), strict=True))) for line, cells in rows]
        for _, record in found:
            record[names[tag_at]] = record[names[tag_at]] or []
        examples = annotations.read(path, found, options)
        return Examples(examples, f"{format}, with {examples.format}")

    sentence_at = next((i for i, name in enumerate(names) if _SENTENCE.fullmatch(name) and i != token_at), None)
    if tag_at is not None and token_at is not None:
        chosen = [token_at, min(options.tag_column, len(names)) - 1 if options.tag_column else tag_at]
    else:
        chosen = list(range(len(rows[0].cells)))
    as_columns, breaks, sentence = [""] * len(lines), set(), None
    for line, cells in rows:
        as_columns[line - 1] = "\t".join(cells[i].replace("\t", " ") for i in chosen)
        if sentence_at is not None and cells[sentence_at] not in ("", sentence):  # some name it on its first row only
            sentence = cells[sentence_at]
            breaks.add(line)
    tag_column = 2 if names and len(chosen) == 2 else options.tag_column
    return Examples(conll.read(path, as_columns, tag_column, options.label_names, breaks), f"{format}, a token a row")


def _value(cell: str) -> Any:
    """A list where the cell spells one, in JSON or as Python prints it."""
    if cell.startswith("[") and cell.endswith("]"):
        # NumPy prints no commas, and Python would join the strings of such a list into one.
        for parse in json.loads, lambda text: ast.literal_eval(re.sub(r"""(?<=['"\d])\s+(?=['"\d])""", ",", text)):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(cell)
    return cell


def looks_tagged(lines: list[str]) -> bool:
    """Whether most of the opening lines of a file that is not JSON have a tag in them."""
    opening = [line for line in lines[:2000] if line.strip(" \t,;") and not line.startswith("#")]
    tag = re.compile(r"""(^|[\s,;"'])(O|[BIESMLU][-_][^\s,;]+)($|[\s,;"'])|\[\[\d+, ?\d+,|""start"": ?\d""")
    return 2 * sum(bool(tag.search(line)) for line in opening) > len(opening)
