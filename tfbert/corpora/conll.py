"""Column files: a token a line, a blank line between sentences."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import itemgetter
from pathlib import Path

from tfbert import scripts
from tfbert.corpora.spans import Span, TaggedText, chunks, parse_tag
from tfbert.errors import UserError, log

_GAP = re.compile("[ \t]+")  # not every kind of white space: U+3000 can be a token
_DOCUMENT = re.compile(r"(?i)-DOCSTART-|^#\s*newdoc\b")
_METADATA = re.compile(r"# ?[\w.]+ = ")  # "# sent_id = 1"
_HEADER = re.compile(r"(?i)(words?|tokens?|chars?|text)\s(.*\s)?(ner[_-]?)?(tags?|labels?|ner)")
_PLAIN_TAG = re.compile(r"[^\W\d_][\w./-]*")
_JUDGED_ROWS = 50_000  # the first ones, which tell what each column is
_PHRASES = {"NP", "VP", "PP"}  # the labels of a column of syntactic chunks


@dataclass(slots=True)  # quicker to make than a named tuple
class _Row:
    line: int
    cells: list[str]


def read(
    path: Path, lines: list[str], tag_column: int | None, names: Sequence[str] = (), breaks: Collection[int] = ()
) -> list[TaggedText]:
    """`names` are those of tags that are numbers. A sentence begins on each line in `breaks`, too."""
    blocks = list(_blocks(lines, breaks))
    rows = [row for _, block in blocks for row in block]
    sample = [row for row in rows[:_JUDGED_ROWS] if not row.cells[0].startswith("#")] or rows
    if not sample:
        return []
    width = Counter(len(row.cells) for row in sample).most_common(1)[0][0]
    if width < 2:
        raise UserError(
            f"{path}:{sample[0].line}: expected a token and its tag, separated by a space, a tab or a comma."
        )
    regular = [row.cells for row in sample if len(row.cells) == width]
    columns = [Counter(map(itemgetter(i), regular)) for i in range(width)]
    # An index column counts up. Numbers that are tokens do not, line after line.
    steps = [_is_next(a.cells[0], b.cells[0]) for a, b in pairwise(sample[:1000]) if b.line == a.line + 1]
    indexed = width > 2 and sum(steps) > 0.8 * len(steps)
    if tag_column and tag_column > width:
        raise UserError(f"{path} has {width} columns, so --tag_column={tag_column} is not one of them.")
    numbered = bool(names) and all(map(str.isdecimal, columns[(tag_column or width) - 1]))
    tag_at = (tag_column or width) - 1 if tag_column or numbered else _find_tags(path, sample[0].line, columns, indexed)
    token_at = next((i for i in range(indexed, width) if i != tag_at), 0)
    used = [row.cells[tag_at] for row in rows if len(row.cells) == width and row.cells[0] != "#"]
    tags = parse_tags(columns[tag_at] if len(rows) <= _JUDGED_ROWS else Counter(used), used)
    if numbered:
        by_name = parse_tags(Counter(names), list(names))
        tags = {str(i): by_name[name] for i, name in enumerate(names) if name in by_name}

    sentences = []
    for document, block in blocks:
        tokens, roles = [], []
        for row in block:
            line, cells = row.line, row.cells
            if len(cells) != width:  # spaces typed in a file of tabs, or a token that is itself a space
                cells = _GAP.split(" ".join(cells))
                cells = [" ", *cells] if lines[line - 1][0] in " \t" and len(cells) == width - 1 else cells
            if len(cells) == width and (tag := tags.get(cells[tag_at]) or parse_tag(cells[tag_at])):
                tokens.append(cells[token_at])
                roles.append(tag)
            elif not _is_comment(lines[line - 1], opens_sentence=not tokens):
                found = (
                    f"{cells[tag_at]!r} is not a tag" if len(cells) == width else f"{len(cells)} columns, not {width}"
                )
                raise UserError(
                    f"{path}:{line}: {found}. Each line needs a token, and in column {tag_at + 1} a tag such as O, "
                    f"B-PER or I-PER; this one reads {lines[line - 1][:80]!r}."
                )
        if tokens:
            sentences.append((tokens, chunks(roles), document))
    return texts(sentences)


def texts(sentences: list[tuple[list[str], list[Span], int]]) -> list[TaggedText]:
    """From each sentence's tokens, spans of tokens and document."""
    has_documents = len({document for *_, document in sentences}) > 1
    spaced = _is_spaced([token for tokens, *_ in sentences for token in tokens])
    return [_text(tokens, spans, spaced, document if has_documents else None) for tokens, spans, document in sentences]


def _blocks(lines: list[str], breaks: Collection[int]) -> Iterator[tuple[int, list[_Row]]]:
    """Each run of lines between blank ones, and the number of its document."""
    document = 0
    block: list[_Row] = []
    for number, line in enumerate([*lines, ""], 1):
        line = line.strip(" \t").removeprefix("\ufeff")  # files joined end to end keep their byte-order marks
        opens_document = ("#" in line or "t-" in line.lower()) and _DOCUMENT.search(line)
        is_gap = opens_document or not line.strip()
        if is_gap or number in breaks:
            if block:
                yield document, block
            document, block = document + bool(opens_document), []
        if (
            not is_gap
            and not (line[0] == "#" and _METADATA.match(line))
            and not (number == 1 and _HEADER.fullmatch(line))
        ):
            if "\t" in line:
                cells = [cell.strip(" ") for cell in line.split("\t") if cell]
            else:
                cells = _GAP.split(line) if "  " in line else line.split(" ")
            block.append(_Row(number, cells))


def _is_comment(line: str, opens_sentence: bool) -> bool:
    """Of a line that has no tag. Inside a sentence, "#tag" or "#" alone is a token whose tag was forgotten."""
    return line.startswith("#" if opens_sentence else "# ") and bool(line.strip("# \t") or opens_sentence)


def _is_next(first: str, second: str) -> bool:
    return first.isdecimal() and len(first) < 10 and second == str(int(first) + 1)


def _share_of_tags(column: Counter[str]) -> float:
    return sum(count for value, count in column.items() if parse_tag(value)) / column.total()


def _find_tags(path: Path, line: int, columns: list[Counter[str]], indexed: bool) -> int:
    def fitness(column: Counter[str]) -> int:
        labels = {tag[1] for value in column if len(value) > 2 and (tag := parse_tag(value))}
        if _share_of_tags(column) >= 0.5 and (labels or "O" in column):
            return 2 if labels & _PHRASES else 3
        return int("O" in column and len(column) < 100 and all(map(_PLAIN_TAG.fullmatch, column)))

    scores = list(map(fitness, columns))
    if not any(scores):
        raise UserError(
            f"{path}:{line}: no column holds tags such as O, B-PER and I-PER. Give a token and its tag on each line, "
            "or name the column with --tag_column. Tags that are numbers need --labels=O,B-PER,I-PER."
        )
    best = [i for i, score in enumerate(scores) if score == max(scores)]
    best = [i for i in best if len(columns[i]) > 1] or best
    usual = best[0] if indexed else best[-1]  # GermEval has the outer entities first; CoNLL has them last
    if sum(score >= 2 for score in scores) > 1 or len(best) > 1:
        log.info(f"{path}: taking the tags from column {usual + 1}; --tag_column chooses another.")
    return usual


def parse_tags(column: Counter[str], values: list[str]) -> dict[str, tuple[str, str]]:
    """The role and label of each valid tag. In a file without prefixes, PER stands for I-PER."""
    parsed = {value: parse_tag(value) for value in set(values)}
    prefixed = sum(count for value, count in column.items() if value != "O" and parsed.get(value))
    if 2 * prefixed < column.total() - column["O"]:
        plain = [value for value in parsed if _PLAIN_TAG.fullmatch(value) and (len(value) == 1 or not parsed[value])]
        parsed |= {value: ("I", value) for value in plain if value not in "Oo"}
    return {value: tag for value, tag in parsed.items() if tag}


def _is_spaced(tokens: list[str]) -> bool:
    """False for Chinese or Japanese with a character a line, where even Latin words are spelled out."""
    text = "".join(tokens)
    return sum(len(token) == 1 for token in tokens) < 0.95 * len(tokens) or not scripts.IDEOGRAPH.search(text)


def _text(tokens: list[str], spans: list[Span], spaced: bool, document: int | None) -> TaggedText:
    text = " ".join(tokens)
    if text.isascii() and spaced:
        parts = [f"{token} " for token in tokens]
    else:
        parts = [token + " " * _has_space(token, after, spaced) for token, after in pairwise([*tokens, ""])]
        text = "".join(parts[:-1]) + tokens[-1]
    starts = tuple(accumulate(map(len, parts[:-1]), initial=0))
    spans = [Span(starts[first], starts[end - 1] + len(tokens[end - 1]), label) for first, end, label in spans]
    return TaggedText(text, tuple(spans), starts, document)


def _has_space(token: str, after: str, spaced: bool) -> bool:
    if spaced:
        return not (scripts.IDEOGRAPH.match(token[-1:]) and scripts.IDEOGRAPH.match(after))
    return len(token) > 1 and len(after) > 1 and token.isascii() and after.isascii()
