"""Against transformers, on real checkpoints."""

import functools
import json
import os

import numpy as np
import pytest
import tensorflow as tf
import torch
import transformers
from conftest import MINILM, TINY
from hypothesis import given
from hypothesis import strategies as st

import tfbert
from tfbert.config import ReadOptions
from tfbert.corpora import ner
from tfbert.corpora.examples import batches
from tfbert.text.windows import split_pairs

CHECKPOINTS = ["google-bert/bert-base-cased", "google-bert/bert-base-uncased", "google-bert/bert-base-chinese", TINY]
ROBERTAS = ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]
THOROUGH = os.environ.get("TFBERT_THOROUGH")  # every checkpoint and every text, which takes minutes more
TEXTS = [
    "Grüße aus Zürich, said José García on 1996-08-22.",
    "张伟在北京大学读MBA，２００９年毕业。",
    "İSTANBUL ΟΔΟΣ 한국어 がっこう ﬁne ½ \u00a0nbsp\u200bzero\x00\x0b\x85 \u2028 🎉 ##for $5+3",
    "é" * 100 + " " + "a" * 101 + " end",
    "",
]


@functools.cache
def tokenizer(name):
    return tfbert.Tokenizer.from_pretrained(name)


@functools.cache
def their_tokenizer(name):
    return transformers.AutoTokenizer.from_pretrained(name)


@pytest.mark.parametrize("name", CHECKPOINTS + ROBERTAS if THOROUGH else [CHECKPOINTS[0], TINY, ROBERTAS[0]])
def test_hidden_states(name):
    inputs = their_tokenizer(name)(TEXTS[:3], TEXTS[2::-1], padding=True, return_tensors="pt")
    with torch.no_grad():
        reference = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")
        expected = reference(**inputs, output_attentions=True)
    windows = split_pairs(tokenizer(name), *map(tokenizer(name).tokenize, (TEXTS[:3], TEXTS[2::-1])), 512)
    model = tfbert.BERT.from_pretrained(name)
    ids, type_ids = windows.ids.to_tensor(model.config.pad_id), windows.ids.with_values(windows.type_ids).to_tensor()
    assert ids.numpy().tolist() == inputs["input_ids"].tolist()
    hidden, weights = model(ids, type_ids=type_ids, return_weights=True)
    real = inputs["attention_mask"].numpy() == 1
    difference = np.abs(hidden.numpy() - expected.last_hidden_state.numpy())[real].max()
    print(f"{name}: largest difference {difference:.1e}")
    assert difference < (1e-3 if name in ROBERTAS else 1e-4)
    np.testing.assert_allclose(weights[-1][2, :, :9], expected.attentions[-1][2, :, :9], atol=1e-4)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_ids_and_offsets_of_awkward_texts(name):
    expected = their_tokenizer(name)(TEXTS, add_special_tokens=False, return_offsets_mapping=True)
    tokens = tokenizer(name).tokenize(TEXTS)
    assert tokens.ids.to_list() == expected["input_ids"]
    offsets = [
        list(zip(*pair, strict=True)) for pair in zip(tokens.starts.to_list(), tokens.ends.to_list(), strict=True)
    ]
    assert offsets == expected["offset_mapping"]


@given(st.lists(st.lists(st.sampled_from([*" \n\t'sldrev1.é中🎉\xa0", "  ", "'ll", "the"])).map("".join), min_size=1))
def test_byte_level_ids_of_random_texts(texts):
    expected = their_tokenizer(ROBERTAS[0])(texts, add_special_tokens=False)["input_ids"]
    assert tokenizer(ROBERTAS[0]).tokenize(texts).ids.to_list() == expected


@pytest.mark.parametrize("name", ROBERTAS)
def test_robertas_words_lie_where_they_are_in_the_text(name):
    text = "\n 🎉  Okafor's Jose\u0301,\xa0(Zürich) \n"
    _, starts, ends, begins, closes = (column[1].numpy() for column in tokenizer(name).tokenize(["a", text]))
    words = [text[start:end] for start, end in zip(starts[begins], ends[closes], strict=True)]
    assert "".join(words) == "".join(text.split())
    assert {"🎉", "Okafor", "Jose\u0301", "Zürich"} <= set(words)


def test_xlm_roberta_breaks_ties_as_transformers_does():
    texts = [
        f"{word}{mark * count}好" for word in ("", "就好了", "see ") for mark in "!~。—哈" for count in range(1, 12)
    ]
    expected = their_tokenizer(ROBERTAS[1])(texts, add_special_tokens=False, return_offsets_mapping=True)
    tokens = tokenizer(ROBERTAS[1]).tokenize(texts)
    assert tokens.ids.to_list() == expected["input_ids"]
    assert [ends[-2:] for ends in tokens.ends.to_list() if len(ends) > 2] == [
        [end for _, end in places[-2:]] for places in expected["offset_mapping"] if len(places) > 2
    ]


def strings_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


@pytest.fixture(scope="module")
def every_text(corpora):
    texts = []
    for path in sorted(corpora.glob("*/*/*")):
        lines = path.read_text(encoding="utf-8").split("\n")
        if path.suffix == ".tsv":
            texts += [cell for line in lines for cell in line.split("\t")]
        elif path.parts[-3] == "qa":
            texts += strings_in(json.loads("\n".join(lines)))
        elif path.suffix == ".json":
            texts += [json.loads(line)["text"] for line in lines if line]
        else:
            texts += [example.text for example in ner.read(path, ReadOptions())]
    return list(dict.fromkeys(texts))[:: 1 if THOROUGH else 50]


@pytest.mark.parametrize("name", CHECKPOINTS[:3] + ROBERTAS)  # the tiny model has the uncased vocabulary
def test_ids_of_every_corpus(name, every_text):
    differing = []
    for texts in batches(every_text, strings=lambda text: [text]):
        expected = their_tokenizer(name)(texts, add_special_tokens=False)["input_ids"]
        ids = tokenizer(name).tokenize(texts).ids.to_list()
        differing += [text for text, ours, theirs in zip(texts, ids, expected, strict=True) if ours != theirs]
    print(f"{name}: {len(every_text):,} texts, {sum(map(len, every_text)):,} characters, {len(differing)} differ")
    assert len(every_text) > 4000
    assert differing == []


def test_sentence_vectors_of_the_corpora(every_text):
    by_length = sorted(every_text, key=len, reverse=True)
    texts = by_length[:10] + by_length[:: len(by_length) // (1000 if THOROUGH else 50)]
    reference, cosines = transformers.AutoModel.from_pretrained(MINILM), []
    for text, vector in zip(texts, tfbert.load(MINILM).predict(texts), strict=True):
        inputs = their_tokenizer(MINILM)(text.strip(), truncation=True, max_length=256, return_tensors="pt")
        mean = reference(**inputs).last_hidden_state[0].mean(0).detach()
        cosines.append(vector @ (mean / mean.norm()).numpy())
    print(f"{len(texts):,} texts of up to {len(texts[0]):,} characters: least cosine {min(cosines):.7f}")
    assert min(cosines) > 0.9999


def test_a_fine_tuned_folder_opens_in_transformers(english_run):
    reference, report = transformers.AutoModelForTokenClassification.from_pretrained(
        english_run, output_loading_info=True
    )
    assert not any(report.values())
    ids = transformers.AutoTokenizer.from_pretrained(english_run)(TEXTS[0], return_tensors="pt")["input_ids"]
    tagger = tfbert.load(english_run)
    assert ids[0, 1:-1].tolist() == tagger.task.tokenizer.tokenize(TEXTS[:1]).ids.to_list()[0]
    assert tuple(reference.config.id2label.values()) == tagger.task.labels
    np.testing.assert_allclose(tagger.model(ids.numpy()), reference(ids).logits.detach(), atol=1e-4)


def test_a_sinusoidal_model_opens_in_transformers(tmp_path):
    model = tfbert.BERT(2, 16, 4, 32, 50, 3)
    model.save_pretrained(tmp_path)
    ids = np.array([[5, 6, 7, 8]])
    logits = transformers.AutoModelForTokenClassification.from_pretrained(tmp_path)(torch.tensor(ids)).logits
    np.testing.assert_allclose(model(ids), logits.detach(), atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_folder_that_transformers_saved_in_shards(tmp_path, dtype):
    reference = transformers.BertForTokenClassification.from_pretrained(TINY, num_labels=12, dtype=dtype)
    reference.save_pretrained(tmp_path, max_shard_size="1MB")
    transformers.BertTokenizer.from_pretrained(TINY).save_pretrained(tmp_path)
    tagger = tfbert.load(tmp_path)
    ids = tagger.task.tokenizer.tokenize(TEXTS[:1]).ids.numpy()
    assert ids.tolist() == tfbert.Tokenizer.from_pretrained(TINY).tokenize(TEXTS[:1]).ids.to_list()
    assert tagger.task.labels == tuple(f"LABEL_{i}" for i in range(12))
    np.testing.assert_allclose(tagger.model(ids), reference.float()(torch.tensor(ids)).logits.detach(), atol=1e-4)


def test_distilbert_and_its_qa_head_import_and_save_back(squad, tmp_path):
    squad.save(tmp_path)
    windows = squad.task.windows(*(tf.constant([text]) for text in TEXTS[:2]))
    for name in "distilbert/distilbert-base-cased-distilled-squad", tmp_path:
        reference, report = transformers.AutoModelForQuestionAnswering.from_pretrained(name, output_loading_info=True)
        assert not any(report.values())
        inputs = transformers.AutoTokenizer.from_pretrained(name)(*TEXTS[:2], return_tensors="pt")
        assert windows.ids.to_list() == inputs["input_ids"].tolist()
        expected = torch.stack(reference(**inputs).to_tuple(), -1).detach()
        np.testing.assert_allclose(squad.model(windows.ids.to_tensor()), expected, atol=1e-4)


def test_a_bert_trained_on_questions_opens_in_transformers(qa_run):
    inputs = transformers.AutoTokenizer.from_pretrained(qa_run)(*TEXTS[:2], return_tensors="pt")
    expected = transformers.AutoModelForQuestionAnswering.from_pretrained(qa_run)(**inputs).to_tuple()
    reader = tfbert.load(qa_run)
    windows = reader.task.windows(*(tf.constant([text]) for text in TEXTS[:2]))
    logits = reader.model(windows.ids.to_tensor(), type_ids=windows.type_ids[None])
    np.testing.assert_allclose(logits, torch.stack(expected, -1).detach(), atol=1e-4)
