"""Named entities: an IOB2 tag on the first piece of each word."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfbert import metrics
from tfbert.config import SCRATCH, BertConfig, TrainOptions
from tfbert.corpora import spans
from tfbert.corpora.examples import batches, sample
from tfbert.corpora.spans import Entity, Span, TaggedText
from tfbert.corpora.splits import Splits
from tfbert.display import Drawing
from tfbert.errors import log
from tfbert.tasks import chains
from tfbert.tasks.base import Row, Rows, Trainable
from tfbert.text import treebank
from tfbert.text.ops import count, dense_rows, following, gather_or, keep, previous, row_ids
from tfbert.text.tokenizer import Tokenizer, Tokens
from tfbert.text.windows import Windows, split

FORBIDDEN = -1e4
UNLIKELY = -2.0  # an imported head's scheme is not recorded, so it may overrule IOB2 when it is sure
PASSAGE_RATE = 0.15  # how often a sentence begins a passage; about half of the text ends up in one


class _Words(NamedTuple):
    """The words of a batch of texts, all in one list."""

    token: tf.Tensor  # the index of the first piece
    text: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor


class NER(Trainable):
    name = "ner"
    head = "tags"
    input_names = ("text",)
    main_score = "f1"
    default_window = 128
    default_epochs = 4
    frozen_share = 0.5
    imbalance_remedy = "Add examples with entities, or leave out some of those without."

    def __init__(
        self, tokenizer: Tokenizer, labels: Sequence[str], window: int, imported: bool = False, crf: Any = None
    ) -> None:
        """`crf` is the learned part of the transitions, [tags + 1, tags]."""
        super().__init__(tokenizer, labels, window)
        self.imported = imported
        self.crf = None if crf is None else tf.Variable(crf, dtype=tf.float32, name="crf")
        self.variables = [] if self.crf is None else [self.crf]

        tags = [spans.parse_tag(label) or ("I", label) for label in labels]
        self._types = [label for _, label in tags]
        before = [*tags, ("O", "")]  # the last row stands for the start of a text
        # opens[a, b]: tag b after tag a begins an entity.
        self._opens = np.array([[len(spans.chunks([a, b])) > (a[0] != "O") for b in tags] for a in before])
        illegal = self._opens & [role in "IE" and ("B", label) in tags for role, label in tags]
        if imported:
            illegal[[role == "O" for role, _ in before]] = False  # IOB1 opens entities with I-
        self._rules = np.where(illegal, UNLIKELY if imported else FORBIDDEN, 0).astype(np.float32)

    @classmethod
    def for_training(cls, tokenizer: Tokenizer, window: int, splits: Splits, options: TrainOptions) -> Self:
        types = _types(splits.train)
        if not _types(splits.dev):
            log.warning("The dev set holds no entity, so it cannot tell the epochs apart. The last one will be kept.")
        labels = ["O", *(f"{role}-{label}" for label in sorted(types) for role in "BI")]
        crf = options.model == SCRATCH if options.crf is None else options.crf
        task = cls(tokenizer, labels, window, crf=np.zeros((len(labels) + 1, len(labels))) if crf else None)
        checked = sample(splits.train, 20_000)
        if moved := sum(task._align(batch)[2] for batch in batches(checked)):
            log.warning(
                f"{moved:,} training entities do not start and end where words do, in {len(checked):,} examples. Each "
                "is learned as the words it touches; scores count spans as given."
            )
        return task

    @classmethod
    def for_model(cls, tokenizer: Tokenizer, window: int, config: BertConfig, settings: dict[str, Any]) -> Self:
        return cls(tokenizer, config.labels or (), window, settings.get("imported", not settings), settings.get("crf"))

    def settings(self) -> dict[str, Any]:
        crf = None if self.crf is None else self.crf.numpy().tolist()
        return super().settings() | {"imported": self.imported, "crf": crf}

    def windows(self, *inputs: tf.Tensor) -> Windows:
        tokens = self.tokenizer.tokenize(*inputs)
        # Taggers from elsewhere were mostly trained on single sentences, and do worse on a window full of them.
        breaks = treebank.begins_sentence(self.tokenizer, tokens) if self.imported else None
        return split(self.tokenizer, tokens, self.window, self.window // 4, breaks)

    def _words(self, tokens: Tokens) -> _Words:
        begins = tokens.begins_word.values
        counts = tf.ones_like(begins)
        if self.imported:
            begins, counts = treebank.regroup(self.tokenizer, tokens)
        first = tf.where(begins)[:, 0]
        ends = tf.math.unsorted_segment_max(tokens.ends.values, count(begins) - 1, tf.size(first))
        columns = first, tf.gather(row_ids(tokens.ids), first), tf.gather(tokens.starts.values, first), ends
        return _Words(*keep(tf.gather(counts, first), *columns))

    def _transitions(self) -> tf.Tensor:
        return tf.constant(self._rules) if self.crf is None else self.crf + self._rules

    # Training

    def vary(self, examples: Sequence[TaggedText], rng: np.random.Generator) -> list[TaggedText]:
        """Join some neighbours into passages. A model that saw only single sentences goes wrong on documents."""
        tokenized = (self.tokenizer.tokenize([e.text for e in batch]) for batch in batches(examples))
        lengths = np.concatenate([tokens.ids.row_lengths() for tokens in tokenized])
        passages: list[list[TaggedText]] = []
        room = -1
        for example, length in zip(examples, lengths, strict=True):
            if length <= room and example.document == passages[-1][0].document:
                passages[-1].append(example)
                room -= length
            else:
                passages.append([example])
                room = self.window - 2 - length if rng.random() < PASSAGE_RATE else -1
        return [spans.join(passage) if len(passage) > 1 else passage[0] for passage in passages]

    def _align(self, examples: Sequence[TaggedText]) -> tuple[tf.Tensor, list[Span], int]:
        """Each word's first piece, the entities as spans of words, and how many of those had to move."""
        words = self._words(self.tokenizer.tokenize([example.text for example in examples]))
        offsets = np.cumsum([0, *(len(example.text) for example in examples)])  # as if all were one text
        starts, ends = (offsets[words.text] + column.numpy() for column in (words.starts, words.ends))
        aligned, moved = [], 0
        for offset, example in zip(offsets, examples, strict=False):
            for start, end, label in example.spans:
                first, last = ends.searchsorted(offset + start, "right"), starts.searchsorted(offset + end) - 1
                aligned.append(Span(int(first), int(last) + 1, label))
                moved += bool(first > last or (starts[first], ends[last]) != (offset + start, offset + end))
        return words.token, aligned, moved

    def targets(self, examples: Sequence[TaggedText], windows: Windows) -> tf.Tensor:
        first_pieces, aligned, _ = self._align(examples)
        tag_ids = {label: i for i, label in enumerate(self.labels)}
        by_token = np.full(len(windows.best_position), -1, np.int32)
        by_token[first_pieces] = [tag_ids[tag] for tag in spans.iob2(aligned, len(first_pieces))]
        return gather_or(tf.constant(by_token), windows.token, -1)

    def loss(self, logits: tf.Tensor, targets: tf.Tensor, rows: Rows) -> tuple[tf.Tensor, tf.Tensor]:
        gold = tf.one_hot(targets, len(self.labels))  # all zeros for -1
        if self.crf is None:
            return -tf.reduce_sum(gold * self.log_probs(logits, rows)), tf.reduce_sum(gold)
        return chains.crf_loss(logits, targets, rows["position_ids"] == 0, self._transitions()), tf.reduce_sum(gold)

    # Prediction

    def decode(self, log_probs: tf.Tensor, windows: Windows, *inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        words, n_texts = self._words(windows.tokens), windows.tokens.ids.nrows()
        log_probs = tf.gather(log_probs, tf.gather(windows.best_position, words.token))  # [words, tags]
        lengths = tf.math.unsorted_segment_sum(tf.ones_like(words.text), words.text, n_texts)
        tags = chains.viterbi(log_probs, lengths, self._transitions())

        before = tf.where(words.text == previous(words.text, -1), previous(tags, 0), len(self.labels))
        opens = tf.gather_nd(self._opens, tf.stack([before, tags], axis=1))
        types = tf.gather(self._types, tags)
        inside = types != ""
        closes = inside & following(opens | ~inside, True)

        # Bounded by 1: a sum of rounded probabilities can pass it.
        same_type = tf.cast(types[:, None] == self._types, tf.float32)
        confidence = tf.minimum(tf.reduce_sum(tf.exp(log_probs) * same_type, axis=1), 1.0)
        scores = tf.math.segment_mean(*keep(inside, confidence, count(opens) - 1))
        labels, starts, text = keep(opens, types, words.starts, words.text)
        (ends,) = keep(closes, words.ends)
        return dense_rows({"labels": labels, "starts": starts, "ends": ends, "scores": scores}, text, n_texts)

    def result(self, row: Row, *inputs: str) -> list[Entity]:
        found = zip(
            *(row[name][: row["count"]].tolist() for name in ("labels", "starts", "ends", "scores")), strict=True
        )
        return [Entity(inputs[0][start:end], label.decode(), start, end, score) for label, start, end, score in found]

    def to_json(self, result: list[Entity]) -> dict[str, Any]:
        return {"entities": [entity._asdict() | {"score": round(entity.score, 6)} for entity in result]}

    def draw(self, result: list[Entity], *inputs: str) -> Drawing:
        return Drawing(inputs[0], _spans(result))

    # Scores

    def score(self, examples: Sequence[TaggedText], results: Sequence[list[Entity]]) -> dict[str, Any]:
        if unknown := _types(examples) - set(self._types):
            log.warning(f"The model has no label {', '.join(sorted(unknown))}; those entities count as missed.")
        predicted = list(map(_spans, results))
        confused: Counter[tuple[str, str]] = Counter()
        right = outside = total = 0
        for example, found in zip(examples, predicted, strict=True):
            gold_tags = example.token_tags(example.spans)
            right += sum(map(str.__eq__, gold_tags, example.token_tags(found), strict=True))
            outside += gold_tags.count("O")
            total += len(gold_tags)
            gold, guessed = ({span[:2]: span.label for span in these} for these in (example.spans, found))
            confused.update((gold.get(place, "O"), guessed.get(place, "O")) for place in gold | guessed)
        accuracy = {"token_accuracy": metrics.percent(right, total), "all_o_accuracy": metrics.percent(outside, total)}
        scores = metrics.entity_scores(zip((e.spans for e in examples), predicted, strict=True))
        return scores | accuracy | {"confusion": metrics.confusion(confused)}

    def describe(self, scores: dict[str, Any]) -> str:
        summary = (
            "F1 {f1:.2f}, precision {precision:.2f}, recall {recall:.2f} on {gold_entities:,} entities; "
            "token accuracy {token_accuracy:.2f} (all O: {all_o_accuracy:.2f})"
        )
        return "\n".join([summary.format(**scores), *metrics.table(scores["per_type"], "entities")])

    def mistake(self, example: TaggedText, result: list[Entity]) -> float | None:
        if set(_spans(result)) == set(example.spans):
            return None
        return max((e.score for e in result if (e.start, e.end, e.label) not in example.spans), default=0.5)

    def collapse(self, examples: Sequence[TaggedText], results: Sequence[list[Entity]]) -> str | None:
        if _types(examples) and not any(results):
            return "tags every word O"
        return None


def _spans(entities: list[Entity]) -> list[Span]:
    return [Span(entity.start, entity.end, entity.label) for entity in entities]


def _types(examples: Sequence[Any]) -> set[str]:
    return {span.label for example in examples for span in example.spans}
