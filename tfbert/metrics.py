"""Scores, as percentages."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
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


def _scores(correct: int, gold: int, predicted: int, unit: str = "entities") -> dict[str, Any]:
    return {
        "f1": percent(2 * correct, gold + predicted),
        "precision": percent(correct, predicted),
        "recall": percent(correct, gold),
        f"gold_{unit}": gold,
        f"predicted_{unit}": predicted,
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


def class_scores(gold: Sequence[str], predicted: Sequence[str]) -> dict[str, Any]:
    """Macro F1 is the mean over the classes that are in either. "Majority" is always giving the commonest class."""
    counts, guesses, pairs = Counter(gold), Counter(predicted), Counter(zip(gold, predicted, strict=True))
    labels, most = sorted(counts | guesses), max(counts.values())
    per_class = {label: _scores(pairs[label, label], counts[label], guesses[label], "examples") for label in labels}
    return {
        "accuracy": percent(sum(pairs[label, label] for label in labels), len(gold)),
        "macro_f1": sum(scores["f1"] for scores in per_class.values()) / len(labels),
        "examples": len(gold),
        "majority_accuracy": percent(most, len(gold)),
        "majority_macro_f1": percent(2 * most, most + len(gold)) / len(counts),
        "per_class": per_class,
        "confusion": confusion(pairs),
    }


def confusion(pairs: Counter[tuple[str, str]]) -> dict[str, dict[str, int]]:
    """The counts by gold label, then by predicted label, without the zeros."""
    table: dict[str, dict[str, int]] = {}
    for (gold, predicted), count in sorted(pairs.items()):
        table.setdefault(gold, {})[predicted] = count
    return table


def table(by_label: dict[str, dict[str, Any]], unit: str) -> list[str]:
    """Lines with each label's scores."""
    row = "{f1:8.2f} {precision:10.2f} {recall:7.2f} {count:9,}  {label}"
    rows = [row.format(label=label, count=scores[f"gold_{unit}"], **scores) for label, scores in by_label.items()]
    return [f"      F1  precision  recall  {unit}", *rows]
