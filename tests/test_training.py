import json
import logging
import math
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
import torch
from conftest import ROOT, TINY

import tfbert
from tfbert import UserError
from tfbert.config import BertConfig, ReadOptions, TrainOptions
from tfbert.corpora import ner
from tfbert.tasks import NER, QA, Classifier
from tfbert.training import optimizer, recipe
from tfbert.training.batches import Batcher
from tfbert.training.frozen import Frozen
from tfbert.training.step import TrainStep, working_copy

SAMPLE = ROOT / "data/ner"
EXAMPLES = ner.read(SAMPLE / "train.txt", ReadOptions())
LABELS = ("O", "B-LOC", "I-LOC", "B-ORG", "I-ORG", "B-PER", "I-PER")
RECIPE = recipe.Recipe(1, 8, 1e-2, 1e-2, rows=2, width=48, unknown_rate=0)


@pytest.fixture(scope="module")
def tokenizer():
    return tfbert.Tokenizer.train(example.text for example in EXAMPLES)


def small_step(tokenizer, crf=None, precision="float32", frozen=0):
    model = tfbert.BERT(2, 64, 2, 64, tokenizer.vocab_size, len(LABELS), drop_rate=0, positions="learned")
    options, plan = TrainOptions(data=".", precision=precision), replace(RECIPE, frozen_layers=frozen)
    return TrainStep(working_copy(model, options)[0], NER(tokenizer, LABELS, 48, crf=crf), plan, options)


@pytest.mark.parametrize("crf", [None, np.random.default_rng(0).normal(size=(8, 7))], ids=["softmax", "crf"])
def test_packed_rows_equal_one_example_a_row(tokenizer, crf):
    step, examples = small_step(tokenizer, crf), EXAMPLES[:12]
    batcher = Batcher(step.task)
    packed = batcher.pack(examples, 128)
    singles = [batcher.pack([example], 64) for example in examples]
    padded = {name: np.concatenate([single[name] for single in singles]) for name in packed}
    assert len(packed["targets"]) <= 4

    logits = step.model(**{name: rows for name, rows in packed.items() if name != "targets"}).numpy()
    in_order = np.concatenate([logits[packed["sequence_ids"] == i + 1] for i in range(len(padded["targets"]))])
    np.testing.assert_allclose(in_order, step.model(padded["token_ids"])[padded["token_ids"] > 0], atol=1e-5)

    loss, gradients, _ = tf.function(step.gradients, jit_compile=True, autograph=False)(packed)
    with tf.GradientTape() as tape:  # no packing, no XLA, no hand-written gradients
        total, count = step.task.loss(step.model(padded["token_ids"]), padded["targets"], padded)
        expected = total / count
    assert float(loss) == pytest.approx(float(expected), abs=1e-5)
    for ours, theirs in zip(gradients, tape.gradient(expected, step.optimizer.variables), strict=True):
        np.testing.assert_allclose(ours, tf.convert_to_tensor(theirs), atol=1e-5)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16", "int8"])
def test_every_precision_learns_and_compiles_once(tokenizer, precision):
    step = small_step(tokenizer, precision=precision)
    batcher, rng = Batcher(step.task), np.random.default_rng(0)
    losses = [float(step(batch, 0.03, i)) for i in range(30) for _, batch in batcher.epoch(EXAMPLES[:9], 2, 48, rng)]
    assert np.mean(losses[-5:]) < losses[0] / 4
    assert step.compiled.experimental_get_tracing_count() == 1


@pytest.mark.parametrize(
    "width, cpu, frozen, int8",
    [(768, True, False, True), (64, True, False, False), (768, False, False, False), (768, True, True, False)],
)
def test_int8_is_the_default_only_where_it_pays(monkeypatch, width, cpu, frozen, int8):
    monkeypatch.setattr("tfbert.hardware.prefers_int8", lambda: cpu)
    model, name = working_copy(tfbert.BERT(1, width, 2, 8, 9), TrainOptions(data=".", freeze_encoder=frozen))
    assert (name == "int8") == model.encoder.blocks[0].feed_forward.up.int8 == int8


def test_a_float16_overflow_skips_the_update(tokenizer):
    step = small_step(tokenizer, precision="float16")
    step.loss_scale.assign(2.0**40)
    before = step.model.get_weights()
    step(Batcher(step.task).pack(EXAMPLES[:2], 48), 0.1, 0)
    assert float(step.loss_scale) == 2.0**39
    np.testing.assert_equal(step.model.get_weights(), before)


def test_an_epoch_holds_every_label_once(tokenizer):
    batcher = Batcher(NER(tokenizer, LABELS, 128))
    targets = np.array([batch["targets"] for _, batch in batcher.epoch(EXAMPLES, 7, 128, np.random.default_rng(0))])
    assert np.isin(targets, [1, 3, 5]).sum() == sum(len(example.spans) for example in EXAMPLES)


def test_adamw_equals_pytorchs_with_clipping_and_decay_by_rank():
    rng = np.random.default_rng(0)
    values = [rng.normal(size=shape).astype("f") for shape in [(3, 4), (4,)]]
    ours = optimizer.AdamW([tf.Variable(value) for value in values], [0.1, 0.1])
    matrix, bias = theirs = [torch.tensor(value, requires_grad=True) for value in values]
    reference = torch.optim.AdamW(
        [{"params": [matrix]}, {"params": [bias], "weight_decay": 0}], 0.05, weight_decay=0.01
    )
    for size in 0.01, 10, 0.1, 1:
        gradients = [size * rng.normal(size=value.shape).astype("f") for value in values]
        ours.apply([tf.constant(gradient) for gradient in gradients], 0.5)
        matrix.grad, bias.grad = map(torch.tensor, gradients)
        torch.nn.utils.clip_grad_norm_(theirs, 1.0)
        reference.step()
    for variable, tensor in zip(ours.variables, theirs, strict=True):
        np.testing.assert_allclose(variable, tensor.detach(), atol=1e-5)


def test_the_rate_warms_up_then_decays():
    assert [optimizer.schedule(p) for p in (0, 0.05, 0.1, 0.55, 1)] == pytest.approx([0, 0.5, 1, 0.5, 0])


@pytest.mark.parametrize(
    "text, model",
    [
        ("José flew to Oslo on Monday with the rest of the team and their coach.", recipe.ENGLISH),
        ("play the new song by adele", recipe.ENGLISH_UNCASED),
        ("张伟在北京大学读MBA。", recipe.CHINESE),
        ("田中さんは東京大学で働いています。", recipe.MULTILINGUAL),
        ("Maria flog am Montag nach Oslo.", recipe.MULTILINGUAL),
        ("Мария улетела в Осло.", recipe.MULTILINGUAL),
    ],
)
def test_the_default_model_suits_the_text(text, model):
    assert recipe.choose_model([text]) == model


@pytest.mark.parametrize("batch_size, mean_length", [(32, 21), (16, 34), (4, 500)])
def test_batch_size_is_examples_per_update(tokenizer, batch_size, mean_length):
    config = tfbert.BERT(1, 8, 1, 8, 8).config
    plan = recipe.plan(
        TrainOptions(data=".", batch_size=batch_size), config, NER(tokenizer, LABELS, 128), 1000, 1000 * mean_length
    )
    assert plan.rows * plan.width / mean_length == pytest.approx(batch_size, rel=0.05)


@pytest.mark.parametrize("run, data, least", [("english_run", "ner", 70), ("chinese_run", "ner-zh", 50)])
def test_the_defaults_learn_a_small_sample_and_keep_the_best_epoch(request, run, data, least):
    folder = request.getfixturevalue(run)
    metrics = json.loads((folder / "metrics.json").read_text())
    tagger = tfbert.load(folder)
    assert metrics["dev"]["f1"] == max(epoch["dev"]["f1"] for epoch in metrics["epochs"]) > least
    assert tagger.evaluate(ROOT / "data" / data / "dev.txt") == metrics["dev"]
    assert tagger.evaluate(ROOT / "data" / data / "test.txt") == metrics["test"]


def test_the_crf_is_learned_and_stored(chinese_run):
    task = tfbert.load(chinese_run).task
    assert task.crf[task.labels.index("B-PER"), task.labels.index("I-PER")] > 0.01


@pytest.fixture
def quick(micro, ner_sample, uncompiled):
    defaults = dict(model=micro, epochs=1, limit=30)
    return lambda output, data=ner_sample, **options: tfbert.train("ner", data, output=output, **defaults | options)


def test_a_worse_later_epoch_is_not_kept(quick, tmp_path, monkeypatch):
    heads, score = [], tfbert.Predictor.calibrate

    def falling(self, examples):
        heads.append(self.model.head.kernel.numpy())
        scores, results = score(self, examples)
        return scores | {"f1": 100 - len(heads)}, results

    monkeypatch.setattr(tfbert.Predictor, "calibrate", falling)
    kept = quick(tmp_path, epochs=2).model.head.kernel
    assert len(heads) == 2
    assert np.array_equal(kept, heads[0]) and not np.array_equal(kept, heads[1])


def test_the_same_seed_gives_the_same_weights(quick, tmp_path):
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        quick(tmp_path / name, model=TINY, seed=seed)
    a, b, c = ((tmp_path / name / "model.safetensors").read_bytes() for name in "abc")
    assert a == b != c


def test_a_frozen_encoder_stays_as_it_was_and_reads_each_row_once(quick, tmp_path, english_run, monkeypatch):
    train, dev, put = [], [], Frozen._put

    def watched(self, key, states):
        (train if states.ndim == 2 else dev).append(key)
        return put(self, key, states)

    monkeypatch.setattr(Frozen, "_put", watched)
    monkeypatch.setattr("tfbert.hardware.threads", lambda: 2)  # which makes the dev set one chunk
    before, after = tfbert.load(english_run), quick(tmp_path, model=english_run, freeze_encoder=True, epochs=3)
    same = [np.array_equal(a, b) for a, b in zip(before.model.get_weights(), after.model.get_weights(), strict=True)]
    assert same == [True] * (len(same) - 2) + [False] * 2
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert len(train) == metrics["epochs"][0]["step"] and len(dev) == 1
    assert metrics["epochs"][0]["loss"] < 0.5  # the stored states are those that the head was trained on
    assert after.evaluate(SAMPLE / "dev.txt") == metrics["dev"]


@pytest.mark.parametrize("options", [{}, {"recompute": True, "accumulate": 2}, {"precision": "float16"}])
def test_frozen_layers_and_their_embeddings_stay_as_they_were(quick, tmp_path, english_run, options):
    before = tfbert.load(english_run).model
    after = quick(tmp_path, model=english_run, frozen_layers=1, **options).model
    changed = [new for old, new in zip(before.weights, after.weights, strict=True) if not np.array_equal(old, new)]
    assert list(map(id, changed)) == list(map(id, after.encoder.blocks[1].weights + after.head.weights))


def test_the_model_that_is_kept_is_the_running_average(quick, tmp_path, monkeypatch):
    heads, call = [], TrainStep.__call__

    def watched(self, *arguments):
        loss = call(self, *arguments)
        heads.append(self.model.head.kernel.numpy())
        return loss

    monkeypatch.setattr(TrainStep, "__call__", watched)
    kept = quick(tmp_path, model=TINY, frozen_layers=1, limit=100).model.head.kernel
    shares = [math.comb(step + optimizer.RECENCY - 1, step) for step in range(len(heads))]
    np.testing.assert_allclose(kept, np.average(heads, 0, shares), atol=1e-6)
    assert np.abs(kept - heads[-1]).max() > 1e-5


def test_frozen_layers_have_no_backward_pass(tokenizer):
    def products(frozen):
        step = small_step(tokenizer, frozen=frozen)
        batch = Batcher(step.task).pack(EXAMPLES[:2], 48)
        graph = tf.function(step.gradients, autograph=False).get_concrete_function(batch).graph
        return sum(op.type == "MatMul" for op in graph.get_operations())

    assert products(0) - products(1) == 2 * 4  # two gradients for each of a layer's dense layers


@pytest.mark.parametrize(
    "task, n_layers, width, options, frozen, rate",
    [
        (NER, 12, 768, {}, 6, 1e-4),
        (NER, 12, 768, {"frozen_layers": 0}, 0, 5e-5),
        (NER, 12, 768, {"learning_rate": 3e-5}, 0, 3e-5),
        (NER, 12, 768, {"learning_rate": 3e-5, "frozen_layers": 6}, 6, 3e-5),
        (NER, 12, 768, {"freeze_encoder": True}, 0, 5e-3),
        (NER, 6, 768, {}, 0, 5e-5),
        (NER, 12, 384, {}, 0, 1.2e-4),
        (Classifier, 12, 768, {}, 6, 1e-4),
        (Classifier, 12, 768, {"frozen_layers": 3}, 3, 5e-5),
        (QA, 12, 768, {}, 0, 5e-5),
    ],
)
def test_large_taggers_and_classifiers_freeze_layers_unasked(tokenizer, task, n_layers, width, options, frozen, rate):
    config = BertConfig(n_layers, width, 2, 8, 8)
    task = QA(tokenizer, 128) if task is QA else task(tokenizer, LABELS, 128)
    plan = recipe.plan(TrainOptions(data=".", **options), config, task, 1000, 20_000)
    assert (plan.frozen_layers, plan.learning_rate, plan.averaged) == (frozen, rate, frozen == 6)


def test_a_model_is_replaced_only_when_asked(quick, tmp_path, chinese_run, caplog):
    tfbert.load(chinese_run).save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="already holds a model"):
        quick(tmp_path)
    assert tfbert.load(tmp_path).task.crf is not None
    with caplog.at_level(logging.INFO, "tfbert"):
        assert quick(tmp_path, overwrite=True, model=TINY).task.crf is None
    assert "Epoch 1: loss" in caplog.text
    assert (tmp_path / "notes.txt").exists() and not (tmp_path / "spiece.model").exists()


def test_other_peoples_files_are_never_replaced(quick, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(UserError, match="files that tfbert did not write"):
        quick(tmp_path, overwrite=True)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"max_seq_len": 600}, "more than the 512 positions"),
        ({"frozen_layers": 1}, "must be below the model's 1 layers"),
        ({"frozen_layers": 1, "freeze_encoder": True}, "Give either"),
        ({"epochs": 0}, "--epochs must be at least 1"),
        ({"learning_rate": 1e30, "epochs": 2}, "The loss is nan.*--learning_rate"),
    ],
)
def test_bad_options(quick, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        quick(tmp_path, **options)


def test_data_without_entities(quick, tmp_path, write):
    with pytest.raises(UserError, match="hold no entity"):
        quick(tmp_path / "run", write("a O\n\nb O\n\nc O\n"))
