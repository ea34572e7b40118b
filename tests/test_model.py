import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbert
from tfbert import kernels, layers

IDS = np.array([[5, 6, 7, 5, 0, 0], [8, 9, 10, 11, 12, 13]])


def small(**changes):
    sizes = dict(n_layers=2, d_model=16, n_heads=4, dff=32, input_vocab_size=50, target_vocab_size=3, max_seq_len=8)
    return tfbert.BERT(**sizes | changes)


def test_logits_with_a_head_and_hidden_states_without():
    assert small()(IDS).shape == (2, 6, 3)
    assert small(target_vocab_size=None)(IDS).shape == (2, 6, 16)


@pytest.mark.parametrize("pad_id", [0, 1])
def test_padding_changes_nothing(pad_id):
    model = small(pad_id=pad_id)
    ids = [1 - pad_id, 6, 7]
    np.testing.assert_allclose(model(np.array([ids + [pad_id] * 4]))[:, :3], model(np.array([ids])), atol=1e-6)


def test_attention_weights_sum_to_one_and_skip_padding():
    _, weights = small()(IDS, return_weights=True)
    assert np.shape(weights) == (2, 2, 4, 6, 6)
    np.testing.assert_allclose(np.sum(weights, -1), 1, atol=1e-6)
    assert not np.any(np.array(weights)[:, 0, :, :, 4:])


def test_sinusoids_are_the_papers_and_stay_fixed():
    encoding = layers.PositionalEncoding(8, 4)
    expected = [np.sin(3), np.cos(3), np.sin(0.03), np.cos(0.03)]
    np.testing.assert_allclose(encoding(tf.zeros([1, 5, 4]))[0, 3], expected, atol=1e-6)
    encoding.trainable = False
    encoding.trainable = True
    assert encoding.trainable_weights == []
    assert len(layers.PositionalEncoding(8, 4, learned=True).trainable_weights) == 1


def test_layers_start_from_different_weights():
    first, second = small().encoder.blocks
    assert not np.array_equal(first.feed_forward.up.kernel, second.feed_forward.up.kernel)


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: small(d_model=18), r"d_model \(18\) must be divisible by n_heads \(4\)"),
        (lambda: small(n_heads=0), "n_heads must be at least 1"),
        (lambda: small()(np.ones((1, 9), int)), "9 tokens, more than max_seq_len=8"),
        (lambda: small()(np.array([[1, 50]])), "Token id 50 is outside the vocabulary"),
        (lambda: small()(np.array([[-1]])), "Token id -1 is outside the vocabulary"),
        (lambda: small()(np.array([1, 2])), r"shape \[batch, length\]"),
    ],
)
def test_bad_sizes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize(
    "ids, message", [([[1, 50]], "outside the vocabulary"), ([[1] * 9], "longer than max_seq_len")]
)
def test_bad_ids_in_a_graph(ids, message):
    graph = tf.function(small(), input_signature=[tf.TensorSpec([None, None], tf.int32)])
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        graph(ids)


def test_fit_as_a_layer_of_another_model_then_save_and_load(tmp_path):
    keras.utils.set_random_seed(0)
    ids = keras.Input((6,), dtype="int32")
    model = keras.Model(ids, keras.layers.Dense(3)(small(target_vocab_size=None)(ids)))
    model.compile(keras.optimizers.Adam(1e-2), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    losses = model.fit(IDS, IDS % 3, epochs=40, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 4
    model.save(tmp_path / "outer.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "outer.keras")(IDS), model(IDS))


@pytest.mark.parametrize("states_of", [None, (0, -1, 1)])
def test_picked_positions_have_the_results_that_they_have_among_all(states_of):
    model, picked = small(), np.array([np.size(IDS) - 1, 0, 2])
    every = model(IDS, states_of=states_of).numpy()
    found = model(IDS, states_of=states_of, picked=picked)
    np.testing.assert_allclose(found, every.reshape(np.size(IDS), -1)[picked], atol=1e-5)


def test_keras_save_and_load(tmp_path):
    model = small(labels=("a", "b", "c"), dtype="mixed_bfloat16")
    model.save(tmp_path / "bert.keras")
    loaded = keras.saving.load_model(tmp_path / "bert.keras")
    assert loaded.config == model.config
    np.testing.assert_array_equal(loaded(IDS), model(IDS))


def test_the_hand_written_gradients_are_tensorflows_and_dense():
    model = small(d_model=64, dff=100, drop_rate=0)

    def gradients(training):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.sin(model(IDS, training=training)))
        return tape.gradient(loss, model.trainable_weights)

    for ours, theirs in zip(gradients(True), gradients(False), strict=True):
        assert isinstance(ours, tf.Tensor)
        np.testing.assert_allclose(ours, tf.convert_to_tensor(theirs), atol=1e-5)


@pytest.mark.parametrize("jit", [False, True])
def test_dropout_is_at_its_rate_and_independent(jit):
    first, second = kernels.Dropout(0.25, seed=1), kernels.Dropout(0.25, seed=2)
    ones = tf.ones([200, 1000])
    drop = tf.function(lambda layer: layer(ones, training=True), jit_compile=jit)
    draws = [drop(layer).numpy().ravel() for layer in (first, first, second)]
    for draw in draws:
        assert np.mean(draw == 0) == pytest.approx(0.25, abs=0.005)
        assert draw.mean() == pytest.approx(1, abs=0.01)
    correlations = np.corrcoef([*draws, np.roll(draws[0], 1), np.roll(draws[0], 1000)])
    np.testing.assert_allclose(correlations, np.eye(5), atol=0.01)
    np.testing.assert_array_equal(first(ones), ones)


@pytest.mark.parametrize("width", [40, 128])
def test_int8_products_are_close_to_exact_ones_in_both_directions(width):
    rng = np.random.default_rng(0)
    sizes = 10 ** rng.uniform(-1, 1, (50, 1)), 10 ** rng.uniform(-1, 1, 24)  # each token and output has its own scale
    x, kernel, dy = (
        rng.normal(size=(50, width)) * sizes[0],
        rng.normal(size=(width, 24)) * sizes[1],
        rng.normal(size=(50, 24)),
    )
    x[0] = dy[1] = 0  # as padding is

    @tf.function(jit_compile=True)
    def both_ways(x, kernel, dy):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = kernels.matmul_int8(x, kernel)
        return y, *tape.gradient(y, [x, kernel], dy)

    rough = both_ways(*(tf.constant(array, tf.float32) for array in (x, kernel, dy)))
    for ours, exact in zip(rough, (x @ kernel, dy @ kernel.T, x.T @ dy), strict=True):
        assert 1e-4 < np.linalg.norm(ours - exact) / np.linalg.norm(exact) < 0.02
