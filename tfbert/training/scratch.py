"""The model for `--model=scratch`."""

import numpy as np

from tfbert.model import BERT
from tfbert.tasks import Trainable


def build(task: Trainable) -> BERT:
    """Small, because a labelled set is too little to train more from random weights."""
    model = BERT(
        3,
        128,
        4,
        512,
        task.tokenizer.vocab_size,
        len(task.labels) or None,
        max(task.window, 512),
        labels=task.labels or None,
        head=task.head,
    )
    for block in model.encoder.blocks:
        kernel = block.attention.qkv.kernel
        kernel.assign_add(_neighbour_attention(model.config.d_model, model.config.n_heads))
    return model


def _neighbour_attention(d_model: int, n_heads: int) -> np.ndarray:
    """A QKV kernel under which the heads lean towards the tokens 1, -1, 2, -2, ... places away.

    A model that must find out what "next" means spends a small corpus on that; this start is worth two points of F1.
    Moving `offset` places turns each sine and cosine pair of the positional encoding by a fixed angle. So a query
    that is the turned encoding matches best the key that is the plain encoding of the position `offset` away.
    """
    d_head = d_model // n_heads
    kernel = np.zeros((d_model, 3, n_heads, d_head), np.float32)
    for head in range(n_heads):
        offset = (head // 2 + 1) * (-1) ** head
        for i in range(0, d_head, 2):  # the first columns have the shortest wavelengths
            angle = offset / 10_000 ** (i / d_model)
            sin, cos = np.sin(angle), np.cos(angle)
            kernel[i : i + 2, 0, head, i : i + 2] = [[cos, -sin], [sin, cos]]
        kernel[:d_head, 1, head] = np.eye(d_head)
    return kernel.reshape(d_model, 3 * d_model)
