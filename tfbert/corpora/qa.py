"""Questions with their answers: SQuAD's nested JSON, Hugging Face's flat JSON Lines, or a table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from tfbert.config import ReadOptions, check_length
from tfbert.corpora import files, records, tables
from tfbert.corpora.examples import Examples, Unlabelled
from tfbert.display import Drawing
from tfbert.errors import UserError, log

_FORM = '{"question": "Who?", "context": "Ana sang.", "answers": {"text": ["Ana"], "answer_start": [0]}}'
_LEAST_ARTICLES = 10  # with fewer, holding out a whole article would take too much


class Answer(NamedTuple):
    """A prediction. `start` and `end` count code points in the context; `score` is P(start) · P(end)."""

    text: str
    start: int
    end: int
    score: float


@dataclass(frozen=True, slots=True)
class Question:
    question: str
    context: str
    answers: tuple[str, ...]  # any of them is right; none for an unanswerable question
    span: tuple[int, int] | None  # where the first of them is that the context holds
    article: str | None = None

    @property
    def inputs(self) -> tuple[str, str]:
        return self.question, self.context

    @property
    def group(self) -> object:
        """What must not be on both sides of a split."""
        return self.article or self.context

    @property
    def labels(self) -> tuple[str]:
        return ("answerable" if self.answers else "unanswerable",)

    def drawing(self) -> Drawing:
        return draw(self.question, self.context, self.span, self.answers[0] if self.answers else None)


def draw(question: str, context: str, span: tuple[int, int] | None, answer: str | None) -> Drawing:
    return Drawing(context, [(*span, "answer")] if span else [], f"{question} {answer or '(no answer)'}")


def read(path: Path, options: ReadOptions) -> Examples:
    lines = files.read_lines(path, options.encoding)
    if records.is_json(path, lines) or not any(lines):
        found, format = list(_flat(records.read(path, lines))), "JSON"
    else:
        found, format = _from_table(path, lines)
    if found and "question" in found[0][1] and not any({"answers", "is_impossible"} & set(r) for _, r in found):
        raise Unlabelled(f'{found[0][0]}: "answers" must have the form in {_FORM}')

    examples, moved = [], 0
    for place, record in found:
        question, context = record.get("question"), record.get("context")
        if not isinstance(question, str) or not isinstance(context, str):
            raise UserError(f'{place}: there must be a "question" and a "context", as in {_FORM}')
        for text in question, context:
            check_length(text, place)
        answers = _answers(record, place)
        span, was_moved = _locate(context, answers)
        moved += was_moved
        examples.append(Question(question, context, tuple(t for t, _ in answers), span, str(record.get("title") or "")))
    if not examples:
        raise UserError(f"{path} holds no questions.")

    if moved:
        log.warning(f"{path}: {moved:,} answers were not at their answer_start, and moved to the nearest occurrence.")
    if lost := sum(bool(example.answers) and example.span is None for example in examples):
        log.warning(f"{path}: {lost:,} answers are not in their context. They are scored, but not trained on.")
    articles = {example.context: example.article for example in examples}  # one for a context that is in two
    has_articles = len(set(articles.values())) >= _LEAST_ARTICLES
    return Examples((replace(e, article=articles[e.context] if has_articles else None) for e in examples), format)


def _flat(found: list[records.Record]) -> Iterator[records.Record]:
    """A record for each question."""
    for a, (place, entry) in enumerate(found):
        if "paragraphs" not in entry:
            yield place, entry
            continue
        for p, paragraph in enumerate(_objects(entry["paragraphs"], f"{place}: paragraphs")):
            qas = f"{place}: paragraphs[{p}].qas"
            for q, record in enumerate(_objects(paragraph.get("qas"), qas)):
                yield f"{qas}[{q}]", record | {"context": paragraph.get("context"), "title": f"article {a}"}


def _from_table(path: Path, lines: list[str]) -> tuple[list[records.Record], str]:
    if not any({"question", "context"} <= names for names in tables.headings(lines)):
        raise UserError(f"{path}:1: this is neither SQuAD's JSON nor a table with the columns question and context.")
    table = tables.read(path, lines, ("question", "context"))
    found = []
    for line, cells in table.rows:
        record: dict[str, Any] = dict(zip(table.names, cells, strict=False))
        answer, start = record.get("answer", record.get("answer_text")), record.get("answer_start", "").strip()
        if answer is not None:
            if not start and answer.strip() and record.get("context", "").count(answer.strip()) > 1:
                raise UserError(f"{path}:{line}: the context holds {answer!r} more than once. Give its answer_start.")
            at = float(start) if start.replace(".", "", 1).isdecimal() else start or record["context"].find(answer)
            record["answers"] = [{"text": answer, "answer_start": at}]
        found.append((f"{path}:{line}", record))
    return found, table.format


def _objects(value: Any, place: str) -> list[dict[str, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise UserError(f"{place} must be a list of objects, as in SQuAD.")
    return value


def _answers(record: dict[str, Any], place: str) -> list[tuple[str, int]]:
    """The text and the start of each, without the white space around it."""
    if record.get("is_impossible") in (True, "true", "True"):
        return []
    match record.get("answers"):
        case {"text": list(texts), "answer_start": list(starts)} if len(texts) == len(starts):
            pairs = list(zip(texts, starts, strict=True))
        case list(answers):
            pairs = [(answer.get("text"), answer.get("answer_start")) for answer in _objects(answers, place)]
        case _:
            raise UserError(f'{place}: "answers" must have the form in {_FORM}; with no answer, it is [].')
    for text, start in pairs:
        if not isinstance(text, str | int | float) or not re.fullmatch(r"-?\d{1,15}(\.0)?", str(start)):
            raise UserError(f'{place}: an answer needs a "text" and a whole number "answer_start".')
    pairs = [(str(text), int(float(start))) for text, start in pairs]  # a spreadsheet turns "1998" into a number
    return [(text.strip(), start + len(text) - len(text.lstrip())) for text, start in pairs if text.strip()]


def _locate(context: str, answers: list[tuple[str, int]]) -> tuple[tuple[int, int] | None, bool]:
    """The span of the first answer that the context holds, and whether that is away from its stated start."""
    for text, start in answers:
        at = min(max(start, 0), len(context))
        if found := [i for i in (context.rfind(text, 0, at + len(text)), context.find(text, at)) if i >= 0]:
            nearest = min(found, key=lambda i: abs(i - start))
            return (nearest, nearest + len(text)), nearest != start
    return None, False
