"""Words and sentences as treebanks and CoNLL files have them, where BERT has split them at every punctuation mark.

A tagger trained elsewhere has learned a tag for the first piece of `U.S.` or `O'Brien` only. What it says about the
other pieces is noise, which costs dslim/bert-base-NER five points of F1.
"""

import tensorflow as tf

from tfbert.text.ops import count, following, gather_or, keep, previous, row_ids
from tfbert.text.tokenizer import Tokenizer, Tokens

_WORD = r"[\p{Latin}\p{Greek}\p{Cyrillic}\pN]+"
_ABBREVIATION = (
    r"(?i)[a-z]|mrs?|ms|dr|prof|jr|sr|st|mt|ft|gen|gov|sen|rep|rev|inc|corp|co|cos|ltd|bros|dept|univ|ave|blvd|"
    r"ala|ariz|calif|colo|conn|fla|ga|ill|ind|kan|ky|md|mich|minn|mo|neb|nev|okla|ont|tenn|va|vt|wis|wyo"
)


def regroup(tokenizer: Tokenizer, tokens: Tokens) -> tuple[tf.Tensor, tf.Tensor]:
    """For each piece, all texts in one list: whether it begins a word, and whether it belongs to any."""
    begins = tokens.begins_word.values
    word = count(begins) - 1  # -1 for white space before the first
    pieces = tf.strings.regex_replace(tf.gather(tokenizer.pieces, tokens.ids.values), "^##", "")
    words = tf.strings.unsorted_segment_join(pieces, word + 1, tf.reduce_sum(tf.cast(begins, tf.int32)) + 1)[1:]
    (glued,) = keep(begins, _glued(tokens))

    def matches(pattern: str) -> tf.Tensor:
        return tf.strings.regex_full_match(words, pattern)

    def after(pattern: str) -> tf.Tensor:
        return glued & previous(matches(pattern), False)

    def before(pattern: str) -> tf.Tensor:
        return following(glued & matches(pattern), False)

    dot = words == "."
    suffix = (dot & after(_ABBREVIATION)) | ((words == "$") & after("(?i)[a-z]{1,2}"))  # Corp. and US$
    link = matches("[-./&@'’]") & (after(_WORD) | (glued & previous(suffix, False))) & before(_WORD)
    link &= ~(matches("['’]") & before("(?i)s|d|m|ll|re|ve"))  # a word of its own: Maria's
    link &= ~(dot & ~suffix & before(r"\p{Lu}\p{Ll}+"))  # a forgotten space: Oslo.Then
    continues = suffix | link | previous(link, False)
    # The dot of "2." ends either an ordinal or a sentence. Left out, it neither takes a tag nor lengthens an entity.
    unclear = dot & after(r"\d+") & ~link
    return begins & ~gather_or(continues, word, False), ~gather_or(unclear, word, False)


def begins_sentence(tokenizer: Tokenizer, tokens: Tokens) -> tf.Tensor:
    """For each piece, whether it follows a sentence's final mark. The dot of an abbreviation is not one."""
    pieces, text = tf.gather(tokenizer.pieces, tokens.ids.values), row_ids(tokens.ids)
    stop = tf.strings.regex_full_match(pieces, "[.!?]") & regroup(tokenizer, tokens)[0]
    chinese_stop = tf.strings.regex_full_match(pieces, "[。！？]")
    return ((previous(stop, False) & ~_glued(tokens)) | previous(chinese_stop, False)) & (text == previous(text, -1))


def _glued(tokens: Tokens) -> tf.Tensor:
    """For each piece, whether it follows another with no space between."""
    text, starts, ends = row_ids(tokens.ids), tokens.starts.values, tokens.ends.values
    return (starts == previous(ends, -1)) & (text == previous(text, -1)) & (starts < ends)
