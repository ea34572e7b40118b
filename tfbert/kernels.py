"""A few ordinary operations, written out for speed or for a right gradient. Skip this file on a first reading."""

from collections.abc import Callable

import keras
import tensorflow as tf


@tf.custom_gradient
def matmul(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """`x @ kernel` for [tokens, inputs] and [inputs, outputs]."""

    def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.matmul(dy, kernel, transpose_b=True), tf.matmul(_transpose(x), dy)

    return tf.matmul(x, kernel), gradient


@tf.custom_gradient
def matmul_int8(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """`matmul` with all three products in 8 bits, which a CPU runs at twice the speed. It needs XLA.

    A scale can be taken out of a product only along an axis that is not summed over. Where the gradients sum over a
    scaled axis, the scale moves into `dy` first.
    """
    (x_8, by_token), (kernel_8, by_output) = quantize(x, 1), quantize(kernel, 0)

    def product(a: tf.Tensor, b: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
        return tf.cast(tf.matmul(a, b, transpose_b=transpose_b, output_type=tf.int32), tf.float32)

    def gradient(dy: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        dy = tf.cast(dy, tf.float32)
        (rows_8, by_row), (columns_8, by_column) = quantize(dy * by_output, 1), quantize(dy * by_token, 0)
        dx, dkernel = product(rows_8, kernel_8, True) * by_row, product(_transpose(x_8), columns_8) * by_column
        return tf.cast(dx, x.dtype), tf.cast(dkernel, kernel.dtype)

    return tf.cast(product(x_8, kernel_8) * by_token * by_output, x.dtype), gradient


def quantize(x: tf.Tensor, axis: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Whole numbers from -127 to 127, and what to multiply them by: one scale for all that lie along `axis`."""
    x = tf.cast(x, tf.float32)
    scale = tf.maximum(tf.reduce_max(tf.abs(x), axis, keepdims=True), 1e-30) / 127
    return tf.cast(tf.round(x * (1 / scale)), tf.int8), scale


def _transpose(x: tf.Tensor) -> tf.Tensor:
    """`tf.transpose`, in a form that XLA does not fold into the product that follows.

    On a CPU, XLA runs a product whose left side is transposed at half speed. Going through three axes hides the
    transpose from it.
    """
    width = x.shape[1]
    if width % 64:
        return tf.transpose(x)
    return tf.reshape(tf.transpose(tf.reshape(x, [-1, width // 64, 64]), [1, 2, 0]), [width, -1])


def lookup(table: tf.Tensor, ids: tf.Tensor) -> tf.Tensor:
    """`tf.gather` with a dense gradient. Keras' Adam is wrong on a sparse one in which an id comes twice."""

    @tf.custom_gradient
    def gather(table: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        return tf.gather(table, ids), lambda dy: tf.math.unsorted_segment_sum(dy, ids, table.shape[0])

    return gather(table)


class Dropout(keras.layers.Dropout):
    """Dropout that hashes each element's index with the seed.

    XLA fuses the hash into the neighbouring operations, whereas its random numbers are written out to memory first,
    at a tenth of the cost of a step on a CPU.
    """

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training or self.rate == 0:
            return inputs
        seed, count = tf.unstack(tf.cast(self.seed_generator.next(), tf.uint32), 2)
        start = seed * 0x3C6EF373 + count * 0x9E3779B1  # each layer and each call starts somewhere else
        # Rows and columns apart: the index as a whole would be stored in the program, as a constant of its full size.
        width = tf.shape(inputs)[-1]
        rows, columns = (tf.cast(i, tf.uint32) for i in (tf.range(0, tf.size(inputs), width), tf.range(width)))
        bits = tf.reshape((start + rows)[:, None] + columns, tf.shape(inputs))
        return tf.where(scramble(bits) >= int(self.rate * 2**32), inputs / (1 - self.rate), tf.zeros_like(inputs))


def scramble(bits: tf.Tensor) -> tf.Tensor:
    """A hash from uint32 to uint32, whose high bits look random."""
    for shift, factor in (16, 0x7FEB352D), (15, 0x846CA68B):  # the constants of Wellons' lowbias32
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * factor
    return bits
