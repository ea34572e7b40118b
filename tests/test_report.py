"""What a run shows: the diagnosis of a failure, the report, TensorBoard, and drawings."""

import json
import re
import shlex

import pytest
from conftest import ROOT, TINY
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfbert
from tfbert import UserError, display
from tfbert.cli import main
from tfbert.config import TrainOptions
from tfbert.corpora import splits
from tfbert.training import start
from tfbert.training.diagnosis import Doctor

pytestmark = pytest.mark.usefixtures("uncompiled")
HOSTILE = "<script>alert(1)</script> {{ 7*7 }} \x1b[2J\x9b"


def assert_inert(output, page=False):
    assert ("&lt;script&gt;" in output and "<script>" not in output) if page else "<script>" in output
    assert "\x1b[2J" not in output and "\x9b" not in output
    assert "{{ 7*7 }}" in output


def test_a_rate_that_is_far_too_high_stops_the_run_early(tmp_path):
    with pytest.raises(UserError, match="gives every text the label.*times the default.*--learning_rate=0.0005"):
        tfbert.train("classifier", ROOT / "data/classifier", model=TINY, output=tmp_path, learning_rate=0.5)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert len(metrics["epochs"]) < metrics["recipe"]["epochs"] / 2
    assert "The run failed" in (tmp_path / "report.html").read_text()


def test_a_vocabulary_that_cannot_read_the_text_stops_the_run_at_once(tmp_path, capsys):
    assert main(["train", "ner", f"--data={ROOT}/data/ner-zh", f"--model={TINY}", f"--output={tmp_path}"]) == 2
    assert re.search(r"turns \d\d% .* into \[UNK\]. Choose a --model", capsys.readouterr().err)


def test_a_swamping_class_is_named_and_hostile_text_stays_text(micro, write, tmp_path, capsys):
    rows = (f"{HOSTILE}\t{'rare' if i % 20 == 0 else HOSTILE}\n" for i in range(40))
    data, run = write("text\tlabel\n" + "".join(rows), "it's.tsv"), tmp_path / "run"
    command = ["train", "classifier", f"--data={data}", f"--eval_data={data}", f"--model={micro}", f"--output={run}"]
    assert main([*command, "--epochs=3"]) == 2
    said = capsys.readouterr().err
    assert "95% of the examples" in said and "--class_weights=balanced" in said and "majority: " in said
    assert_inert(said)

    page = (run / "report.html").read_text()
    assert_inert(page, page=True)
    assert not re.search(r'(src|href)="(?!data:)', page)
    shown = re.search("<pre>(.*)</pre>", page)[1].replace("&#39;", "'").replace("&#34;", '"')
    assert shlex.split(shown) == ["tfbert", *command, "--epochs=3"]

    assert_inert(tfbert.load(run).predict([HOSTILE])._repr_html_(), page=True)
    for arguments in ["predict", f"--model={run}", f"--input={data}", "--show"], ["inspect", f"--data={data}"]:
        assert main(arguments) == 0
        assert_inert(capsys.readouterr().out)


def test_a_slow_start_at_a_sane_rate_raises_no_alarm(micro):
    options = TrainOptions(data=ROOT / "data/ner", model=micro)
    data = splits.read("ner", options)
    doctor = Doctor(start.task_for("ner", data, options, micro), data, options, 1e-3, 1e-3)
    doctor.check_epoch(["tags every word O"] * 10, 5000)
    with pytest.raises(UserError, match="tags every word O. No setting looks wrong"):
        doctor.check_model("tags every word O", 5000)


def test_the_report_and_tensorboard_hold_the_runs_figures(chinese_run):
    metrics = json.loads((chinese_run / "metrics.json").read_text())
    page = (chinese_run / "report.html").read_text()
    assert f"F1 {metrics['test']['f1']:.2f}" in page and page.count("<img") == 2 and "<mark" in page
    events = EventAccumulator(str(chinese_run / "tensorboard")).Reload()
    assert [e.value for e in events.Scalars("dev/f1")] == pytest.approx([e["dev"]["f1"] for e in metrics["epochs"]])
    assert len(events.Scalars("train/loss")) == metrics["epochs"][-1]["step"]


def test_spans_are_coloured_only_when_asked():
    drawing = display.Drawing("Ana left", [(0, 3, "PER")])
    assert display.for_terminal(drawing) == "[Ana](PER) left"
    assert re.fullmatch(r"\x1b\[1;3\dm\[Ana\]\(PER\)\x1b\[0m left", display.for_terminal(drawing, colours=True))
