"""Strings to piece ids with code-point offsets, as TensorFlow graph code."""

import functools
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

import tensorflow as tf

from tfbert import folders
from tfbert.errors import UserError
from tfbert.text import ops, roberta
from tfbert.text.ops import following, gather_or
from tfbert.text.vocabulary import SentencePiece, Vocabulary, WordPiece
from tfbert.text.words import Words, WordSplitter

_SURROGATE = re.compile("[\ud800-\udfff]")
STRINGS = tf.TensorSpec([None], tf.string)


class Tokens(NamedTuple):
    """Each is int32 or bool, [texts, None]. There are no special tokens.

    RoBERTa has pieces of white space alone. Such a piece is empty, at the end of the one before it, and in no word.
    """

    ids: tf.RaggedTensor
    starts: tf.RaggedTensor  # text[start:end] is the piece as the user wrote it
    ends: tf.RaggedTensor
    begins_word: tf.RaggedTensor  # True for every piece in a script that does not mark its words, such as Thai
    ends_word: tf.RaggedTensor


def to_tensor(texts: Iterable[str] | tf.Tensor) -> tf.Tensor:
    if isinstance(texts, str):
        raise UserError("Give a list of texts, not one string.")
    if tf.is_tensor(texts):
        return texts
    # Half a surrogate pair cannot be UTF-8. U+FFFD is one code point too, so the offsets hold.
    return tf.constant([_SURROGATE.sub("\ufffd", t) if isinstance(t, str) else t for t in texts], tf.string)


class Tokenizer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.cls_id, self.sep_id, self.unk_id = map(vocabulary.pieces.index, vocabulary.specials[:3])
        self._tokenize = tf.function(self._cut, input_signature=[STRINGS], autograph=False)

    @property
    def vocab_size(self) -> int:
        return len(self.vocabulary.pieces)

    @functools.cached_property
    def pieces(self) -> tf.Tensor:
        """The text of each id."""
        with tf.init_scope():
            return tf.constant(self.vocabulary.surfaces())

    def tokenize(self, texts: Iterable[str] | tf.Tensor) -> Tokens:
        return self._tokenize(to_tensor(texts))

    def _cut(self, texts: tf.Tensor) -> Tokens:
        words = self.vocabulary.split(texts)
        too_long = words.chars.row_lengths() > (self.vocabulary.max_word_chars or tf.int64.max)
        strings = tf.where(too_long, "?", tf.strings.unicode_encode(words.chars, "UTF-8"))  # "?": any single piece
        distinct, which = tf.unique(strings)  # most words of a batch are repeats
        ids, byte_starts = self.vocabulary.cut(distinct)
        found = tf.ragged.range(tf.gather(ids.row_starts(), which), tf.gather(ids.row_limits(), which))
        ids, byte_starts = (found.with_values(tf.gather(column.values, found.values)) for column in (ids, byte_starts))
        word = tf.cast(ops.row_ids(ids), tf.int64)
        ids = tf.where(tf.gather(too_long, word), self.unk_id, tf.cast(ids.values, tf.int32))

        # From bytes within a word to an index into all the words' characters.
        char_bytes = tf.cumsum(ops.utf8_lengths(words.chars.values), exclusive=True)
        word_bytes = tf.gather(char_bytes, tf.gather(words.chars.row_starts(), word))
        first = tf.searchsorted(char_bytes, word_bytes + tf.cast(byte_starts.values, tf.int64), out_type=tf.int64)
        limit = tf.where(word == following(word, -1), following(first, 0), tf.gather(words.chars.row_limits(), word))

        text = tf.gather(words.text, word)
        rows = ops.to_rows(ids, text, tf.size(texts, tf.int64))
        return Tokens(*map(rows.with_values, (ids, *_places(words, text, first, limit))))

    @classmethod
    def train(cls, texts: Iterable[str]) -> Self:
        """A cased SentencePiece vocabulary for these texts."""
        words = WordSplitter(lowercase=False, strip_accents=False)(to_tensor(texts))
        strings = tf.strings.unicode_encode(words.chars, "UTF-8").numpy()
        return cls(SentencePiece.train(Counter(word.decode() for word in strings)))

    @classmethod
    def from_pretrained(cls, name: str | Path) -> Self:
        """The tokeniser of a Hugging Face model name or a folder."""
        folder = folders.find(name)
        config, fast = (folders.read_json(folder / file) for file in (folders.TOKENIZER_CONFIG, folders.TOKENIZER))
        if config.get("tokenizer_class") == SentencePiece.__name__:
            return cls(SentencePiece.read(folder))
        kind = roberta.kind_of(fast)
        vocabulary = kind(fast, config) if kind else WordPiece.read(name, folder, fast, config)

        known = set(vocabulary.pieces)
        if missing := set(vocabulary.specials[:3]) - known:
            raise UserError(f"The vocabulary of {name} lacks {min(missing)}, so it is not BERT's or RoBERTa's.")
        added = [*fast.get("added_tokens", []), *config.get("added_tokens_decoder", {}).values()]
        if extra := {t["content"] for t in added}.union(folders.read_json(folder / folders.ADDED_TOKENS)) - known:
            raise UserError(f"{name} adds tokens to its vocabulary, such as {min(extra)!r}. That is unsupported.")
        return cls(vocabulary)

    def save_pretrained(self, folder: str | Path) -> None:
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        self.vocabulary.save(folder)
        folders.write_json(folder / folders.TOKENIZER_CONFIG, self.vocabulary.config)


def _places(words: Words, text: tf.Tensor, first: tf.Tensor, limit: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """The last four columns of `Tokens`, for pieces that hold the characters from `first` up to `limit`."""
    char_text = tf.gather(words.text, ops.row_ids(words.chars))
    char_text, starts, ends, opens = ops.keep(~words.blank, char_text, words.starts, words.ends, words.opens)
    before = tf.concat([[0], ops.count(~words.blank)], 0)
    first, last = tf.gather(before, first), tf.gather(before, limit) - 1  # now among those that are not blank
    solid = first <= last
    first = tf.where(solid, first, -1)

    ends = tf.where(gather_or(char_text, last, -1) == text, tf.cast(gather_or(ends, last, 0), tf.int32), 0)
    starts = tf.where(solid, tf.cast(gather_or(starts, first, 0), tf.int32), ends)
    begins_word = gather_or(opens, first, False)
    (solid_begins,) = ops.keep(solid, begins_word)
    ends_word = gather_or(following(solid_begins, True), tf.where(solid, ops.count(solid) - 1, -1), False)
    return starts, ends, begins_word, ends_word
