import json
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from conftest import TINY

import tfbert
from tfbert import UserError

LABELS = ("O", "B-PER", "I-PER")


@pytest.fixture
def folder(tmp_path):
    model = tfbert.BERT(1, 8, 2, 16, 6, 3, labels=LABELS)
    model.head.bias.assign([1, 2, 3])
    model.save_pretrained(tmp_path)
    (tmp_path / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\na\nb\n")
    return tmp_path


def edit_json(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def edit_weights(folder, changes):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors") | changes
    safetensors.numpy.save_file({k: v for k, v in tensors.items() if v is not None}, folder / "model.safetensors")


def test_a_head_comes_with_its_labels(folder):
    model = tfbert.BERT.from_pretrained(folder)
    assert model.config.labels == LABELS
    assert model.head.bias.numpy().tolist() == [1, 2, 3]


def test_head_rows_are_matched_by_name(folder):
    stored = tfbert.BERT.from_pretrained(folder).head
    head = tfbert.BERT.from_pretrained(folder, labels=("I-PER", "B-LOC", "O", "B-PER")).head
    assert head.bias.numpy().tolist() == [3, 0, 1, 2]
    np.testing.assert_array_equal(head.kernel.numpy()[:, [2, 3, 0]], stored.kernel)


def test_a_head_of_another_kind_starts_afresh(folder):
    model = tfbert.BERT.from_pretrained(folder, labels=LABELS, head="class")
    assert model.head.bias.numpy().tolist() == [0, 0, 0]
    np.testing.assert_array_equal(model.pooler.kernel, np.eye(8))  # so the head is one new layer, not two
    with pytest.raises(UserError, match="has no head for the task mlm"):
        tfbert.load(folder, task="mlm")


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda f: edit_json(f / "config.json", model_type="gpt2"), "unsupported architecture.*gpt2"),
        (lambda f: edit_json(f / "config.json", hidden_act="relu"), "unsupported architecture.*relu"),
        (lambda f: edit_json(f / "config.json", intermediate_size=8), r"has the shape \(16, 8\)"),
        (lambda f: (f / "config.json").unlink(), "not a model folder"),
        (lambda f: (f / "config.json").write_text("{"), "config.json is damaged"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "pickle"),
        (lambda f: os.truncate(f / "model.safetensors", 3000), "model.safetensors is damaged"),
        (lambda f: edit_weights(f, {"bert.embeddings.LayerNorm.bias": None}), "embeddings.LayerNorm.bias is missing"),
        (lambda f: edit_weights(f, {"classifier.bias": None}), "classifier.bias is missing"),
        (lambda f: edit_weights(f, {"bert.adapter.weight": np.ones(2)}), "left over, such as adapter.weight"),
        (lambda f: (f / "vocab.txt").unlink(), "has no vocabulary"),
        (lambda f: (f / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\na\nb\nc\nd\n"), "vectors for only 6"),
        (lambda f: edit_json(f / "added_tokens.json", covid=6), "adds tokens.*covid"),
        (lambda f: edit_json(f / "tokenizer_config.json", tokenizer_class="BertJapaneseTokenizer"), "unsupported tok"),
        (lambda f: edit_json(f / "tfbert.json", format_version=99), "newer tfbert"),
    ],
)
def test_a_bad_folder_is_explained(folder, damage, message):
    damage(folder)
    with pytest.raises(UserError, match=message):
        tfbert.load(folder)


def test_a_path_that_does_not_exist(tmp_path):
    with pytest.raises(UserError, match="neither a folder nor a model"):
        tfbert.load(tmp_path / "nothing")


def test_offline_the_cache_serves_and_a_wrong_name_is_explained():
    tfbert.BERT.from_pretrained(TINY)
    code = f"""import tfbert
print(tfbert.BERT.from_pretrained({TINY!r}).config.n_layers, tfbert.Tokenizer.from_pretrained({TINY!r}).vocab_size)
tfbert.load("google-bert/bert-base-csaed")"""
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"HF_HUB_OFFLINE": "1"}, capture_output=True, text=True
    )
    assert done.stdout == "2 30522\n"
    assert "bert-base-csaed is neither a folder nor a model in the cache" in done.stderr
