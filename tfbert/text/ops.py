"""Small operations on flat vectors, which the text steps are written in."""

import numpy as np
import tensorflow as tf


def previous(values: tf.Tensor, first: object) -> tf.Tensor:
    """For each element the one before it, and `first` for the first."""
    return tf.concat([tf.constant([first], values.dtype), values], 0)[:-1]


def following(values: tf.Tensor, last: object) -> tf.Tensor:
    """For each element the one after it, and `last` for the last."""
    return tf.concat([values, tf.constant([last], values.dtype)], 0)[1:]


def gather_or(values: tf.Tensor, index: tf.Tensor, default: object) -> tf.Tensor:
    """`values[index]`, and `default` where the index is -1."""
    blank = tf.constant(default, values.dtype, [1, *values.shape[1:]])
    return tf.gather(tf.concat([blank, values], 0), index + 1)


def put_back(values: tf.Tensor, picked: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """[picked, d] -> [*rows.shape, d]: `values` at those indices into the flattened `rows`, and zeros elsewhere."""
    flat = tf.scatter_nd(picked[:, None], values, [tf.size(rows), values.shape[1]])
    return tf.reshape(flat, [*tf.unstack(tf.shape(rows)), values.shape[1]])


def keep(condition: tf.Tensor, *tensors: tf.Tensor) -> list[tf.Tensor]:
    """Those elements of each. `tensor[condition]` takes several times the steps."""
    index = tf.where(condition)[:, 0]
    return [tf.gather(tensor, index) for tensor in tensors]


def count(marks: tf.Tensor) -> tf.Tensor:
    """For each element, how many are True up to and including it."""
    return tf.cumsum(tf.cast(marks, tf.int32))


def at_most(ordered: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
    """For each value, how many of `ordered` do not pass it, in the values' type. `tf.searchsorted` takes more steps."""
    ordered, row = tf.expand_dims(ordered, 0), tf.expand_dims(values, 0)
    return tf.squeeze(tf.raw_ops.UpperBound(sorted_inputs=ordered, values=row, out_type=values.dtype), 0)


def row_ids(rows: tf.RaggedTensor) -> tf.Tensor:
    """The row of each value. TensorFlow's `value_rowids` needs the memory of all rows padded to the longest."""
    return at_most(rows.row_splits, tf.range(tf.size(rows.values, rows.row_splits.dtype))) - 1


def to_rows(values: tf.Tensor, row: tf.Tensor, n_rows: tf.Tensor) -> tf.RaggedTensor:
    """From the `row` of each value, in rising order."""
    return tf.RaggedTensor.from_row_splits(values, at_most(row, tf.range(-1, n_rows)), validate=False)


def dense_rows(columns: dict[str, tf.Tensor], row: tf.Tensor, n_rows: tf.Tensor) -> dict[str, tf.Tensor]:
    """Each column padded to [rows, most, ...], and the "count" of each row."""
    rows = to_rows(row, row, n_rows)
    dense = {name: rows.with_values(column).to_tensor() for name, column in columns.items()}
    return dense | {"count": tf.cast(rows.row_lengths(), tf.int32)}


def utf8_lengths(codes: tf.Tensor) -> tf.Tensor:
    return 1 + tf.add_n([tf.cast(codes >= limit, tf.int64) for limit in (0x80, 0x800, 0x10000)])


class RunTable:
    """A value for each code point. It is searched rather than indexed, which keeps it small in an export."""

    def __init__(self, values: np.ndarray) -> None:
        starts = np.flatnonzero(np.diff(values, prepend=-1))
        self._starts, self._values = tf.constant(starts, tf.int32), tf.constant(values[starts], tf.int32)

    def __call__(self, codes: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._values, at_most(self._starts, codes) - 1)
