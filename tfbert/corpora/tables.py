"""CSV and TSV files, as spreadsheets save them and as people type them."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from tfbert.errors import UserError, log

SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars"}
_TITLE_ROWS = 10  # how far down a header is looked for


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    names: list[str]  # from `name_of`; empty without a header
    rows: list[Row]  # all of one width, and none empty
    format: str


def name_of(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip(' \t"#*:\ufeff\xa0').lower())


def headings(lines: list[str]) -> list[set[str]]:
    """What the first lines would name, were they the header."""
    opening = [line for line in lines[:100] if line.strip(" \t,;|")][:_TITLE_ROWS]
    return [set(map(name_of, re.split("[\t,;|]", line[:2000]))) for line in opening]


def find_separator(lines: list[str]) -> tuple[str, float]:
    """The one that gives most rows the same number of cells, and the share of those rows."""
    opening = [line[:50_000] for line in lines[:300] if line.strip()]

    def regularity(separator: str) -> float:
        shares = [0.0]
        for rows in csv.reader(opening, delimiter=separator), (line.split(separator) for line in opening):
            try:
                widths = Counter(map(len, rows))
            except csv.Error:  # a stray quote ran on
                continue
            shares += [count / widths.total() for width, count in widths.items() if width > 1]
        return max(shares)

    shares = {separator: regularity(separator) for separator in SEPARATORS}
    # Text is full of commas and seldom holds a tab, so the rarer sign wins unless it is clearly worse.
    return next((separator, share) for separator, share in shares.items() if share >= 0.7 * max(shares.values()))


def read(path: Path, lines: list[str], known: Collection[str]) -> Table:
    """`known` are the names that give a header away."""
    separator, _ = find_separator(lines)
    rows = _split(path, lines, separator)
    header = _find_header(rows, known)
    names = []
    if header is not None:
        if header:
            log.info(f"{path}: the header is on line {rows[header].line}; what is above it is taken as a title.")
        names = list(map(name_of, rows[header].cells))
        first = rows[header].cells[0].strip("\ufeff")  # files joined end to end repeat their header
        rows = [r for r in rows[header + 1 :] if not r.cells[0].endswith(first) or list(map(name_of, r.cells)) != names]
        while not names[-1]:
            names.pop()
    if not rows:
        raise UserError(f"{path} holds no examples.")

    width = len(names) or Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    for line, cells in rows:
        if len(cells) != width:
            if any(cell.strip() for cell in cells[width:]):
                raise UserError(
                    f"{path}:{line}: {len(cells)} cells, not {width}. A text that holds {SEPARATORS[separator]} needs "
                    "double quotes around it, and a quote inside those is written twice."
                )
            cells[:] = (cells + [""] * width)[:width]
    return Table(names, rows, f"a table separated by {SEPARATORS[separator]}")


def _split(path: Path, lines: list[str], separator: str) -> list[Row]:
    """Quotes mark cells where a program wrote the file. In a typed file, and in most TSV, they are just text."""
    blank = separator + " \u3000\xa0"
    bare = [Row(number, line.split(separator)) for number, line in enumerate(lines, 1) if line.strip(blank)]
    if not any('"' in line for line in lines):
        return bare
    width = len(bare[-1].cells)
    untitled = next((i for i, row in enumerate(bare[:_TITLE_ROWS]) if len(row.cells) == width), 0)
    regular = width > 1 and all(len(row.cells) == width for row in bare[untitled:])

    csv.field_size_limit(2**31 - 1)
    ended = (line.rstrip(" ") + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=separator, strict=True, skipinitialspace=separator != "\t")
    quoted, line = [], 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                quoted.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error:
        if regular:
            return bare
        ragged = (row.line for row in bare if len(row.cells) != width)
        raise UserError(
            f"{path}:{line}: a double quote is not closed at the end of its cell, and without quotes line "
            f"{next(ragged, line)} has another number of cells. Close the quote, and write a quote inside one twice."
        ) from None

    merged = next((row for row in quoted if any(cell.count("\n") and separator in cell for cell in row.cells)), None)
    if merged and regular and separator != "\t":
        raise UserError(
            f"{path}:{merged.line}: a double quote runs over several lines, each of which could be a row. Close it on "
            "this line or, if the text does go on, save the file as JSON Lines."
        )
    return bare if merged and regular else quoted


def _find_header(rows: list[Row], known: Collection[str]) -> int | None:
    """Two known names make a header. One does only in the first full row, since "review" can also be a label."""
    hits = [[i for i, cell in enumerate(row.cells) if name_of(cell) in known] for row in rows[:_TITLE_ROWS]]
    for i, found in enumerate(hits):
        if len(found) > 1:
            return i
    first = next((i for i, row in enumerate(rows[:_TITLE_ROWS]) if sum(map(bool, row.cells)) > 1), 0)
    if hits and hits[first]:
        at = hits[first][0]
        if not any(row.cells[at : at + 1] == rows[first].cells[at : at + 1] for row in rows[first + 1 :]):
            return first
    return None
