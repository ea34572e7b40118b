"""Text with labelled spans, the one form of NER data, and the tag schemes that spell it."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfbert.display import Drawing

UNTYPED = "ENTITY"  # the label where the tags are a bare B and I
_TAG = re.compile(r"([BIMESLUW])(?:[-_](\S.*))?", re.IGNORECASE)
_ROLES = {"M": "I", "L": "E", "U": "S", "W": "S"}  # BMES, BILOU and BMEWO are BIOES by other letters


class Span(NamedTuple):
    start: int
    end: int  # exclusive
    label: str


class Entity(NamedTuple):
    """A prediction. `start` and `end` count code points; `score` is the label's mean probability over its words."""

    text: str
    label: str
    start: int
    end: int
    score: float


@dataclass(frozen=True, slots=True)
class TaggedText:
    text: str
    spans: tuple[Span, ...]  # in order, never overlapping
    token_starts: tuple[int, ...]  # of the file's own tokens, which token accuracy counts
    document: int | None = None  # which of the file's documents it is from, where the file marks them

    @property
    def inputs(self) -> tuple[str]:
        return (self.text,)

    @property
    def group(self) -> object:
        """What must not be on both sides of a split."""
        return self.text if self.document is None else self.document

    @property
    def labels(self) -> list[str]:
        return [span.label for span in self.spans]

    def drawing(self) -> Drawing:
        return Drawing(self.text, self.spans)

    def token_tags(self, spans: Iterable[Span]) -> list[str]:
        """Spans of this text as IOB2 tags on the file's own tokens."""
        starts = self.token_starts
        by_token = [Span(bisect_right(starts, s.start) - 1, bisect_left(starts, s.end), s.label) for s in spans]
        return iob2(by_token, len(starts))


def parse_tag(tag: str) -> tuple[str, str] | None:
    """The role (one of BIOES) and the label of a tag; None if it has no such form."""
    if tag in ("O", "o"):
        return "O", ""
    if match := _TAG.fullmatch(tag):
        role = match[1].upper()
        return _ROLES.get(role, role), match[2] or UNTYPED
    return None


def chunks(tags: Iterable[tuple[str, str]]) -> list[Span]:
    """Parsed tags of any scheme as spans of tokens. As in conlleval, a tag that cannot continue an entity opens one."""
    spans: list[Span] = []
    open_label = None
    for i, (role, label) in enumerate(tags):
        if role in "IE" and label == open_label:
            spans[-1] = Span(spans[-1].start, i + 1, label)
        elif role != "O":
            spans.append(Span(i, i + 1, label))
        open_label = label if role in "BI" else None
    return spans


def iob2(spans: Iterable[Span], length: int) -> list[str]:
    """Spans of tokens as IOB2 tags. A token that two spans claim goes to the first."""
    tags = ["O"] * length
    taken = 0
    for start, end, label in spans:
        start = max(start, taken)
        if start < end:
            tags[start:end] = [f"B-{label}"] + [f"I-{label}"] * (end - start - 1)
            taken = end
    return tags


def join(examples: Sequence[TaggedText]) -> TaggedText:
    """Consecutive sentences as one passage."""
    spans, token_starts, at = [], [], 0
    for example in examples:
        spans += [Span(start + at, end + at, label) for start, end, label in example.spans]
        token_starts += [start + at for start in example.token_starts]
        at += len(example.text) + 1
    return TaggedText(" ".join(e.text for e in examples), tuple(spans), tuple(token_starts), examples[0].document)
