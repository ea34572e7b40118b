"""Extractive question answering: where in the context the answer starts, and where it ends."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfbert import metrics
from tfbert.config import SPAN_LABELS, BertConfig, TrainOptions
from tfbert.corpora import augment, qa
from tfbert.corpora.examples import batches
from tfbert.corpora.qa import Answer, Question
from tfbert.corpora.splits import Splits
from tfbert.display import Drawing
from tfbert.errors import UserError, log
from tfbert.tasks.base import Row, Rows, Trainable
from tfbert.text.ops import dense_rows, gather_or, keep, row_ids, to_rows
from tfbert.text.tokenizer import Tokenizer
from tfbert.text.windows import Windows, split

MAX_ANSWERS = 20
ANSWER_PIECES = 30  # BERT's bound on an answer's length; training raises it for data with longer answers
AUGMENTED_SHARE = 0.5  # of the questions, in each epoch
IMPOSSIBLE = -1e9


class QA(Trainable):
    name = "qa"
    head = "span"
    input_names = ("question", "context")
    main_score = "f1"
    default_window = 384
    default_epochs = 2
    imbalance_remedy = "Leave out some of the unanswerable questions."

    def __init__(
        self, tokenizer: Tokenizer, window: int, answer_pieces: int = ANSWER_PIECES, threshold: float | None = None
    ) -> None:
        """There is no answer when log P(none) - log P(best answer) passes `threshold`. None: always answer."""
        super().__init__(tokenizer, SPAN_LABELS, window)
        self.answer_pieces = answer_pieces
        self.question_pieces = (window - 2 - tokenizer.vocabulary.separators) // 2
        self.threshold = tf.Variable(math.inf if threshold is None else threshold, trainable=False, dtype=tf.float32)
        self.variables = [self.threshold]
        self._augment: augment.Augmenter | None = None

    @classmethod
    def for_training(cls, tokenizer: Tokenizer, window: int, splits: Splits, options: TrainOptions) -> Self:
        answers = [example.context[slice(*example.span)] for example in splits.train if example.span]
        lengths = np.concatenate(
            [tokenizer.tokenize(part).ids.row_lengths() for part in batches(["", *answers], strings=lambda a: [a])]
        )
        task = cls(tokenizer, window, max(ANSWER_PIECES, min(int(np.percentile(lengths, 99)), window // 3)))
        if options.augment:
            task._augment = augment.Augmenter(augment.read_synonyms(options.synonyms, options.encoding))
        return task

    @classmethod
    def for_model(cls, tokenizer: Tokenizer, window: int, config: BertConfig, settings: dict[str, Any]) -> Self:
        return cls(tokenizer, window, settings.get("answer_pieces", ANSWER_PIECES), settings.get("threshold"))

    def settings(self) -> dict[str, Any]:
        threshold = None if self.threshold == math.inf else float(self.threshold)
        return super().settings() | {"answer_pieces": self.answer_pieces, "threshold": threshold}

    def windows(self, *inputs: tf.Tensor) -> Windows:
        questions, contexts = map(self.tokenizer.tokenize, inputs)
        prefix = questions.ids[:, : self.question_pieces]
        windows = split(self.tokenizer, contexts, self.window, self.window // 3, prefix=prefix)
        return windows._replace(shortened=questions.ids.row_lengths() > self.question_pieces)

    def log_probs(self, logits: tf.Tensor, rows: Rows) -> tf.Tensor:
        """A softmax along each window, over its context and its [CLS], which stands for "not in this window"."""
        begins = tf.reshape(rows["position_ids"] == 0, [-1])
        in_context = tf.reshape((rows["type_ids"] == 1) & (rows["token_ids"] != self.tokenizer.sep_id), [-1])
        flat = tf.where((begins | in_context)[:, None], tf.reshape(logits, [-1, 2]), IMPOSSIBLE)
        window, count = tf.cumsum(tf.cast(begins, tf.int32)) - 1, tf.size(begins)
        flat -= tf.gather(tf.stop_gradient(tf.math.unsorted_segment_max(flat, window, count)), window)
        flat -= tf.math.log(tf.gather(tf.math.unsorted_segment_sum(tf.exp(flat), window, count), window))
        return tf.reshape(flat, tf.shape(logits))

    # Training

    def vary(self, examples: Sequence[Question], rng: np.random.Generator) -> list[Question]:
        usable = [example for example in examples if example.span or not example.answers]
        if self._augment is None:
            return usable
        edits = random.Random(int(rng.integers(2**63)))
        for i in np.flatnonzero(rng.random(len(usable)) < AUGMENTED_SHARE):
            span = usable[i].span
            context, start = self._augment(usable[i].context, span, edits)
            usable[i] = replace(usable[i], context=context, span=span and (start, start + span[1] - span[0]))
        return usable

    def targets(self, examples: Sequence[Question], windows: Windows) -> tf.Tensor:
        """[positions, 2]: 1 where the answer starts and ends, or on [CLS] in a window that does not hold all of it."""
        tokens = windows.tokens
        starts, ends, begins_word, ends_word = (column.values.numpy() for column in tokens[1:])
        bounds = tokens.ids.row_splits.numpy()
        spans = np.full((len(examples), 2), -2)  # first and last token; -2 is no token, not even a special one
        for i, example in enumerate(examples):
            low, high = bounds[i : i + 2]
            if example.span:
                first = low + ends[low:high].searchsorted(example.span[0], "right")
                last = low + starts[low:high].searchsorted(example.span[1]) - 1
                if first <= last:
                    while first > low and not begins_word[first]:  # whole words, since only those are decoded
                        first -= 1
                    while last + 1 < high and not ends_word[last]:
                        last += 1
                    spans[i] = first, last

        window, cls_positions = row_ids(windows.ids).numpy(), windows.ids.row_starts().numpy()
        hits = windows.token.numpy()[:, None] == spans[windows.text][window]
        holds = np.logical_or.reduceat(hits, cls_positions).min(axis=1)
        hits &= holds[window, None]
        hits[cls_positions[~holds]] = True
        return tf.constant(hits, tf.int32)

    def loss(self, logits: tf.Tensor, targets: tf.Tensor, rows: Rows) -> tuple[tf.Tensor, tf.Tensor]:
        gold = tf.cast(targets == 1, tf.float32)
        return -tf.reduce_sum(gold * self.log_probs(logits, rows)), tf.reduce_sum(gold)

    def calibrate(self, examples: Sequence[Question], run: Callable[[], list[Row]]) -> list[Row]:
        """Choose the no-answer threshold with the best F1."""
        self.threshold.assign(math.inf)
        rows = run()
        if all(example.answers for example in examples):
            return rows
        margins = np.array([row["no_answer_margin"] for row in rows])
        answered = [self._score_one(e, self.result(row, *e.inputs))[1] for e, row in zip(examples, rows, strict=True)]
        gains = np.array(answered) - [not example.answers for example in examples]  # of answering, over abstaining
        distinct, which = np.unique(margins, return_inverse=True)
        best = np.argmax(np.cumsum([0, *np.bincount(which, gains)]))  # answer the questions with the `best` lowest
        edges = np.concatenate([distinct[:1] - 2, distinct, distinct[-1:] + 2])
        self.threshold.assign(edges[best : best + 2].mean())
        threshold = self.threshold.numpy()
        return [row | {"count": row["count"] * (row["no_answer_margin"] <= threshold)} for row in rows]

    # Prediction

    def decode(self, log_probs: tf.Tensor, windows: Windows, *inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        _, contexts = inputs
        tokens, n_texts = windows.tokens, windows.tokens.ids.nrows()
        first, last, scores = self._spans(log_probs, windows)
        text = tf.gather(row_ids(tokens.ids), first)

        # Best first within each text. Some of these will have the same words, so take more than are needed.
        order = tf.argsort(scores, direction="DESCENDING", stable=True)
        order = tf.gather(order, tf.argsort(tf.gather(text, order), stable=True))
        order = to_rows(order, tf.gather(text, order), n_texts)[:, : 3 * MAX_ANSWERS].values
        first, last, scores, text = (tf.gather(column, order) for column in (first, last, scores, text))
        starts, ends = tf.gather(tokens.starts.values, first), tf.gather(tokens.ends.values, last)
        chars = tf.strings.unicode_decode(contexts, "UTF-8", errors="replace")
        offset = tf.cast(tf.gather(chars.row_starts(), text), tf.int32)
        answers = tf.strings.unicode_encode(
            tf.gather(chars.values, tf.ragged.range(offset + starts, offset + ends)), "UTF-8"
        )
        distinct, which = tf.unique(tf.strings.join([tf.as_string(text), answers], " "))
        kept = tf.math.unsorted_segment_min(tf.range(tf.size(which)), which, tf.size(distinct))

        # One window that holds an answer is enough, so "no answer" is as likely as its least sure window says.
        none = tf.reduce_sum(tf.gather(log_probs, windows.ids.row_starts()), axis=1)
        none = tf.math.unsorted_segment_min(none, windows.text, n_texts)
        margin = none - tf.maximum(tf.math.unsorted_segment_max(scores, text, n_texts), -1e4)
        (kept,) = keep(tf.gather(margin <= self.threshold, tf.gather(text, kept)), kept)
        kept = to_rows(kept, tf.gather(text, kept), n_texts)[:, :MAX_ANSWERS].values

        columns = {"answers": answers, "starts": starts, "ends": ends, "scores": tf.exp(scores)}
        columns = {name: tf.gather(column, kept) for name, column in columns.items()}
        return dense_rows(columns, tf.gather(text, kept), n_texts) | {
            "no_answer_margin": margin,
            "question_shortened": windows.shortened,
        }

    def _spans(self, log_probs: tf.Tensor, windows: Windows) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The first and last token of the spans of whole words, and the log-probability of each in its best window."""
        begins_word, ends_word = windows.tokens.begins_word.values, windows.tokens.ends_word.values
        n_positions = tf.size(windows.token)
        start_scores = tf.where(gather_or(begins_word, windows.token, False), log_probs[:, 0], IMPOSSIBLE)
        end_scores = tf.where(gather_or(ends_word, windows.token, False), log_probs[:, 1], IMPOSSIBLE)

        # The last position is a [SEP], so nothing can end there.
        end = tf.minimum(tf.range(n_positions)[:, None] + tf.range(self.answer_pieces), n_positions - 1)
        window = row_ids(windows.ids)
        scores = start_scores[:, None] + tf.gather(end_scores, end)  # [positions, lengths]
        scores = tf.where(tf.gather(window, end) == window[:, None], scores, IMPOSSIBLE)
        scores = tf.math.unsorted_segment_max(scores, windows.token, tf.size(begins_word))  # [tokens, lengths]

        # To keep the sort small, drop what is less than a billionth as likely as the text's best.
        text = row_ids(windows.tokens.ids)
        best = tf.gather(tf.math.segment_max(tf.reduce_max(scores, axis=1), text), text)
        spans = tf.where(scores > tf.maximum(best - 21, IMPOSSIBLE / 2)[:, None])
        return spans[:, 0], spans[:, 0] + spans[:, 1], tf.gather_nd(scores, spans)

    def result(self, row: Row, *inputs: str) -> list[Answer]:
        question, context = inputs
        if row["question_shortened"]:
            log.warning(f"Only the first {self.question_pieces} pieces of the question {question[:40]!r}... were read.")
        found = zip(*(row[name][: row["count"]].tolist() for name in ("starts", "ends", "scores")), strict=True)
        return [Answer(context[start:end], start, end, score) for start, end, score in found]

    def top(self, result: list[Answer], k: int | None) -> list[Answer]:
        if k is not None and not 1 <= k <= MAX_ANSWERS:
            raise UserError(f"top_k must be from 1 to {MAX_ANSWERS}, not {k}.")
        return result[: k or 3]

    def to_json(self, result: list[Answer]) -> dict[str, Any]:
        return {"answers": [answer._asdict() | {"score": round(answer.score, 6)} for answer in result]}

    def draw(self, result: list[Answer], *inputs: str) -> Drawing:
        return qa.draw(inputs[0], inputs[1], *((result[0][1:3], result[0].text) if result else (None, None)))

    # Scores

    def _score_one(self, example: Question, result: list[Answer]) -> tuple[float, float]:
        return metrics.answer_scores(example.question, result[0].text if result else None, example.answers)

    def score(self, examples: Sequence[Question], results: Sequence[list[Answer]]) -> dict[str, Any]:
        scores = np.array([self._score_one(*pair) for pair in zip(examples, results, strict=True)])
        answerable = np.array([bool(example.answers) for example in examples])

        def summary(scores: np.ndarray) -> dict[str, Any]:
            exact_match, f1 = 100 * scores.mean(axis=0)
            return {"exact_match": float(exact_match), "f1": float(f1), "questions": len(scores)}

        parts = {} if answerable.all() else {"answerable": answerable, "unanswerable": ~answerable}
        return summary(scores) | {name: summary(scores[which]) for name, which in parts.items() if which.any()}

    def merit(self, scores: dict[str, Any]) -> float:
        return (scores["exact_match"] + scores["f1"]) / 2

    def describe(self, scores: dict[str, Any]) -> str:
        line = "F1 {f1:.2f}, exact match {exact_match:.2f} on {questions:,} {kind}questions"
        parts = [
            line.format(kind=f"{kind} ", **scores[kind]) for kind in ("answerable", "unanswerable") if kind in scores
        ]
        return "\n  ".join([line.format(kind="", **scores), *parts])

    def mistake(self, example: Question, result: list[Answer]) -> float | None:
        if self._score_one(example, result)[1] > 0.5:
            return None
        return result[0].score if result else 0.5

    def collapse(self, examples: Sequence[Question], results: Sequence[list[Answer]]) -> str | None:
        return "never gives an answer" if any(e.answers for e in examples) and not any(results) else None
