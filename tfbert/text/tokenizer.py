"""Strings to piece ids with code-point offsets, as TensorFlow graph code."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple, Self

import tensorflow as tf

from tfbert import folders
from tfbert.errors import UserError
from tfbert.text.vocabulary import CLS, MAX_WORD_CHARS, SEP, UNK, SentencePiece, WordPiece
from tfbert.text.words import WordSplitter, following, previous

_SURROGATE = re.compile("[\ud800-\udfff]")
_WORDPIECE_CLASSES = ("BertTokenizer", "DistilBertTokenizer")
STRINGS = tf.TensorSpec([None], tf.string)


class Tokens(NamedTuple):
    """Each is int32 or bool, [texts, None]. There are no special tokens."""

    ids: tf.RaggedTensor
    starts: tf.RaggedTensor  # text[start:end] is the piece as the user wrote it
    ends: tf.RaggedTensor
    begins_word: tf.RaggedTensor  # True for every piece in a script that does not mark its words, such as Thai


def to_tensor(texts: Iterable[str] | tf.Tensor) -> tf.Tensor:
    if isinstance(texts, str):
        raise UserError("Give a list of texts, not one string.")
    if tf.is_tensor(texts):
        return texts
    # Half a surrogate pair cannot be UTF-8. U+FFFD is one code point too, so the offsets hold.
    return tf.constant([_SURROGATE.sub("\ufffd", t) if isinstance(t, str) else t for t in texts], tf.string)


class Tokenizer:
    def __init__(
        self,
        vocabulary: WordPiece | SentencePiece,
        lowercase: bool = False,
        strip_accents: bool | None = None,
        split_ideographs: bool = True,
    ) -> None:
        self.vocabulary = vocabulary
        self.pieces = tf.constant(vocabulary.pieces)
        self.cls_id, self.sep_id, self.unk_id = map(vocabulary.pieces.index, (CLS, SEP, UNK))
        self._config = {
            "do_lower_case": lowercase,
            "strip_accents": strip_accents,
            "tokenize_chinese_chars": split_ideographs,
        }
        self._split = WordSplitter(lowercase, lowercase if strip_accents is None else strip_accents, split_ideographs)
        self._tokenize = tf.function(self._cut, input_signature=[STRINGS], autograph=False)

    @property
    def vocab_size(self) -> int:
        return len(self.vocabulary.pieces)

    def tokenize(self, texts: Iterable[str] | tf.Tensor) -> Tokens:
        return self._tokenize(to_tensor(texts))

    def _cut(self, texts: tf.Tensor) -> Tokens:
        words = self._split(texts)
        too_long = words.chars.row_lengths() > MAX_WORD_CHARS
        strings = tf.where(too_long, "?", tf.strings.unicode_encode(words.chars, "UTF-8"))  # "?": any single piece
        ids, byte_starts, _ = self.vocabulary.op.tokenize_with_offsets(strings)  # [words, None]
        word = tf.cast(ids.value_rowids(), tf.int64)
        ids = tf.where(tf.gather(too_long, word), self.unk_id, tf.cast(ids.values, tf.int32))

        # From bytes within a word, to an index into all the normalised characters, to the user's own offsets.
        codes = words.chars.values
        widths = 1 + tf.add_n([tf.cast(codes >= limit, tf.int64) for limit in (0x80, 0x800, 0x10000)])
        char_bytes = tf.cumsum(widths, exclusive=True)
        word_bytes = tf.gather(char_bytes, tf.gather(words.chars.row_starts(), word))
        first = tf.searchsorted(char_bytes, word_bytes + tf.cast(byte_starts.values, tf.int64))
        last = tf.where(word == following(word, -1), following(first, 0), _gather32(words.chars.row_limits(), word)) - 1
        begins_word = (word != previous(word, -1)) | tf.gather(words.unspaced, first)

        rows = tf.RaggedTensor.from_value_rowids(
            ids, tf.gather(words.text, word), nrows=tf.size(texts, tf.int64), validate=False
        )
        columns = ids, _gather32(words.starts, first), _gather32(words.ends, last), begins_word
        return Tokens(*map(rows.with_values, columns))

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
        config = folders.read_json(folder / folders.TOKENIZER_CONFIG)
        if config.get("tokenizer_class") == SentencePiece.__name__:
            try:
                return cls(SentencePiece((folder / folders.SENTENCEPIECE).read_bytes()))
            except (RuntimeError, ValueError, FileNotFoundError):
                raise UserError(f"{folder / folders.SENTENCEPIECE} is missing or damaged. Copy it again.") from None

        fast = folders.read_json(folder / folders.TOKENIZER)
        normalizer = fast.get("normalizer") or {}
        kind = config.get("tokenizer_class") or "BertTokenizer"
        is_berts = (
            normalizer.get("type") == "BertNormalizer" if fast else kind.removesuffix("Fast") in _WORDPIECE_CLASSES
        )
        if not is_berts or "Japanese" in kind or not config.get("do_basic_tokenize", True):
            raise UserError(f"{name} has an unsupported tokeniser. tfbert reads BERT's WordPiece.")
        return cls(
            WordPiece(_read_pieces(name, folder, fast, config)),
            config.get("do_lower_case", normalizer.get("lowercase", True)),
            config.get("strip_accents", normalizer.get("strip_accents")),
            config.get("tokenize_chinese_chars", normalizer.get("handle_chinese_chars", True)),
        )

    def save_pretrained(self, folder: str | Path) -> None:
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        self.vocabulary.save(folder)
        # For WordPiece, transformers takes the class from the model's type.
        kind = {"tokenizer_class": SentencePiece.__name__} if isinstance(self.vocabulary, SentencePiece) else {}
        folders.write_json(folder / folders.TOKENIZER_CONFIG, kind | self._config)


def _gather32(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.gather(values, index), tf.int32)


def _read_pieces(name: str | Path, folder: Path, fast: dict[str, Any], config: dict[str, Any]) -> list[str]:
    if fast.get("model", {}).get("type", "WordPiece") == "WordPiece" and "model" in fast:
        by_id = {i: piece for piece, i in fast["model"]["vocab"].items()}
        pieces = [by_id.get(i, "") for i in range(max(by_id) + 1)]
    elif (folder / folders.WORDPIECE).exists():
        text = (folder / folders.WORDPIECE).read_text(encoding="utf-8-sig", errors="replace")
        pieces = text.removesuffix("\n").split("\n")  # not splitlines: U+2028 is a piece in some vocabularies
    else:
        raise UserError(f"{name} has no WordPiece vocabulary: neither {folders.WORDPIECE} nor {folders.TOKENIZER}.")

    if missing := {CLS, SEP, UNK} - set(pieces):
        raise UserError(f"The vocabulary of {name} lacks {min(missing)}, so it is not BERT's.")
    added = [*fast.get("added_tokens", []), *config.get("added_tokens_decoder", {}).values()]
    if extra := {token["content"] for token in added}.union(folders.read_json(folder / folders.ADDED_TOKENS)) - {
        *pieces
    }:
        raise UserError(f"{name} adds tokens to its vocabulary, such as {min(extra)!r}. That is unsupported.")
    return pieces
