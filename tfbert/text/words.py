"""BERT's clean-up and word splitting, on code points, so that every character remembers where it came from."""

import functools
import string
import unicodedata
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfbert import scripts
from tfbert.text.ops import RunTable, count, keep, previous, row_ids

# What a character does: vanish; vanish into the letter before it; separate words; be a word; be part of a word.
DROPPED, ACCENT, SPACE, ALONE, LETTER, UNSPACED_LETTER = range(6)
_CODE_POINTS = 0x110000
_PLANES_IN_USE = (range(0x20000), range(0x2F800, 0x2FA20), range(0xE0000, 0xE1000))  # elsewhere: plain ideographs


class Words(NamedTuple):
    """The words of a batch of texts, all in one list."""

    chars: tf.RaggedTensor  # [words, None]: normalised code points
    text: tf.Tensor  # [words]: which text each is from
    starts: tf.Tensor  # [characters]: where each of `chars` starts in its text, in code points
    ends: tf.Tensor  # [characters]
    opens: tf.Tensor  # [characters]: whether an entity or an answer may begin there
    blank: tf.Tensor  # [characters]: whether it is white space, which only RoBERTa keeps


@functools.cache
def _tables(lowercase: bool, strip_accents: bool, split_ideographs: bool) -> tuple[np.ndarray, dict[int, list[int]]]:
    """The kind of every code point, and the replacement for those that have one."""
    kinds = np.full(_CODE_POINTS, LETTER, np.int8)
    for first, last in scripts.UNSPACED:
        kinds[first : last + 1] = UNSPACED_LETTER
    for first, last in scripts.IDEOGRAPHS:
        kinds[first : last + 1] = ALONE if split_ideographs else UNSPACED_LETTER
    kinds[0xF0000:] = DROPPED  # private use

    by_category = dict.fromkeys(["Cc", "Cf", "Co"], DROPPED) | dict.fromkeys(["Zs", "Zl", "Zp"], SPACE)
    by_category |= dict.fromkeys(["Pc", "Pd", "Pe", "Pf", "Pi", "Po", "Ps"], ALONE)
    if strip_accents:
        by_category["Mn"] = ACCENT
    replacements = {}
    for code in (code for plane in _PLANES_IN_USE for code in plane):
        char = new = chr(code)
        if (kind := by_category.get(unicodedata.category(char))) is not None:
            kinds[code] = kind
        if strip_accents:
            new = unicodedata.normalize("NFD", new)  # the accents that this sets free are dropped by their kind
        if lowercase:
            new = new.lower()
        if new != char:
            replacements[code] = list(map(ord, new))
    kinds[list(map(ord, string.punctuation))] = ALONE  # BERT counts $, + and ^ too
    kinds[list(map(ord, "\t\n\r"))] = SPACE
    kinds[0xFFFD] = DROPPED  # which is also what invalid UTF-8 decodes to
    return kinds, replacements


class WordSplitter:
    def __init__(self, lowercase: bool, strip_accents: bool, split_ideographs: bool = True) -> None:
        kinds, replacements = _tables(lowercase, strip_accents, split_ideographs)
        self.kinds = RunTable(kinds)
        replacements = replacements | {_CODE_POINTS: [0]}  # a last entry, so that every search finds one
        self._replaced = tf.constant(list(replacements), tf.int32)
        self._replacement_lengths = tf.constant(list(map(len, replacements.values())), tf.int64)
        self._replacements = tf.constant([code for codes in replacements.values() for code in codes], tf.int32)

    def __call__(self, texts: tf.Tensor) -> Words:
        decoded = tf.strings.unicode_decode(texts, "UTF-8", errors="replace")
        codes, source = self._normalise(decoded.values)
        text = tf.gather(row_ids(decoded), source)
        starts = source - tf.gather(decoded.row_starts(), text)
        kinds = self.kinds(codes)

        # A letter ends after its accents, even though they are stripped.
        new_cluster = (kinds != ACCENT) | (text != previous(text, -1))
        cluster = count(new_cluster) - 1
        ends = tf.gather(tf.math.segment_max(starts + 1, cluster), cluster)

        codes, text, starts, ends, kinds = keep(kinds >= SPACE, codes, text, starts, ends, kinds)
        new_word = (kinds == ALONE) | (previous(kinds, SPACE) < LETTER) | (text != previous(text, -1))
        codes, text, starts, ends, kinds, new_word = keep(kinds != SPACE, codes, text, starts, ends, kinds, new_word)

        first_chars = tf.where(new_word)[:, 0]
        chars = tf.RaggedTensor.from_row_starts(codes, first_chars, validate=False)
        opens = new_word | (kinds == UNSPACED_LETTER)
        return Words(chars, tf.gather(text, first_chars), starts, ends, opens, tf.zeros_like(opens))

    def _normalise(self, codes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The normalised code points, and for each the index of the one in `codes` that it came from."""
        entry = tf.searchsorted(self._replaced, codes)
        replaced = tf.gather(self._replaced, entry) == codes
        lengths = tf.where(replaced, tf.gather(self._replacement_lengths, entry), tf.constant(1, tf.int64))
        nth = tf.ragged.range(lengths)
        source = row_ids(nth)
        first = tf.gather(tf.cumsum(self._replacement_lengths, exclusive=True), entry)
        new = tf.gather(self._replacements, tf.gather(first, source) + nth.values)
        return tf.where(tf.gather(replaced, source), new, tf.gather(codes, source)), source
