import json

import numpy as np
import pytest
import tensorflow as tf
import torch
import transformers
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st

import tfbert
from tfbert import metrics
from tfbert.config import TrainOptions
from tfbert.corpora.classes import Labelled
from tfbert.corpora.splits import Splits
from tfbert.tasks import Classifier
from tfbert.text.tokenizer import Tokens
from tfbert.text.windows import split_pairs
from tfbert.training.batches import Batcher

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PAIR = ("How many people live in Berlin?", "Berlin has 3.5 million inhabitants.")


def their_logits(name, *texts):
    model, report = transformers.AutoModelForSequenceClassification.from_pretrained(name, output_loading_info=True)
    assert not any(report.values())
    return model(**transformers.AutoTokenizer.from_pretrained(name)(*texts, return_tensors="pt")).logits[0].detach()


@pytest.fixture(scope="module")
def sentiment():
    return tfbert.load(SST2)


def test_an_imported_classifier_keeps_its_names_and_scores(sentiment, write):
    (result,) = sentiment.predict(["It was not bad."])
    assert result.label == "POSITIVE"
    assert list(result.scores.values()) == pytest.approx(their_logits(SST2, "It was not bad.").softmax(0), abs=1e-5)
    scores = sentiment.evaluate(write("text,label\nA joy.,1\nAwful.,0\nDreadful.,1\n"))
    assert scores["confusion"] == {"NEGATIVE": {"NEGATIVE": 1}, "POSITIVE": {"NEGATIVE": 1, "POSITIVE": 1}}


def test_the_end_of_a_long_text_is_read(sentiment):
    good, bad = sentiment.predict(["the " * 600 + ending * 50 for ending in ("wonderful, a joy. ", "awful, a bore. ")])
    assert good.scores["POSITIVE"] > bad.scores["POSITIVE"] + 0.3


def test_a_single_output_gets_a_sigmoid():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    (result,) = tfbert.load(name).predict([PAIR])
    assert result.scores["LABEL_0"] == pytest.approx(float(torch.sigmoid(their_logits(name, *PAIR))), abs=1e-5)


def test_the_sample_is_learned_and_opens_in_transformers(classifier_run):
    dev = json.loads((classifier_run / "metrics.json").read_text())["dev"]
    assert dev["accuracy"] > dev["majority_accuracy"] + 20
    classifier = tfbert.load(classifier_run)
    assert classifier.evaluate(ROOT / "data/classifier/dev.csv") == dev
    (result,) = classifier.predict(PAIR[:1])
    assert list(result.scores.values()) == pytest.approx(their_logits(classifier_run, PAIR[0]).softmax(0), abs=1e-5)


def test_roberta_trains_on_pairs_and_opens_in_transformers(small_roberta, uncompiled, tmp_path):
    classifier = tfbert.train("classifier", ROOT / "data/pairs", model=small_roberta, output=tmp_path, epochs=2)
    with pytest.raises(tfbert.UserError, match="text_pair"):
        classifier.predict(["alone"])
    expected = their_logits(tmp_path, *PAIR)
    assert list(classifier.predict([PAIR])[0].scores.values()) == pytest.approx(expected.softmax(0), abs=1e-6)
    # <s> is id 0, which is padding in BERT. It must be seen, and the padding, id 1, must not.
    ids = classifier.task.windows(*(tf.constant([text]) for text in PAIR)).ids.to_list()[0]
    assert ids[0] == 0
    np.testing.assert_allclose(classifier.model(np.array([ids + [1] * 5]))[0], expected, atol=1e-6)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), min_size=1, max_size=3), st.integers(8, 30))
def test_every_token_of_a_pair_is_in_some_window(cased, lengths, size):
    sides = [
        tf.RaggedTensor.from_row_lengths(tf.range(sum(side)) + base, tf.constant(side, tf.int64))
        for side, base in zip(zip(*lengths, strict=True), (1000, 2000), strict=True)
    ]
    windows = split_pairs(cased, *(Tokens(*[ids] * 5) for ids in sides), size)
    assert max(windows.ids.row_lengths()) <= size
    for i in range(len(lengths)):
        seen = set(tf.ragged.boolean_mask(windows.ids, windows.text == i).values.numpy())
        assert seen == {cased.cls_id, cased.sep_id, *sides[0][i].numpy(), *sides[1][i].numpy()}
    ids = windows.ids.values.numpy()
    np.testing.assert_array_equal(windows.type_ids.numpy()[ids >= 1000], ids[ids >= 1000] >= 2000)


def test_the_loss_takes_logits_ignores_padding_and_can_be_balanced(cased):
    examples = [Labelled("a b", "", "common")] * 3 + [Labelled("c", "", "rare")]
    for weights, expected in ("none", [0.75, 0.25]), ("balanced", [0.5, 0.5]):
        task = Classifier.for_training(
            cased, 32, Splits(examples, [], []), TrainOptions(data=".", class_weights=weights)
        )
        for width in 32, 200:
            batch = Batcher(task).pack(examples, width)
            total, count = task.loss(tf.broadcast_to([9.0, 0], [1, width, 2]), batch["targets"], batch)
            assert float(total / count) == pytest.approx(-np.dot(expected, tf.nn.log_softmax([9.0, 0])), rel=1e-5)


def test_scores_stand_beside_the_majority_baseline():
    scores = metrics.class_scores(list("aaab"), list("aaaa"))
    assert scores["accuracy"] == scores["majority_accuracy"] == 75
    assert scores["macro_f1"] == scores["majority_macro_f1"] == pytest.approx(100 * 3 / 7)
