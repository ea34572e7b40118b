"""Questions with their answers: SQuAD's nested JSON, and Hugging Face's flat JSON Lines."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from tfbert.config import ReadOptions, check_length
from tfbert.corpora import files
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


def read(path: Path, options: ReadOptions) -> list[Question]:
    examples, moved = [], 0
    for place, record in _records(path, options.encoding):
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
    return [replace(example, article=articles[example.context] if has_articles else None) for example in examples]


def _records(path: Path, encoding: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each question as a flat record, with its place in the file."""
    lines = files.read_lines(path, encoding, any_length=True)  # SQuAD is one line
    try:
        content = json.loads("\n".join(lines))
    except (ValueError, RecursionError) as error:
        first = next((line.strip() for line in lines if line.strip()), "{}")
        if not first.endswith("}") or re.match(r'\{\s*"(data|version)"', first):
            raise UserError(f"{path}: this is neither SQuAD's JSON nor JSON Lines ({error}).") from None
        for number, line in enumerate(lines, 1):
            if line.strip():
                yield f"{path}:{number}", files.json_object(line, f"{path}:{number}")
        return

    content = content.get("data", [content]) if isinstance(content, dict) else content
    for a, entry in enumerate(_objects(content, f"{path}: data")):
        if "paragraphs" not in entry:
            yield f"{path}: data[{a}]", entry
            continue
        for p, paragraph in enumerate(_objects(entry["paragraphs"], f"{path}: data[{a}].paragraphs")):
            place = f"{path}: data[{a}].paragraphs[{p}].qas"
            for q, record in enumerate(_objects(paragraph.get("qas"), place)):
                yield f"{place}[{q}]", record | {"context": paragraph.get("context"), "title": f"article {a}"}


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
        if not isinstance(text, str | int | float) or not isinstance(start, int | float) or start % 1 != 0:
            raise UserError(f'{place}: an answer needs a "text" and a whole number "answer_start".')
    pairs = [(str(text), int(start)) for text, start in pairs]  # a spreadsheet turns "1998" into a number
    return [(text.strip(), start + len(text) - len(text.lstrip())) for text, start in pairs if text.strip()]


def _locate(context: str, answers: list[tuple[str, int]]) -> tuple[tuple[int, int] | None, bool]:
    """The span of the first answer that the context holds, and whether that is away from its stated start."""
    for text, start in answers:
        at = min(max(start, 0), len(context))
        if found := [i for i in (context.rfind(text, 0, at + len(text)), context.find(text, at)) if i >= 0]:
            nearest = min(found, key=lambda i: abs(i - start))
            return (nearest, nearest + len(text)), nearest != start
    return None, False
