"""Several short sequences to a row, so that padding is not computed."""

from typing import NamedTuple

import tensorflow as tf

from tfbert.text.ops import gather_or, row_ids
from tfbert.text.windows import Windows

_OPEN_ROWS = 256  # how many rows take sequences at a time; the bound keeps packing linear


class Packing(NamedTuple):
    """Where each element of some sequences goes. An "element" is an index into the sequences laid end to end."""

    elements: tf.Tensor  # [rows, width]; -1 for padding
    slots: tf.Tensor  # [elements]: the index into rows * width
    sequence_ids: tf.Tensor  # [rows, width]: 1 and up; 0 for padding
    position_ids: tf.Tensor  # [rows, width]: restarting at each sequence

    def pack(self, values: tf.Tensor, padding: object = 0) -> tf.Tensor:
        """[elements, ...] -> [rows, width, ...]"""
        return gather_or(values, self.elements, padding)

    def unpack(self, rows: tf.Tensor) -> tf.Tensor:
        """[rows, width, ...] -> [elements, ...]"""
        return tf.gather(tf.reshape(rows, [-1, *rows.shape[2:]]), self.slots)


def best_fit(lengths: tf.Tensor, capacity: tf.Tensor | int, trim: bool = False) -> Packing:
    """Longest sequence first, each into the fullest row with room.

    `trim` makes the rows as wide as the fullest one. A sequence may then pass `capacity`, and has a row to itself.
    """
    lengths = tf.cast(lengths, tf.int32)
    count = tf.size(lengths)
    # Sorting a few hundred at a time leaves each group its share of short sequences to fill the gaps with.
    group = tf.range(count) // (2 * _OPEN_ROWS)
    order = tf.argsort(tf.cast(group, tf.int64) * 2**32 - tf.cast(lengths, tf.int64), stable=True)
    shelves = tf.range(tf.clip_by_value(count, 1, _OPEN_ROWS))

    def place(i: tf.Tensor, free: tf.Tensor, rows: tf.Tensor, opened: tf.Tensor, places: tf.TensorArray) -> tuple:
        length = lengths[order[i]]
        fits = free >= length
        reuse = tf.reduce_any(fits)
        # With no room anywhere, the fullest row is closed and a new one takes its shelf.
        shelf = tf.argmin(tf.where(fits | ~reuse, free, tf.int32.max), output_type=tf.int32)
        row, room = tf.where(reuse, rows[shelf], opened), tf.where(reuse, free[shelf], capacity)
        chosen = shelves == shelf
        free, rows = tf.where(chosen, room - length, free), tf.where(chosen, row, rows)
        return i + 1, free, rows, opened + tf.cast(~reuse, tf.int32), places.write(order[i], [row, capacity - room])

    start = 0, tf.fill(tf.shape(shelves), -1), shelves, 0, tf.TensorArray(tf.int32, count, element_shape=[2])
    *_, n_rows, places = tf.while_loop(lambda i, *_: i < count, place, start)
    row, column = tf.unstack(places.stack(), 2, axis=1)
    width = tf.maximum(tf.reduce_max(column + lengths), 1) if trim else capacity

    positions = tf.ragged.range(lengths, row_splits_dtype=tf.int32)
    sequence = row_ids(positions)
    slots = tf.gather(row * width + column, sequence) + positions.values
    elements = tf.scatter_nd(slots[:, None], tf.range(tf.size(slots)) + 1, [n_rows * width]) - 1
    elements = tf.reshape(elements, [n_rows, width])
    return Packing(elements, slots, gather_or(sequence + 1, elements, 0), gather_or(positions.values, elements, 0))


def model_inputs(windows: Windows, packing: Packing) -> dict[str, tf.Tensor]:
    """What `Task.logits` takes for packed windows, each [rows, width]."""
    hidden = {} if windows.hidden_ids is None else {"hidden_ids": packing.pack(windows.hidden_ids, -1)}
    return hidden | {
        "token_ids": packing.pack(windows.ids.values),
        "type_ids": packing.pack(windows.type_ids),
        "position_ids": packing.position_ids,
        "sequence_ids": packing.sequence_ids,
    }
