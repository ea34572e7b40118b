"""Scores, as percentages."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from tfbert import scripts


def percent(part: int, whole: int) -> float:
    return 100 * part / whole if whole else 0.0


def entity_scores(pairs: Iterable[tuple[Collection[tuple], Collection[tuple]]]) -> dict[str, Any]:
    """conlleval's precision, recall and F1, from each text's gold and predicted (start, end, label).

    An entity counts only when both its ends and its label are right.
    """
    gold: Counter[str] = Counter()
    predicted: Counter[str] = Counter()
    correct: Counter[str] = Counter()
    for gold_spans, predicted_spans in pairs:
        gold.update(label for *_, label in gold_spans)
        predicted.update(label for *_, label in predicted_spans)
        correct.update(label for *_, label in set(gold_spans) & set(predicted_spans))
    per_type = {label: _scores(correct[label], gold[label], predicted[label]) for label in sorted(gold | predicted)}
    return _scores(correct.total(), gold.total(), predicted.total()) | {"per_type": per_type}


def _scores(correct: int, gold: int, predicted: int) -> dict[str, Any]:
    return {
        "f1": percent(2 * correct, gold + predicted),
        "precision": percent(correct, predicted),
        "recall": percent(correct, gold),
        "gold_entities": gold,
        "predicted_entities": predicted,
    }


def answer_scores(question: str, predicted: str | None, gold: Collection[str]) -> tuple[float, float]:
    """SQuAD's exact match and F1, from 0 to 1, against the gold answer that fits best. None and [] are "no answer"."""
    if predicted is None or not gold:
        return (float(predicted is None and not gold),) * 2
    chinese = bool(scripts.IDEOGRAPH.search(question))
    words, *gold_words = (_answer_words(answer, chinese) for answer in (predicted, *gold))
    shared = [(Counter(words) & Counter(other)).total() for other in gold_words]
    f1 = [
        2 * n / (len(words) + len(other)) if n else words == other for n, other in zip(shared, gold_words, strict=True)
    ]
    return float(words in gold_words), float(max(f1))


def _answer_words(answer: str, chinese: bool) -> list[str]:
    """Without case, punctuation and articles. In Chinese each character counts as a word."""
    answer = "".join(char for char in answer.lower() if char not in string.punctuation)
    if chinese:
        answer = "".join(char for char in answer if not unicodedata.category(char).startswith("P"))
        answer = scripts.IDEOGRAPH.sub(r" \g<0> ", answer)
    return re.sub(r"\b(a|an|the)\b", " ", answer).split()
