"""Several devices, machines and parts of a batch learn what one does."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from conftest import ROOT, python

import tfbert
from tfbert import hardware
from tfbert.cli import main
from tfbert.config import TrainOptions
from tfbert.corpora import splits
from tfbert.training import recipe, start
from tfbert.training.batches import Batcher
from tfbert.training.step import TrainStep

TWO_DEVICES = """import sys, tensorflow as tf
from tfbert.cli import main
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
sys.exit(main())"""


@pytest.fixture(scope="module")
def command(micro, ner_sample):
    flags = [f"--data={ner_sample}", f"--model={micro}", "--epochs=1", "--batch_size=24", "--precision=float32"]
    return ["train", "ner", *flags, "--learning_rate=1e-4", "--crf"]


@pytest.fixture(scope="module")
def assert_plain(command, tmp_path_factory):
    plain = tmp_path_factory.mktemp("plain")
    assert main([*command, f"--output={plain}"]) == 0
    assert_uneven_shares(plain)
    return lambda folder: assert_same_weights(folder, plain)


def assert_uneven_shares(folder):
    assert json.loads((folder / "metrics.json").read_text())["recipe"]["rows"] % 2


def assert_same_weights(*folders):
    ours, theirs = (safetensors.numpy.load_file(path / "model.safetensors") for path in folders)
    difference = max(np.abs(ours[name] - theirs[name]).max() for name in theirs)
    print(f"largest difference {difference:.1e}")
    assert difference < 1e-5


def test_accumulation_with_recomputation(command, assert_plain, tmp_path):
    assert main([*command, f"--output={tmp_path}", "--accumulate=2", "--recompute"]) == 0
    assert_plain(tmp_path)


def test_two_devices_with_frozen_layers_and_averaged_weights(micro, ner_sample, tmp_path):
    tokenizer = tfbert.Tokenizer.from_pretrained(micro)
    tfbert.BERT(2, 32, 2, 32, tokenizer.vocab_size, drop_rate=0).save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    command = ["train", "ner", f"--data={ner_sample}", f"--model={tmp_path}/model", "--frozen_layers=1"]
    command += ["--epochs=1", "--batch_size=24", "--learning_rate=1e-4", "--precision=float32", "--crf"]
    assert main([*command, f"--output={tmp_path}/one"]) == 0
    assert_uneven_shares(tmp_path / "one")
    done = python("-c", TWO_DEVICES, *command, f"--output={tmp_path}/two")
    assert done.returncode == 0 and "on 2 CPUs" in done.stderr, done.stderr
    assert_same_weights(tmp_path / "one", tmp_path / "two")


def test_two_workers_of_which_the_chief_writes(command, assert_plain, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "tfbert", *command, f"--output={tmp_path / str(i)}"],
            env=os.environ | {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}})},
        )
        for i in (0, 1)
    ]
    try:
        assert [worker.wait(400) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    assert_plain(tmp_path / "0")
    assert not (tmp_path / "1").exists()


@pytest.mark.parametrize("task", ["ner", "mlm"])  # mlm's last layer keeps only some positions
def test_recomputation_drops_the_same_units_and_each_part_drops_others(task):
    options = TrainOptions(data=ROOT / "data" / task, model=ROOT / "tests/format-1/model", limit=9)
    data = splits.read(task, options)
    predictor, _ = start.set_up(task, data, options)
    model, plan = predictor.model, recipe.Recipe(1, 8, 0, 0, 1, 128, 0)
    batch = Batcher(predictor.task).pack(data.train, 128)
    step = TrainStep(model, predictor.task, plan, options)
    first, other = (step._compiled_share(batch, tf.constant(draw, tf.int64), 0.0) for draw in (3, 4))
    step = TrainStep(model, predictor.task, plan, TrainOptions(data=".", recompute=True))
    again = step._compiled_share(batch, tf.constant(3, tf.int64), 0.0)
    assert abs(first[1] - other[1]) > 1e-3
    for ours, theirs in zip(again, first, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=1e-4)


def test_a_run_reuses_the_memory_of_its_steps(monkeypatch):
    monkeypatch.delenv("TF_CPU_ALLOCATOR_USE_BFC", raising=False)
    script = """
import resource, tensorflow as tf, tfbert.training, tfbert.hardware
tfbert.hardware.strategy()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    tf.fill([2**26], 1.0)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    assert int(python("-c", script).stdout) < 100  # page faults; fresh memory has 65,536 pages


def test_running_out_of_memory_names_the_flags(micro, tmp_path, monkeypatch):
    def exhausted(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM")

    monkeypatch.setattr(TrainStep, "__call__", exhausted)
    with pytest.raises(tfbert.UserError, match="--accumulate=2, --recompute"):
        tfbert.train("ner", ROOT / "data/ner", model=micro, output=tmp_path)


@pytest.mark.skipif(bool(hardware.gpus()), reason="this machine's GPU works")
def test_a_gpu_that_tensorflow_cannot_use_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "_NVIDIA_DEVICES", tmp_path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert hardware.unused_gpu_notice() is None
    (tmp_path / "nvidia0").touch()
    assert "tensorflow[and-cuda]" in hardware.unused_gpu_notice()
