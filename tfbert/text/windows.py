"""Long texts as overlapping windows, each framed by [CLS] and [SEP]. Nothing is cut."""

from typing import NamedTuple

import tensorflow as tf

from tfbert.text.ops import at_most, gather_or, row_ids
from tfbert.text.tokenizer import Tokenizer, Tokens


class Windows(NamedTuple):
    """The windows of a batch of texts. A "position" is an index into `ids.values`."""

    tokens: Tokens  # of the texts themselves
    ids: tf.RaggedTensor  # [windows, None], special tokens included
    type_ids: tf.Tensor  # [positions]
    text: tf.Tensor  # [windows]: which text each is from
    token: tf.Tensor  # [positions]: the index into `tokens.ids.values`; -1 for a special token or a prefix
    best_position: tf.Tensor  # [tokens]: of the windows that hold a token, the one where it has most context
    hidden_ids: tf.Tensor | None = None  # [positions]: the id that the model is to guess there, or -1
    shortened: tf.Tensor | None = None  # [texts]: whether the task left out some of the input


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
    ones = tf.ones([n_texts], tf.int64)
    openings = _repeat(tokenizer.cls_id, ones)
    if prefix is not None:
        openings = tf.concat([openings, prefix, _repeat(tokenizer.sep_id, ones * tokenizer.vocabulary.separators)], 1)
    room = size - 1 - openings.row_lengths()

    starts, part_text = tokens.ids.row_starts(), tf.range(n_texts)
    if breaks is not None:
        token_text = row_ids(tokens.ids)
        divides = tf.where(breaks & tf.gather(tokens.ids.row_lengths() > room, token_text))[:, 0]
        starts = tf.sort(tf.concat([starts, divides], 0))
        part_text = tf.sort(tf.concat([part_text, tf.gather(token_text, divides)], 0))
    lengths = tf.concat([starts, tokens.ids.row_splits[-1:]], 0)[1:] - starts

    room = tf.gather(room, part_text)
    hops = _hops(lengths, room, overlap)
    nth = tf.ragged.range(hops + 1)  # [parts, windows of the part]
    part = row_ids(nth)
    text = tf.gather(part_text, part)

    first = _spread(starts, tf.maximum(lengths - room, 0), hops, part, nth.values)
    count, lead = tf.gather(tf.minimum(lengths, room), part), tf.gather(openings.row_lengths(), text)

    slots = tf.ragged.range(-lead, count + 1)  # [windows, positions in the window], counted from its first token
    window, slot = row_ids(slots), slots.values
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
    best = at_most(hands_over, every_token) - 1
    best_position = every_token + tf.gather(slots.row_starts() + lead - first, best)
    return Windows(tokens, slots.with_values(ids), type_ids, text, token, best_position)


def split_pairs(tokenizer: Tokenizer, first: Tokens, second: Tokens, size: int) -> Windows:
    """[CLS] first [SEP] second [SEP], or [CLS] first [SEP] where the second is empty. `token` is -1 throughout.

    A short text goes whole into each window of its long partner. Two long texts move along side by side.
    """
    lengths = [tokens.ids.row_lengths() for tokens in (first, second)]
    is_pair = tf.cast(lengths[1] > 0, tf.int64)
    room = size - 2 - is_pair * tokenizer.vocabulary.separators
    first_room = tf.minimum(lengths[0], tf.maximum(room - lengths[1], room // 2))
    rooms = first_room, tf.minimum(lengths[1], room - first_room)
    hops = tf.reduce_max([_hops(n, r, r // 8) for n, r in zip(lengths, rooms, strict=True)], axis=0)
    nth = tf.ragged.range(hops + 1)
    text = row_ids(nth)

    parts = []
    for tokens, length, width in zip((first, second), lengths, rooms, strict=True):
        starts = _spread(tokens.ids.row_starts(), length - width, hops, text, nth.values)
        parts.append(tf.gather(tokens.ids.values, tf.ragged.range(starts, starts + tf.gather(width, text))))
    seps = tf.gather(is_pair, text)
    opening = [_repeat(tokenizer.cls_id, tf.ones_like(seps)), parts[0]]
    opening.append(_repeat(tokenizer.sep_id, 1 + seps * (tokenizer.vocabulary.separators - 1)))
    ids = tf.concat([*opening, parts[1], _repeat(tokenizer.sep_id, seps)], axis=1)
    lead = tf.add_n([part.row_lengths() for part in opening])
    type_ids = tf.cast(tf.ragged.range(-lead, ids.row_lengths() - lead).values >= 0, tf.int32)
    return Windows(first, ids, type_ids, text, -tf.ones_like(ids.values, tf.int64), tf.zeros([0], tf.int64))


def _hops(lengths: tf.Tensor, room: tf.Tensor, overlap: tf.Tensor | int) -> tf.Tensor:
    """How many windows a text needs besides its first."""
    stride = tf.maximum(room - overlap, 1)
    return (tf.maximum(lengths - room, 0) + stride - 1) // stride


def _spread(starts: tf.Tensor, surplus: tf.Tensor, hops: tf.Tensor, part: tf.Tensor, nth: tf.Tensor) -> tf.Tensor:
    """The first token of each window, the `nth` of its `part`: evenly spaced, so that the last is as full as any."""
    starts, surplus, hops = (tf.gather(column, part) for column in (starts, surplus, hops))
    return starts + nth * surplus // tf.maximum(hops, 1)


def _repeat(piece: int, counts: tf.Tensor) -> tf.RaggedTensor:
    return tf.RaggedTensor.from_row_lengths(tf.fill([tf.reduce_sum(counts)], piece), counts, validate=False)
