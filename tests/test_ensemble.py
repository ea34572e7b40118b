"""Self-ensemble and self-distillation, which every task has."""

import json

import numpy as np
import pytest
import tensorflow as tf
from conftest import ROOT

import tfbert
from tfbert.config import TrainOptions
from tfbert.corpora import splits
from tfbert.training import ensemble, recipe
from tfbert.training.batches import Batcher
from tfbert.training.start import set_up
from tfbert.training.step import TrainStep


@pytest.fixture(params=["ner", "qa"])
def start(request, micro):
    options = TrainOptions(data=ROOT / "data" / request.param, model=micro, ensemble=2, limit=12)
    data = splits.read(request.param, options)
    return set_up(request.param, data, options)[0], data.train, options


def test_the_last_k_snapshots_count_by_their_scores(start):
    predictor, examples, options = start
    model, task = predictor.model, predictor.task
    rows = {name: x for name, x in Batcher(task).pack(examples, 384).items() if name != "targets"}
    snapshots, kernels, probabilities = ensemble.Snapshots(predictor, options), [], []
    for i, score in enumerate([90, 20, 60]):
        kernels.append(np.random.default_rng(i).normal(0, 0.2, model.head.kernel.shape).astype("f"))
        model.head.kernel.assign(kernels[-1])
        probabilities.append(np.exp(task.log_probs(model(**rows), rows)))
        snapshots.add({"f1": score, "exact_match": score}, [probabilities[-1]])

    assert snapshots.shares() == [0.25, 0.75]
    expected = 0.25 * probabilities[1] + 0.75 * probabilities[2]
    np.testing.assert_allclose(np.exp(snapshots.ensemble().stand_in(**rows)), expected, atol=1e-5)
    np.testing.assert_allclose(snapshots.teacher()[0], expected, atol=1e-6)
    snapshots.average_weights()
    np.testing.assert_allclose(model.head.kernel, 0.25 * kernels[1] + 0.75 * kernels[2], atol=1e-6)


def test_a_plain_mean_and_the_papers_weights(squad):
    for weights, shares in ("equal", [0.5, 0.5]), ("score", [0.2, 0.8]):
        snapshots = ensemble.Snapshots(squad, TrainOptions(data=".", ensemble_weights=weights))
        snapshots.add({"exact_match": 10, "f1": 30}, [])
        snapshots.add({"exact_match": 70, "f1": 90}, [])
        assert snapshots.shares() == shares


def test_distillation_adds_the_cross_entropy_with_each_examples_own_teacher(start):
    predictor, examples, options = start
    model, task = predictor.model, predictor.task
    model.head.kernel.assign(model.head.kernel * 20)
    step, batcher = TrainStep(model, task, recipe.Recipe(1, 8, 0, 0, 1, 384, 0), options), Batcher(task)
    outputs = batcher.outputs(examples, 1, 384, step.soft_outputs)
    batch = batcher.pack(examples[::-1], 384, dict(zip(map(id, examples[1:]), outputs[1:], strict=True)))
    gradients = tf.function(step.gradients, autograph=False)
    (plain, plain_gradients, _), (taught, taught_gradients, _) = (gradients(batch, tf.constant(w)) for w in (0.0, 0.5))

    # The student is its own teacher, so the extra loss is the teacher's entropy, and it has no gradient.
    entropy = count = 0
    for example in examples:
        alone = batcher.pack([example], 384)
        rows = {name: x for name, x in alone.items() if name != "targets"}
        count += task.loss(model(**rows), alone["targets"], rows)[1]
        log_probs = task.log_probs(model(**rows) / 2, rows).numpy()[alone["targets"] >= 0]
        entropy -= np.sum(np.exp(log_probs) * log_probs) * (example is not examples[0])
    assert float(taught - plain) == pytest.approx(float(0.5 * entropy / count), rel=1e-4)
    np.testing.assert_allclose(taught_gradients[-3], plain_gradients[-3], atol=1e-4)


def test_the_teachers_weight_rises_from_a_tenth():
    assert [ensemble.distillation_weight(progress) for progress in (0, 1)] == [0.1, 1]


@pytest.mark.parametrize("mean_f1, kept", [(51, "the mean of the weights"), (50, "epoch 2")])
def test_the_mean_of_the_weights_is_kept_only_when_it_wins(
    uncompiled, ner_sample, tmp_path, micro, monkeypatch, mean_f1, kept
):
    heads, calibrate, f1 = [], tfbert.Predictor.calibrate, iter([50, 50, 99, mean_f1])

    def scripted(self, examples):
        heads.append(self.model.head.kernel.numpy() if hasattr(self.model, "head") else None)
        scores, results = calibrate(self, examples)
        return scores | {"f1": next(f1)}, results

    monkeypatch.setattr(tfbert.Predictor, "calibrate", scripted)
    options = dict(model=micro, epochs=2, limit=30, ensemble=2, self_distill=True)
    head = tfbert.train("ner", ner_sample, output=tmp_path, **options).model.head.kernel
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert (metrics["kept"], metrics["ensemble"]["dev"]["f1"]) == (kept, 99)
    np.testing.assert_allclose(head, (heads[0] + heads[1]) / 2 if mean_f1 > 50 else heads[1], atol=1e-7)
