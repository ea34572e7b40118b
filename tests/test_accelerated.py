import logging

import numpy as np
import pytest
import tensorflow as tf
from conftest import TINY

import tfbert
from tfbert import accelerated

TEXTS = ["Maria Rossi flew to Oslo.", "", "The ferry leaves the [MASK] at nine.", "We saw Oslo. " * 160]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "tfbert"


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_chosen_layers_are_close_to_float32_and_do_not_depend_on_the_batch(precision, capfd):
    exact, fast = (tfbert.load(TINY, precision=name, layers=[1, -1]) for name in ("float32", precision))
    expected, found = np.array(exact.predict(TEXTS)), np.array(fast.predict(TEXTS))
    errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.min() > 1e-4 and errors.max() < 0.05
    np.testing.assert_allclose(fast.predict(TEXTS[:1])[0], found[0], atol=0.03)
    assert capfd.readouterr().err == ""


def test_a_head_that_reads_only_some_positions_or_none():
    models = [tfbert.load(TINY, name, "mlm") for name in ("float32", "int8")]
    assert [model.predict(TEXTS[:1]) for model in models] == [[[]], [[]]]
    (exact,), (fast,) = (model.predict(TEXTS)[2] for model in models)
    assert set(exact.pieces) == set(fast.pieces) and exact.scores != fast.scores
    assert exact.scores == pytest.approx(fast.scores, abs=0.01)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.03), ("int8", 0.03)])
def test_a_classifier_reads_each_texts_own_cls(classifier_run, precision, tolerance):
    texts = ["The team won the cup.", "", "Shares fell as the bank cut its rates.", "Rain and wind are due."] * 40
    fast = tfbert.load(classifier_run, precision)
    ids = [fast.task.windows(tf.constant([text]), tf.constant([""])).ids.to_tensor() for text in texts[:4]]
    exact = tfbert.BERT.from_pretrained(classifier_run)
    expected = np.concatenate([tf.nn.softmax(exact(row)) for row in ids] * 40)
    assert np.ptp(expected, axis=0).max() > 0.1
    np.testing.assert_allclose([list(found.scores.values()) for found in fast.predict(texts)], expected, atol=tolerance)


def test_an_encoder_is_converted_once_and_again_when_its_weights_change(micro, cache, caplog, monkeypatch):
    monkeypatch.setattr(accelerated, "CACHED_ENCODERS", 1)
    model = tfbert.BERT.from_pretrained(micro)
    with caplog.at_level(logging.INFO, "tfbert"):
        first, again = (accelerated._converted(model, (-1,)) for _ in range(2))
        assert first == again and caplog.text.count("Converting") == 1
        model.encoder.blocks[0].feed_forward.up.bias.assign(np.ones(32))
        changed = accelerated._converted(model, (-1,))
    assert changed != first and [path.read_bytes() for path in cache.iterdir()] == [changed]
