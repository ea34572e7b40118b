"""Viterbi and the CRF, against trying every path."""

import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfbert.tasks import chains

LENGTHS = st.lists(st.integers(0, 5), max_size=5)
viterbi = tf.function(
    chains.viterbi, [tf.TensorSpec([None, 3]), tf.TensorSpec([None], tf.int32), tf.TensorSpec([4, 3])], autograph=False
)


def every_path(scores, transitions):
    def total(path):
        return sum(scores[i, tag] + transitions[([-1, *path])[i], tag] for i, tag in enumerate(path))

    return {path: total(path) for path in itertools.product(range(3), repeat=len(scores))}


@given(lengths=LENGTHS, seed=st.integers(0, 1000))
def test_viterbi(lengths, seed):
    rng = np.random.default_rng(seed)
    scores, transitions = rng.normal(size=(sum(lengths), 3)).astype("f"), rng.normal(size=(4, 3)).astype("f")
    expected = []
    for part in np.split(scores, np.cumsum(lengths)):
        paths = every_path(part, transitions)
        expected += max(paths, key=paths.get)
    assert viterbi(scores, lengths, transitions).numpy().tolist() == expected


@given(lengths=LENGTHS, seed=st.integers(0, 1000))
def test_crf_loss(lengths, seed):
    rng = np.random.default_rng(seed)
    lengths = [length + 1 for length in [*lengths, 0]]
    scores, transitions = rng.normal(size=(sum(lengths), 3)).astype("f"), rng.normal(size=(4, 3)).astype("f")
    transitions[-1] = 0
    tags = rng.integers(-1, 3, sum(lengths))
    expected = 0
    for part, gold in zip(np.split(scores, np.cumsum(lengths)), np.split(tags, np.cumsum(lengths)), strict=True):
        paths = every_path(part[gold >= 0], transitions)
        expected += np.logaddexp.reduce(list(paths.values())) - paths[tuple(gold[gold >= 0])]
    restarts = np.concatenate([np.arange(length) == 0 for length in lengths])
    loss = chains.crf_loss(tf.constant(scores[None]), tags[None], restarts[None], tf.constant(transitions))
    assert float(loss) == pytest.approx(expected, abs=1e-4)
