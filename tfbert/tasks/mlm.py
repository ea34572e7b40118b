"""Masked-language modelling: hide some words, and guess their pieces."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfbert import kernels, metrics
from tfbert.config import BertConfig, TrainOptions
from tfbert.corpora.plain import Passage
from tfbert.corpora.splits import Splits
from tfbert.display import Drawing
from tfbert.errors import UserError
from tfbert.tasks.base import Row, Rows, Trainable
from tfbert.text import ops
from tfbert.text.tokenizer import Tokenizer, Tokens
from tfbert.text.windows import Windows, split

HIDDEN_SHARE = 0.15  # of the words
# Of their pieces. The rest stay as they are, because a model that fine-tunes never sees a [MASK].
MASKED_SHARE, RANDOM_SHARE = 0.8, 0.1
N_GUESSES = 5
_GAP = "\ufffe"  # not a character, so it can stand for a typed mask


class Guess(NamedTuple):
    """For one hidden piece."""

    pieces: list[str]  # the likeliest first
    scores: list[float]
    hidden: str  # the piece that was there; for a typed mask, the mask
    loss: float  # -log P(hidden)


class MLM(Trainable):
    """With a `mask_seed`, that decides which words are hidden. Without one, the text's own [MASK]s are guessed."""

    name = "mlm"
    head = "words"
    input_names = ("text", "mask_seed")
    main_score = "likelihood"
    default_window = 128
    default_epochs = 3

    def __init__(self, tokenizer: Tokenizer, window: int) -> None:
        super().__init__(tokenizer, (), window)
        self.required_names, self.output_size = ("text",), 2 * N_GUESSES + 1
        if (mask := tokenizer.vocabulary.specials.mask) not in tokenizer.vocabulary.pieces:
            raise UserError(f"The model's vocabulary has no {mask}, so it cannot hide words.")
        self.mask_id = tokenizer.vocabulary.pieces.index(mask)

    @classmethod
    def for_training(cls, tokenizer: Tokenizer, window: int, splits: Splits, options: TrainOptions) -> Self:
        return cls(tokenizer, window)

    @classmethod
    def for_model(cls, tokenizer: Tokenizer, window: int, config: BertConfig, settings: dict[str, Any]) -> Self:
        return cls(tokenizer, window)

    def windows(self, *inputs: tf.Tensor) -> Windows:
        texts, seeds = inputs
        tokens = self._tokenize(texts, seeds == "")
        ids, text = tokens.ids.values, ops.row_ids(tokens.ids)
        key = tf.gather(tf.strings.to_hash_bucket_fast(seeds + texts, 2**32), text)
        nth = tf.ragged.range(tokens.ids.row_lengths()).values
        words = tf.cast(ops.count(tokens.begins_word.values), tf.int64)
        word = words - tf.gather(tf.concat([[0], words], 0), tf.gather(tokens.ids.row_starts(), text))  # in its text

        drawn = tf.gather(seeds != "", text) & (_uniform(key, 3 * word) < HIDDEN_SHARE)
        how = _uniform(key, 3 * nth + 1)
        random_ids = tf.cast(_uniform(key, 3 * nth + 2) * self.tokenizer.vocab_size, tf.int32)
        stand_ins = tf.where(how < MASKED_SHARE, self.mask_id, tf.where(how < 1 - RANDOM_SHARE, ids, random_ids))
        shown = tokens._replace(ids=tokens.ids.with_values(tf.where(drawn, stand_ins, ids)))
        windows = split(self.tokenizer, shown, self.window, self.window // 8)
        hidden = tf.where(drawn | (ids == self.mask_id), ids, -1)
        return windows._replace(hidden_ids=ops.gather_or(hidden, windows.token, -1))

    def _tokenize(self, texts: tf.Tensor, typed_masks: tf.Tensor) -> Tokens:
        """Only the ids and the word marks hold: offsets restart after each typed mask."""
        texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
        texts = tf.strings.regex_replace(texts, _GAP, "")
        texts = tf.where(typed_masks, tf.strings.regex_replace(texts, r" *(\[MASK\]|<mask>)", _GAP), texts)
        parts = tf.strings.split(texts, _GAP)
        tokens = self.tokenizer.tokenize(parts.values)
        # A mask after every part, and then none after the last.
        masks = tf.fill([tf.size(parts.values), 1], self.mask_id)
        columns = (
            tf.concat([column, tf.RaggedTensor.from_tensor(tf.cast(masks, column.dtype))], 1) for column in tokens
        )
        return Tokens(*(parts.with_values(column).merge_dims(1, 2)[:, :-1] for column in columns))

    def logits(self, model: Any, rows: Rows, training: bool = False) -> tf.Tensor:
        """[picked, vocabulary]. Scoring every position against the vocabulary would cost as much as three layers."""
        hidden = rows["hidden_ids"]
        count = tf.reduce_sum(tf.cast(hidden >= 0, tf.int32))
        if training:  # one shape for XLA: the expected count, and five standard deviations more
            size = math.prod(hidden.shape)
            count = min(size, math.ceil(HIDDEN_SHARE * size + 2 * math.sqrt(size)))
        inputs = {name: x for name, x in rows.items() if name != "hidden_ids"}
        return model(**inputs, picked=_pick(hidden, count)[0], training=training)

    def outputs(self, model: Any, rows: Rows) -> tf.Tensor:
        log_probs = self.log_probs(self.logits(model, rows), rows)
        picked, gold = _pick(rows["hidden_ids"], tf.shape(log_probs)[0])
        best, ids = tf.math.top_k(log_probs[:, : self.tokenizer.vocab_size], N_GUESSES)
        found = tf.concat([tf.cast(ids, tf.float32), best, tf.gather(log_probs, gold, batch_dims=1)[:, None]], 1)
        return ops.put_back(found, picked, rows["hidden_ids"])

    # Training

    def vary(self, examples: Any, rng: np.random.Generator) -> Sequence[Passage]:
        return replace(examples, mask_seed=str(rng.integers(1, 2**63)))

    def targets(self, examples: Sequence[Passage], windows: Windows) -> tf.Tensor:
        return windows.hidden_ids

    def loss(self, logits: tf.Tensor, targets: tf.Tensor, rows: Rows) -> tuple[tf.Tensor, tf.Tensor]:
        gold = tf.one_hot(_pick(targets, tf.shape(logits)[0])[1], logits.shape[-1])  # all zeros for -1
        return -tf.reduce_sum(gold * self.log_probs(logits, rows)), tf.reduce_sum(gold)

    # Prediction

    def decode(self, outputs: tf.Tensor, windows: Windows, *inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        tokens, gold = windows.tokens.ids, tf.gather(windows.hidden_ids, windows.best_position)
        positions, gold, text = ops.keep(gold >= 0, windows.best_position, gold, ops.row_ids(tokens))
        ids, best, log_probs = tf.split(tf.gather(outputs, positions), [N_GUESSES, N_GUESSES, 1], axis=1)
        columns = {
            "pieces": tf.gather(self.tokenizer.pieces, tf.cast(ids, tf.int32)),
            "scores": tf.exp(best),
            "hidden": tf.gather(self.tokenizer.pieces, gold),
            "losses": -log_probs[:, 0],
        }
        return ops.dense_rows(columns, text, tokens.nrows())

    def result(self, row: Row, *inputs: str) -> list[Guess]:
        columns = (row[name][: row["count"]].tolist() for name in ("pieces", "scores", "hidden", "losses"))
        found = zip(*columns, strict=True)
        return [Guess([p.decode() for p in pieces], scores, was.decode(), loss) for pieces, scores, was, loss in found]

    def to_json(self, result: list[Guess]) -> dict[str, Any]:
        return {"masks": [{"pieces": g.pieces, "scores": [round(score, 6) for score in g.scores]} for g in result]}

    def draw(self, result: list[Guess], *inputs: str) -> Drawing:
        return Drawing(inputs[0], caption=", ".join(f"{guess.hidden} → {guess.pieces[0]}" for guess in result))

    # Scores

    def score(self, examples: Sequence[Passage], results: Sequence[list[Guess]]) -> dict[str, Any]:
        guesses = [guess for result in results for guess in result]
        if not guesses:
            raise UserError("The text to score is so short that no word of it was hidden. Give more.")
        loss = float(np.mean([guess.loss for guess in guesses]))
        accuracy = metrics.percent(sum(guess.pieces[0] == guess.hidden for guess in guesses), len(guesses))
        return {"loss": loss, "likelihood": 100 * math.exp(-loss), "accuracy": accuracy, "hidden_pieces": len(guesses)}

    def describe(self, scores: dict[str, Any]) -> str:
        return "loss {loss:.4f}, accuracy {accuracy:.2f} on {hidden_pieces:,} hidden pieces".format(**scores)

    def mistake(self, example: Passage, result: list[Guess]) -> float | None:
        return max((guess.scores[0] for guess in result if guess.pieces[0] != guess.hidden), default=None)

    def collapse(self, examples: Sequence[Passage], results: Sequence[list[Guess]]) -> str | None:
        guesses = [guess for result in results for guess in result]
        if len({guess.pieces[0] for guess in guesses}) == 1 < len({guess.hidden for guess in guesses}):
            return f"guesses {guesses[0].pieces[0]!r} for every word"
        return None


def _uniform(key: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """From 0 up to 1. A hash, so that a text's masks do not depend on its neighbours in the batch."""
    bits = kernels.scramble(kernels.scramble(tf.cast(index, tf.uint32)) + tf.cast(key, tf.uint32))
    return tf.cast(bits, tf.float64) / 2**32


def _pick(hidden_ids: tf.Tensor, count: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
    """`count` positions of the flattened rows, the hidden ones first, and the id that each hides or -1."""
    hidden_ids = tf.reshape(hidden_ids, [-1])
    picked = tf.math.top_k(tf.cast(hidden_ids >= 0, tf.float32), count).indices
    return picked, tf.gather(hidden_ids, picked)
