"""The vocabularies of RoBERTa (byte-level BPE) and XLM-RoBERTa (unigram), each rewritten as a SentencePiece model."""

import base64
import functools
import json
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfbert import folders
from tfbert.text import ops, words
from tfbert.text.ops import following, previous
from tfbert.text.vocabulary import Specials, Vocabulary, proto, sentencepiece_op
from tfbert.text.words import Words

OTHER, LETTER, NUMBER, SPACE = range(4)
# Byte-level BPE spells each byte as a printable character: itself if it is one, else one from U+0100 on.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_BYTE_CHARS = [0x100 + _UNPRINTABLE.index(byte) if byte in _UNPRINTABLE else byte for byte in range(256)]


@functools.cache
def _classes() -> np.ndarray:
    by_category = {"L": LETTER, "N": NUMBER, "Z": SPACE}
    classes = np.array([by_category.get(unicodedata.category(chr(code))[0], OTHER) for code in range(0x34000)])
    classes[list(map(ord, "\t\n\v\f\r\x85"))] = SPACE
    return classes


class _FromJson(Vocabulary):
    """Built from the contents of a tokenizer.json, which it saves back as they were."""

    specials = Specials("<s>", "</s>", "<unk>", "<mask>")
    separators = 2
    max_word_chars = None

    def __init__(self, content: dict[str, Any], config: dict[str, Any]) -> None:
        self._content, self.config = content, config
        self._classes, self._bert = ops.RunTable(_classes()), words.WordSplitter(False, False)

    def _build(self, model: Any, scored: Iterable[tuple[str, float | None]]) -> None:
        """A piece without a score keeps its id, but no text is ever cut into it."""
        kinds = model.SentencePiece
        for piece, score in scored:
            is_normal = score is not None and piece not in (*self.specials, "<pad>")
            kind = kinds.UNKNOWN if piece == self.specials.unk else kinds.NORMAL if is_normal else kinds.CONTROL
            model.pieces.add(piece=piece, score=score or 0, type=kind)
        self.pieces = [piece.piece for piece in model.pieces]
        self.op = sentencepiece_op(model)

    def _chars(self, texts: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """Each code point, its text, its offset, its kind to BERT, and whether BERT would let a word begin there."""
        decoded = tf.strings.unicode_decode(texts, "UTF-8", errors="replace")
        offsets, kinds = tf.ragged.range(decoded.row_lengths()).values, self._bert.kinds(decoded.values)
        opens = (offsets == 0) | (kinds != words.LETTER) | (previous(kinds, words.SPACE) != words.LETTER)
        return decoded.values, ops.row_ids(decoded), offsets, kinds, opens

    def save(self, folder: Path) -> None:
        (folder / folders.TOKENIZER).write_text(json.dumps(self._content), encoding="ascii")


class ByteLevel(_FromJson):
    def __init__(self, content: dict[str, Any], config: dict[str, Any]) -> None:
        self._prefix_space = config.get("add_prefix_space", content["pre_tokenizer"].get("add_prefix_space", False))
        super().__init__(content, {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": self._prefix_space})
        # SentencePiece's BPE makes the merge with the highest score first, so a score is the negated rank.
        merges = (merge.split(" ") if isinstance(merge, str) else merge for merge in content["model"]["merges"])
        scores = {"".join(pair): -rank for rank, pair in enumerate(merges, 1)} | dict.fromkeys(map(chr, _BYTE_CHARS), 0)
        model = proto.ModelProto(
            trainer_spec={"model_type": "BPE"},
            normalizer_spec={"add_dummy_prefix": False, "remove_extra_whitespaces": False},
        )
        ids = content["model"]["vocab"]
        self._build(model, ((piece, scores.get(piece)) for piece in sorted(ids, key=ids.get)))

    def surfaces(self) -> list[str]:
        to_bytes = {char: byte for byte, char in enumerate(_BYTE_CHARS)}
        return [
            p.translate(to_bytes).encode("latin-1", "replace").decode(errors="replace").strip() for p in self.pieces
        ]

    def split(self, texts: tf.Tensor) -> Words:
        added = tf.cast((texts != "") & (tf.strings.substr(texts, 0, 1) != " ") & self._prefix_space, tf.int64)
        codes, text, offsets, _, opens = self._chars(tf.gather(["", " "], added) + texts)
        classes = self._classes(codes)
        new_word = _gpt2_boundaries(codes, classes, offsets == 0)

        lengths = ops.utf8_lengths(codes)
        nth = tf.ragged.range(lengths)  # [characters, bytes]
        char, leads = ops.row_ids(nth), nth.values == 0
        bits = tf.gather(codes, char) // tf.gather([0, 1, 64, 64**2, 64**3], tf.gather(lengths, char) - nth.values)
        utf8 = tf.where(leads, bits + tf.gather([0, 0, 0xC0, 0xE0, 0xF0], tf.gather(lengths, char)), 0x80 + bits % 64)

        firsts = tf.where(tf.gather(new_word, char) & leads)[:, 0]
        chars = tf.RaggedTensor.from_row_starts(tf.gather(_BYTE_CHARS, utf8), firsts, validate=False)
        starts, blank = tf.gather(offsets - tf.gather(added, text), char), tf.gather(classes == SPACE, char)
        return Words(chars, ops.keep(new_word, text)[0], starts, starts + 1, tf.gather(opens, char) & leads, blank)


def _gpt2_boundaries(codes: tf.Tensor, classes: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
    """Where GPT-2's pattern begins a word. It has a look-ahead, which TensorFlow's regular expressions lack.

    A word is a run of one class, with the one space before it, or a contraction such as 's.
    """
    last_space = (classes == SPACE) & following((classes != SPACE) & ~first, False)
    new = (first | (classes != previous(classes, SPACE)) | last_space) & ~previous(last_space & (codes == 32), False)

    second = following(tf.where(first, 0, codes), 0)
    third = following(tf.where(first, 0, second), 0)
    quote = new & (codes == ord("'"))
    short = quote & tf.reduce_any([second == ord(a) for a in "stmd"], 0)
    long = quote & tf.reduce_any([(second == ord(a)) & (third == ord(b)) for a, b in ("re", "ve", "ll")], 0)
    after = previous(previous(short | previous(long, False), False), False)
    return (new & ~previous(short | long, False)) | after


class Unigram(_FromJson):
    def __init__(self, content: dict[str, Any], config: dict[str, Any]) -> None:
        super().__init__(content, {"tokenizer_class": "XLMRobertaTokenizer"})
        steps = content["normalizer"].get("normalizers", [content["normalizer"]])
        (table,) = (step["precompiled_charsmap"] for step in steps if step["type"] == "Precompiled")
        model = proto.ModelProto(normalizer_spec={"precompiled_charsmap": base64.b64decode(table)})
        self._build(model, content["model"]["vocab"])
        units: dict[str, int] = {}  # the shortest string that a piece repeats, numbered
        self._units = tf.constant([units.setdefault(p[: (p + p).find(p, 1)], len(units)) for p in self.pieces])

    def cut(self, words: tf.Tensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
        """Pieces like ! and !!! tie in either order. The op lets rounding decide; transformers puts the short first."""
        ids, starts, ends = self.op.tokenize_with_offsets(words)
        units, word = tf.gather(self._units, ids.values), ops.row_ids(ids)
        begins = (units != previous(units, -1)) | (word != previous(word, -1))
        run, sizes = tf.cast(ops.count(begins) - 1, tf.int64), tf.cast(ends.values - starts.values, tf.int64)
        order = tf.argsort(run * 2**32 + sizes, stable=True)
        before = tf.cumsum(tf.gather(sizes, order), exclusive=True)
        (shifts,) = ops.keep(begins, tf.cast(starts.values, tf.int64) - before)
        moved = tf.gather(shifts, run) + before
        return ids.with_values(tf.gather(ids.values, order)), ids.with_values(moved)

    def surfaces(self) -> list[str]:
        return [piece.removeprefix("▁") for piece in self.pieces]

    def split(self, texts: tf.Tensor) -> Words:
        codes, text, offsets, kinds, opens = self._chars(texts)
        space = (self._classes(codes) == SPACE) & (codes != ord("\v"))  # which the normaliser deletes
        new_word = (offsets == 0) | previous(space, True)
        codes, text, offsets, kinds, opens, new_word = ops.keep(~space, codes, text, offsets, kinds, opens, new_word)
        firsts = tf.where(new_word)[:, 0]
        chars = tf.RaggedTensor.from_row_starts(codes, firsts, validate=False)
        return Words(chars, tf.gather(text, firsts), offsets, offsets + 1, opens, kinds == words.DROPPED)


def kind_of(content: dict[str, Any]) -> type[ByteLevel | Unigram] | None:
    """The vocabulary that a tokenizer.json describes, if it is one of these two."""
    model, normalizer = content.get("model", {}), content.get("normalizer") or {}
    steps = {step.get("type") for step in normalizer.get("normalizers", [normalizer])}
    if "merges" in model and not normalizer and (content.get("pre_tokenizer") or {}).get("type") == "ByteLevel":
        return ByteLevel
    return Unigram if "unk_id" in model and steps - {"Strip", "Replace"} == {"Precompiled"} else None
