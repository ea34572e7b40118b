"""Long texts as overlapping windows, each framed by [CLS] and [SEP]. Nothing is cut."""

from typing import NamedTuple

import tensorflow as tf

from tfbert.text.tokenizer import Tokenizer, Tokens


class Windows(NamedTuple):
    """The windows of a batch of texts. A "position" is an index into `ids.values`."""

    tokens: Tokens  # of the texts themselves
    ids: tf.RaggedTensor  # [windows, None], special tokens included
    type_ids: tf.Tensor  # [positions]
    text: tf.Tensor  # [windows]: which text each is from
    token: tf.Tensor  # [positions]: the index into `tokens.ids.values`; -1 for a special token or a prefix
    best_position: tf.Tensor  # [tokens]: of the windows that hold a token, the one where it has most context


def split(
    tokenizer: Tokenizer,
    tokens: Tokens,
    size: int,
    overlap: int,
    breaks: tf.Tensor | None = None,
    prefix: tf.RaggedTensor | None = None,
) -> Windows:
    """As few windows of at most `size` ids as share at least `overlap` tokens with their neighbours.

    A text that needs several is first divided before each token that `breaks` marks, and no window crosses that line.
    With a `prefix` of ids for each text, such as a question, each window is [CLS] prefix [SEP] tokens [SEP].
    """
    n_texts = tokens.ids.nrows()
    cls, sep = (tf.fill([n_texts, 1], special) for special in (tokenizer.cls_id, tokenizer.sep_id))
    openings = tf.RaggedTensor.from_tensor(cls) if prefix is None else tf.concat([cls, prefix, sep], axis=1)
    room = size - 1 - openings.row_lengths()

    starts, part_text = tokens.ids.row_starts(), tf.range(n_texts)
    if breaks is not None:
        token_text = tokens.ids.value_rowids()
        divides = tf.where(breaks & tf.gather(tokens.ids.row_lengths() > room, token_text))[:, 0]
        starts = tf.sort(tf.concat([starts, divides], 0))
        part_text = tf.sort(tf.concat([part_text, tf.gather(token_text, divides)], 0))
    lengths = tf.concat([starts, tokens.ids.row_splits[-1:]], 0)[1:] - starts

    room = tf.gather(room, part_text)
    stride, surplus = tf.maximum(room - overlap, 1), tf.maximum(lengths - room, 0)
    hops = (surplus + stride - 1) // stride
    nth = tf.ragged.range(hops + 1)  # [parts, windows of the part]
    part = nth.value_rowids()
    text = tf.gather(part_text, part)

    # Spread evenly, so that the last window is as full as the others.
    first = tf.gather(starts, part) + nth.values * tf.gather(surplus, part) // tf.maximum(tf.gather(hops, part), 1)
    count, lead = tf.gather(tf.minimum(lengths, room), part), tf.gather(openings.row_lengths(), text)

    slots = tf.ragged.range(-lead, count + 1)  # [windows, positions in the window], counted from its first token
    window, slot = slots.value_rowids(), slots.values
    none = tf.constant(-1, tf.int64)
    token = tf.where((slot >= 0) & (slot < tf.gather(count, window)), tf.gather(first, window) + slot, none)
    opening = tf.where(slot < 0, tf.gather(openings.row_limits(), tf.gather(text, window)) + slot, none)
    ids = tf.where(
        slot < 0, gather_or(openings.values, opening, 0), gather_or(tokens.ids.values, token, tokenizer.sep_id)
    )
    type_ids = tf.zeros_like(ids) if prefix is None else tf.cast(slot >= 0, tf.int32)

    # A window hands over to the next in the middle of their overlap.
    hands_over = tf.where(nth.values == 0, first, (tf.concat([first[:1], first + count], 0)[:-1] + first) // 2)
    every_token = tf.range(tf.size(tokens.ids.values, tf.int64))
    best = tf.searchsorted(hands_over, every_token, side="right") - 1
    best_position = every_token + tf.gather(slots.row_starts() + lead - first, best)
    return Windows(tokens, slots.with_values(ids), type_ids, text, token, best_position)


def gather_or(values: tf.Tensor, index: tf.Tensor, default: object) -> tf.Tensor:
    """`values[index]`, and `default` where the index is -1."""
    blank = tf.fill(tf.concat([[1], tf.shape(values)[1:]], 0), tf.constant(default, values.dtype))
    return tf.gather(tf.concat([blank, values], 0), index + 1)
