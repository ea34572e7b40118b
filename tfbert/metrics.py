"""Scores, as percentages."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any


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
