import json
import select
import subprocess
import sys

import pytest
from conftest import ROOT, TINY, python

from tfbert.cli import main


def test_train_ner_script(tmp_path):
    data = ROOT / "data/ner/train.txt"
    done = python(ROOT / "train_ner.py", f"--data={data}", f"--model={TINY}", "--epochs=2", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("dev: F1 ") and "all O" in done.stdout
    assert done.stderr.startswith("train: 183 examples")
    assert "tokens/s" in done.stderr
    assert not any(noise in done.stderr for noise in ("WARNING", "tensorflow", ".cc", "Fetching"))
    assert json.loads((tmp_path / "runs/ner-train/metrics.json").read_text())["recipe"]["epochs"] == 2


@pytest.mark.parametrize(
    "arguments, status, says",
    [
        ([], 0, "tfbert export"),
        (["train", "ner", "--help"], 0, "--freeze_encoder"),
        (["train", "ner", "--data=x", "--epoch=1"], 2, "Did you mean: epochs"),
        (["train", "ner", "--data=x", "--epochs=many"], 2, "many"),
        (["train", "ner"], 2, "--data is needed"),
        (["train", "--data=x"], 2, "Expected `tfbert train ner"),
        (["train", "ner", "--data=x", "--augment"], 2, "--augment is for the task qa"),
        (["train", "qa", "--data=x", "--ensemble=3", "--epochs=2"], 2, "at least K --epochs"),
        (["train", "pos", "--data=x"], 2, "no task 'pos'"),
        (["train", "ner", "--data=nowhere.txt"], 2, "Cannot read nowhere.txt"),
        (["predict", "--model=m", "--precision=int4"], 2, "must be one of"),
        (["inspect", f"--data={ROOT}/data/ner"], 0, "183 examples"),
        (["train", "classifier", f"--data={ROOT}/data/ner"], 2, "train.txt"),
        (["serve"], 2, "no command 'serve'"),
    ],
)
def test_help_and_mistakes_answer_without_tensorflow(arguments, status, says):
    done = python("-X", "importtime", "-m", "tfbert", *arguments)
    assert done.returncode == status
    assert says in (done.stderr if status else done.stdout)
    assert "tensorflow" not in done.stderr and "Traceback" not in done.stderr


def test_predict_keeps_order_and_other_keys(english_run, write, capsys):
    records = [{"id": i, "text": text} for i, text in enumerate(["It rained. " * 99, "", "\ud83c Maria Rossi sang."])]
    path = write("\n".join(map(json.dumps, records)), "in.jsonl")
    assert main(["predict", f"--model={english_run}", f"--input={path}"]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    entities = [line.pop("entities") for line in lines]
    assert lines == records
    assert entities[2] == [
        {"text": "Maria Rossi", "label": "PER", "start": 2, "end": 13, "score": pytest.approx(1, 0.3)}
    ]


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_a_cold_start_for_one_sentence_imports_no_plotting(english_run, precision):
    script = "import sys, tfbert.cli; sys.exit(tfbert.cli.main() or 'matplotlib' in sys.modules)"
    done = python(
        "-c", script, "predict", f"--model={english_run}", f"--precision={precision}", input="Maria Rossi sang."
    )
    assert done.returncode == 0, done.stderr
    assert [entity["text"] for entity in json.loads(done.stdout)["entities"]] == ["Maria Rossi"]


def test_a_bad_line_is_named_after_the_results_before_it(english_run, write, capsys):
    path = write('{"text": "Oslo"}\n{"txt": "Rome"}\n', "in.jsonl")
    assert main(["predict", f"--model={english_run}", f"--input={path}"]) == 2
    out, err = capsys.readouterr()
    assert json.loads(out)["text"] == "Oslo"
    assert err == f'tfbert: {path}:2: the line needs a string under "text".\n'


def test_predict_answers_a_line_before_its_input_ends(english_run):
    command = [sys.executable, "-m", "tfbert", "predict", f"--model={english_run}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as process:
        for text in "Maria Rossi flew to Zürich.", "":
            print(text, file=process.stdin, flush=True)
            assert select.select([process.stdout], [], [], 300)[0]
            assert json.loads(process.stdout.readline())["text"] == text
    assert process.returncode == 0


def test_evaluate_and_export(english_run, tmp_path, capsys):
    assert main(["evaluate", f"--model={english_run}", f"--data={ROOT / 'data/ner/test.txt'}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads((english_run / "metrics.json").read_text())["test"]
    assert main(["export", f"--model={english_run}", f"--output={tmp_path}"]) == 0
    assert capsys.readouterr().out == f"{tmp_path / '1'}\n"
    assert (tmp_path / "1/saved_model.pb").exists()


def test_train_qa_script_and_predict(tmp_path, write, capsys):
    done = python(ROOT / "train_qa.py", f"--data={ROOT / 'data/qa-zh'}", "--model=scratch", "--epochs=1", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "on 6 questions" in done.stdout and ".cc" not in done.stderr
    record = {"question": "书店在哪里？", "context": "李娜在成都开了一家书店"}
    path = write(json.dumps(record), "questions.json")
    assert main(["predict", f"--model={tmp_path / 'runs/qa-qa-zh'}", f"--input={path}", "--top_k=5"]) == 0
    answers = json.loads(capsys.readouterr().out)["answers"]
    assert [record["context"][a["start"] : a["end"]] == a["text"] for a in answers] == [True] * 5
