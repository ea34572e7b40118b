import json

import pytest
from conftest import ROOT, TINY

import tfbert
from tfbert.cli import main


@pytest.mark.parametrize(
    "sample, task, count",
    [("ner", "ner", 183), ("ner-zh", "ner", 114), ("qa", "qa", 64), ("qa-zh", "qa", 18), ("mlm", "mlm", 40)]
    + [("classifier", "classifier", 57), ("classifier-zh", "classifier", 24), ("pairs", "classifier", 22)],
)
def test_the_task_follows_from_the_content(sample, task, count):
    figures = tfbert.inspect(ROOT / "data" / sample)
    assert (figures["task"], figures["examples"]) == (task, count)


@pytest.mark.parametrize(
    "name, task, count",
    [("ner/msra", "ner", 3442), ("ner/cluener", "ner", 10748), ("ner/wnut17", "ner", 3394), ("qa/cmrc2018", "qa", 1002)]
    + [("classification/chnsenticorp", "classifier", 9600), ("classification/rte", "classifier", 2490)],
)
def test_public_corpora_need_no_flag(corpora, name, task, count):
    figures = tfbert.inspect(corpora / name)
    assert (figures["task"], figures["examples"]) == (task, count)


def test_duplicates_conflicts_overlap_and_unknown_pieces(write, tmp_path, capsys):
    write("text,label\ngood,a\ngood,a\nodd,a\nodd,b\n🎉,b\n", "train.csv")
    write("text,label\ngood,a\nnew,b\n", "dev.csv")
    assert main(["inspect", f"--data={tmp_path}", f"--model={TINY}", "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["labels"] == {"a": 3, "b": 2}
    assert (figures["duplicates"], figures["conflicting_texts"], figures["dev"]["also_in_train"]) == (2, ["odd"], 1)
    assert (figures["unknown_percent"], figures["pieces"]["max"]) == (20, 1)
    assert figures["shown_pieces"][-1] == ["[CLS]", "[UNK]", "[SEP]"]
