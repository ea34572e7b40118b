"""Runs that are stopped, and folders that must survive it."""

import json
import os
import resource
import shutil
import signal
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from conftest import ROOT, TINY

import tfbert
from tfbert import UserError, folders
from tfbert.config import TrainOptions
from tfbert.training.checkpoints import RunFolder, State
from tfbert.training.step import TrainStep

FORMAT_1 = ROOT / "tests/format-1"


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def test_a_stopped_run_goes_on_to_the_weights_of_an_unbroken_one(uncompiled, ner_sample, tmp_path, monkeypatch):
    def train(name, **changes):
        options = dict(model=FORMAT_1 / "model", epochs=3, limit=40, ensemble=2, self_distill=True) | changes
        return tfbert.train("ner", ner_sample, output=tmp_path / name, **options)

    numbers, stop_at, call = [], None, TrainStep.__call__

    def step(self, batch, progress, number):
        numbers.append(number)
        if number == stop_at:
            os.kill(os.getpid(), signal.SIGTERM)
        return call(self, batch, progress, number)

    monkeypatch.setattr(TrainStep, "__call__", step)
    train("whole")
    every, stop_at = numbers[:], len(numbers) // 2
    numbers.clear()
    with pytest.raises(SystemExit, match="143"):
        train("broken")
    with pytest.raises(UserError, match="--seed was 0, and is now 1"):
        train("broken", seed=1)
    with pytest.raises(UserError, match="the train set was 40 examples"):
        train("broken", limit=39)
    train("broken")

    assert numbers == every
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")
    whole, broken = (json.loads((tmp_path / name / "metrics.json").read_text()) for name in ("whole", "broken"))
    assert (broken["epochs"], broken["ensemble"]) == (whole["epochs"], whole["ensemble"])
    assert not (tmp_path / "broken/checkpoints").exists()


@pytest.mark.parametrize("frozen, later", [(0, 1), (1, 0)])
def test_a_stopped_run_keeps_its_recipe_when_the_defaults_change(
    uncompiled, ner_sample, tmp_path, monkeypatch, frozen, later
):
    def train(name, default):
        monkeypatch.setattr("tfbert.training.recipe._frozen_layers", lambda *_: default)
        tfbert.train("ner", ner_sample, output=tmp_path / name, model=TINY, epochs=1, limit=40)

    def stopping(self, batch, progress, number):
        os.kill(os.getpid(), signal.SIGTERM)
        return call(self, batch, progress, number)

    call = TrainStep.__call__
    train("whole", frozen)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(TrainStep, "__call__", stopping)
        train("broken", frozen)
    train("broken", later)
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")


def open_run(path):
    return closing(RunFolder(path, {"the task": "ner"}, TrainOptions(data=".")))


def test_a_second_process_is_refused(tmp_path):
    with open_run(tmp_path), pytest.raises(UserError, match="Another process"):
        open_run(tmp_path)


@contextmanager
def full_disk(room):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_leaves_the_last_checkpoint_and_old_ones_are_cleared(tmp_path):
    variable = tf.Variable(tf.ones([3_000_000]))
    with open_run(tmp_path) as folder:
        for step in 1, 2:
            folder.save(State({}, step=step), {"v": variable * step})
        with full_disk(10_000_000), pytest.raises(OSError, match="Cannot write to"):
            folder.save(State({}, step=3), {"v": variable})
    with open_run(tmp_path) as folder:
        folder.restore({"v": variable})
        assert folder.state().step == 2 == variable[-1]
        (checkpoint,) = tmp_path.glob("checkpoints/*/")
        with open(next(checkpoint.glob("*.data-*")), "r+b") as file:
            file.write(b"bit rot")
        with pytest.raises(UserError, match="is damaged"):
            folder.restore({"v": variable})


def test_a_full_disk_leaves_the_last_model_and_export(english_run, tmp_path):
    tagger = tfbert.load(english_run)
    tagger.save(tmp_path / "model")
    for write in lambda: tagger.save(tmp_path / "model", overwrite=True), lambda: tagger.export(tmp_path / "serving"):
        with full_disk(10_000_000), pytest.raises(OSError, match="Cannot write"):
            write()
    assert weights(tmp_path / "model") == weights(english_run)
    assert list((tmp_path / "serving").iterdir()) == []


@pytest.mark.parametrize("renames", range(6))
def test_a_kill_between_two_files_never_mixes_two_models(tmp_path, monkeypatch, renames):
    def write(content, vocabulary):
        with folders.replacing(tmp_path) as stage:
            for name in "config.json", "model.safetensors", "tfbert.json", vocabulary:
                (stage / name).write_text(content)

    left, replace = iter(range(renames)), Path.replace
    write("old", "spiece.model")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", lambda *paths: (next(left), replace(*paths))[1])
        try:
            write("new", "vocab.txt")
        except StopIteration, RuntimeError:
            assert renames < 5
    assert [path.read_text() for path in folders.find(tmp_path).iterdir()] == ["new" if renames else "old"] * 4


def test_a_model_folder_of_format_1_opens():
    expected = json.loads((FORMAT_1 / "expected.json").read_text())
    (entities,) = tfbert.load(FORMAT_1 / "model").predict([expected["text"]])
    assert [[*entity[:4], pytest.approx(entity.score, abs=1e-4)] for entity in entities] == expected["entities"] != []


def test_a_checkpoint_of_format_1_goes_on(tmp_path, monkeypatch):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    expected = json.loads((FORMAT_1 / "expected.json").read_text())
    with pytest.raises(UserError, match="--frozen_layers was None, and is now 0"):
        tfbert.train("ner", "train.txt", output="run", frozen_layers=0, **expected["options"])
    tfbert.train("ner", "train.txt", output="run", **expected["options"])
    losses = [epoch["loss"] for epoch in json.loads((tmp_path / "run/metrics.json").read_text())["epochs"]]
    np.testing.assert_allclose(losses, expected["losses"], rtol=1e-3)


def test_a_newer_checkpoint_is_refused(tmp_path):
    with open_run(tmp_path) as folder:
        folder.save(State({}), {"v": tf.ones(1)})
    next(tmp_path.glob("checkpoints/*/state.json")).write_text('{"format_version": 99}')
    with open_run(tmp_path) as folder, pytest.raises(UserError, match="newer tfbert"):
        folder.state()
