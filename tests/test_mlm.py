import json

import numpy as np
import pytest
import tensorflow as tf
import torch
import transformers
from conftest import ROOT, TINY

import tfbert
from tfbert.config import ReadOptions
from tfbert.corpora import plain
from tfbert.tasks import MLM
from tfbert.training.batches import Batcher

PASSAGES = plain.read(ROOT / "data/mlm/text.txt", ReadOptions())


@pytest.mark.parametrize("name", [TINY, "distilbert/distilbert-base-uncased", "FacebookAI/roberta-base"])
def test_the_loss_is_transformers_on_the_same_masks(name):
    guesser, passages = tfbert.load(name, task="mlm"), PASSAGES[:8]
    batcher = Batcher(guesser.task)
    windows = batcher.windows(passages)
    ids, labels = windows.ids.to_tensor(guesser.model.config.pad_id), windows.ids.with_values(windows.hidden_ids)
    ids, labels = (torch.tensor(x.numpy()).long() for x in (ids, labels.to_tensor(-1)))
    with torch.no_grad():
        reference = transformers.AutoModelForMaskedLM.from_pretrained(name)
        expected = reference(ids, ids != guesser.model.config.pad_id, labels=labels.where(labels >= 0, -100)).loss
    loss = guesser.score(passages)["loss"]
    print(f"{name}: {loss:.6f}, transformers {expected:.6f}")
    assert loss == pytest.approx(float(expected), abs=1e-4)

    if name == TINY:  # and so is the loss that training takes, which picks a fixed number of positions
        batch = batcher.pack(passages, 128)
        rows = {key: x for key, x in batch.items() if key != "targets"}
        logits = guesser.task.logits(lambda training, **x: guesser.model(**x), rows, training=True)
        total, count = guesser.task.loss(logits, batch["targets"], rows)
        assert count < len(logits) < batch["targets"].size / 3 and float(total / count) == pytest.approx(loss, abs=1e-4)
    else:
        one, none = guesser.predict(["The capital of [MASK] is Paris<mask>", "No mask."])
        assert [guess.pieces[0].lower() for guess in one] == ["france", "."] and none == []


def test_masks_are_whole_words_80_10_10_and_new_in_each_epoch(cased, write):
    task = MLM(cased, 512)
    passages = plain.read(write("".join(f"{i} " + "Okafor sang " * 100 + "\n" for i in range(100))), ReadOptions())
    first, second = (Batcher(task).windows(task.vary(passages, np.random.default_rng(epoch))) for epoch in (0, 1))
    shown, hidden = (tf.gather(x, first.best_position).numpy() for x in (first.ids.values, first.hidden_ids))
    drawn, begins = hidden >= 0, first.tokens.begins_word.values.numpy()
    assert np.array_equal(drawn[1:][~begins[1:]], drawn[:-1][~begins[1:]])
    assert drawn[begins].mean() == pytest.approx(0.15, abs=0.01)
    shares = np.mean(shown[drawn] == task.mask_id), np.mean(shown[drawn] == hidden[drawn])
    assert shares == pytest.approx((0.8, 0.1), abs=0.02)
    assert np.mean(tf.gather(second.hidden_ids, second.best_position).numpy()[drawn] >= 0) < 0.2


def test_an_adapted_model_opens_in_transformers_and_starts_other_tasks(mlm_run, uncompiled, tmp_path):
    _, report = transformers.AutoModelForMaskedLM.from_pretrained(mlm_run, output_loading_info=True)
    assert not any(report.values())
    before, after = (tfbert.load(name, task="mlm").score(PASSAGES)["loss"] for name in (TINY, mlm_run))
    assert after < before - 0.1
    assert tfbert.load(mlm_run).predict(["A ship."])[0].shape == (128,)
    tfbert.train("classifier", ROOT / "data/classifier", model=mlm_run, output=tmp_path, epochs=1)
    assert json.loads((tmp_path / "metrics.json").read_text())["dev"]["examples"] == 15


def test_passages_stay_on_the_disk_whatever_the_encoding(write):
    passages = plain.read(write("北京\r\n\r\n  Oslo \r\nRome".encode("utf-16")), ReadOptions(encoding="utf-16"))
    assert [passage.text for passage in passages] == ["北京", "Oslo", "Rome"]
    assert [passage.text for passage in passages[np.array([2, 0])]] == ["Rome", "北京"]
