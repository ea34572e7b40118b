import json
import logging

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tfbert import UserError
from tfbert.config import MAX_TEXT_CHARS, ReadOptions, TrainOptions
from tfbert.corpora import inputs, ner, splits

CLEAN = "Ana B-PER\nRuiz I-PER\nleft O\nOslo B-LOC\n\nIt O\nrained O\n"
EXPECTED = [("Ana Ruiz left Oslo", [("Ana Ruiz", "PER"), ("Oslo", "LOC")]), ("It rained", [])]


@pytest.fixture
def read(write):
    def read(content, **options):
        examples = ner.read(write(content), ReadOptions(**options))
        return [(e.text, [(e.text[start:end], label) for start, end, label in e.spans]) for e in examples]

    return read


def columns(template):
    rows = (template.format(*line.split(), i=i) if line else "" for i, line in enumerate(CLEAN.split("\n"), 1))
    return "\n".join(rows)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  \n"),
        "\n\n" + CLEAN.replace("\n\n", "\n\n\n\n").rstrip(),
        CLEAN.replace(" ", "\t").replace("\n\n", "\n\t\n"),
        CLEAN.replace(" ", "\t", 3),
        CLEAN.replace("B-", "b-").replace("I-", "I_"),
        "token\ttag\n" + CLEAN,
        "-DOCSTART- -X- -X- O\n\n" + CLEAN,
        "# made by a script\n# note\n# sent_id = 1\n" + CLEAN,
        "O -docstart-\n\n" + columns("{1} {0}"),
        columns("{0}    {1}"),
        columns("{0} NN B-NP {1}"),
        columns("{0} {1} B-NP"),
        columns("{i}\t{0}\t{1}\t-\t-"),
        CLEAN.replace("B-", "I-"),
        CLEAN.replace("I-", "E-").replace("B-LOC", "S-LOC"),
        CLEAN.replace("I-", "L-").replace("B-LOC", "U-LOC"),
        CLEAN.replace("I-", "").replace("B-", ""),
        "# note\n" + CLEAN.replace("I-", "").replace("B-", ""),
    ],
)
def test_the_same_examples_however_the_file_is_written(read, content):
    assert read(content) == EXPECTED


def test_iob1_separates_neighbours_with_b(read):
    assert read("Ana I-PER\nBo B-PER\nOslo I-LOC\n")[0][1] == [("Ana", "PER"), ("Bo", "PER"), ("Oslo", "LOC")]


def test_chinese_is_joined_without_spaces(read):
    assert read("张 B-N\n小 M-N\n伟 E-N\n\u3000 O\nM B-E\nB M-E\nA E-E\n  O\n男 S-X\n") == [
        ("张小伟\u3000MBA 男", [("张小伟", "N"), ("MBA", "E"), ("男", "X")])
    ]
    assert read("北京 B-ORG\n大学 I-ORG\n和 O\nNew B-LOC\nYork I-LOC\n")[0][0] == "北京大学和 New York"


def test_odd_tokens(read):
    assert read("#\tO\n#oslo\tB-LOC\nNew York\tB-LOC\nO\tO\n") == [
        ("# #oslo New York O", [("#oslo", "LOC"), ("New York", "LOC")])
    ]


def test_the_usual_tag_column_is_named_and_a_flag_chooses_another(read, caplog):
    with caplog.at_level(logging.INFO, "tfbert"):
        assert read("Ana B-X B-PER\n") == [("Ana", [("Ana", "PER")])]
    assert "column 3" in caplog.text
    assert read("Ana B-X B-PER\n", tag_column=2) == [("Ana", [("Ana", "X")])]


def json_line(text, *spans):
    return json.dumps({"text": text, "entities": [dict(start=s, end=e, label=label) for s, e, label in spans]}) + "\n"


def test_json_lines(read):
    assert (
        read(json_line("Ana Ruiz left Oslo", (14.0, 18.0, "LOC"), (0, 9, "PER")) + "\n" + json_line("It rained"))
        == EXPECTED
    )


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "holds no examples"),
        ("Just some plain text.\nWith no tags at all.\n", ":1: no column holds tags"),
        ("one\ntwo\n", ":1: expected a token and its tag"),
        (CLEAN.replace("left O", "left"), ":3: 1 columns, not 2"),
        (CLEAN.replace("left O", "#left"), ":3: 1 columns, not 2"),
        (CLEAN.replace("left O", "left 0"), ":3: '0' is not a tag"),
        (CLEAN.replace("B-LOC", "LOC"), ":4: 'LOC' is not a tag"),
        (CLEAN.replace("I-PER", "I-per"), ":2: .* differ only in case"),
        (CLEAN.replace("Oslo", "Zürich").encode("cp1252"), ":4: .*--encoding"),
        (CLEAN.encode("utf-16"), ":1: .*--encoding"),
        (json_line("a") + json_line("Bank of Oslo", (0, 12, "ORG"), (8, 12, "LOC")), ":2: .* overlap"),
        (json_line("Ana Bo Cy", (0, 6, "PER"), (4, 9, "PER")), ":1: .* overlap"),
        (json_line("Ana", (0, 4, "PER")), ":1: the offsets"),
        (json_line("Ana", (0, float("nan"), "PER")), ":1: .* is not an entity"),
        (json_line("a") + '{"text": \n', ":2: not valid JSON"),
        (json_line("a") + '{"text": "Ana"}', ":2: a record must have the form"),
        pytest.param(json_line("a" * (MAX_TEXT_CHARS + 1)), "over the limit", id="too long"),
    ],
)
def test_a_bad_file_is_explained(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_another_encoding_by_name(read):
    assert read(CLEAN.encode("utf-16"), encoding="utf-16") == EXPECTED
    with pytest.raises(UserError, match="not a known encoding"):
        read(CLEAN, encoding="klingon")


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["a", "中", "1", "2", "#", "O", "B-X", "I-X", "X", " ", " ", "\t", "\n", "\n", '{"'])))
def test_any_file_gives_examples_or_a_message(read, parts):
    try:
        assert all(text for text, _ in read("".join(parts)))
    except UserError as error:
        assert "data.txt" in str(error)


@pytest.mark.parametrize(
    "name, sentences, entities",
    [
        ("conll2003/test.txt", 3453, 5648),
        ("resume/test.char.bmes", 477, 1630),
        ("wnut17/emerging.test.annotated", 1287, 1079),
        ("wnut17/wnut17train.conll", 3394, 1975),
        ("wnut17/emerging.dev.conll", 1009, 836),
        ("cluener/dev.json", 1343, 3072),
        ("uner/en_pud-ud-test.iob2", 1000, 1075),
    ],
)
def test_public_corpora(corpora, name, sentences, entities):
    examples = ner.read(corpora / "ner" / name, ReadOptions())
    assert (len(examples), sum(len(e.spans) for e in examples)) == (sentences, entities)


def test_conll_in_iob1_and_iob2(corpora):
    iob1, iob2 = (
        ner.read(corpora / "ner" / n, ReadOptions()) for n in ("conll2003-iob1/eng.testa", "conll2003/valid.txt")
    )
    assert iob1 == iob2
    assert sum(len(e.spans) for e in iob1) == 5942


@pytest.mark.parametrize(
    "names",
    [
        ("train.txt", "valid.txt", "test.txt"),
        ("eng.train", "eng.testa", "eng.testb"),
        ("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated"),
    ],
)
def test_splits_are_found_by_name(write, tmp_path, names):
    for name in (*names, "README.md", ".train.swp", "constraints.txt"):
        write(CLEAN, name)
    assert tuple(path.name for path in splits.find(tmp_path).values()) == names


@pytest.mark.parametrize(
    "names, message", [(("train1", "train2"), "cannot tell"), (("a", "b"), "no file with 'train'")]
)
def test_an_unclear_folder_is_explained(write, tmp_path, names, message):
    for name in names:
        write(CLEAN, name)
    with pytest.raises(UserError, match=message):
        splits.find(tmp_path)


def test_a_held_out_dev_set_shares_no_document_and_ignores_the_limit(write):
    path = write("".join(f"-DOCSTART- O\n\nd{i} B-X\n\nd{i} O\nagain O\n\n" for i in range(30)))
    data = splits.read("ner", TrainOptions(data=path))
    assert (len(data.train), len(data.dev)) == (54, 6)
    assert not {e.text.split()[0] for e in data.train} & {e.text.split()[0] for e in data.dev}
    limited = splits.read("ner", TrainOptions(data=path, limit=5, seed=1))
    assert (limited.train, limited.dev) == (data.train[:5], data.dev)


def test_without_documents_a_repeated_sentence_stays_on_one_side(write):
    data = splits.read("ner", TrainOptions(data=write("".join(f"s{i % 20} B-X\n\n" for i in range(100)))))
    assert len(data.dev) == 10
    assert not {e.text for e in data.train} & {e.text for e in data.dev}


def test_input_lines_survive_block_boundaries(write):
    lines = [f"北京 {i}\u2028x" * (i % 7) for i in range(9000)]
    batches = list(inputs.record_batches(write("\r\n".join(lines)), ("text",), "utf-8"))
    assert len(batches) > 2
    assert [record["text"] for batch in batches for record in batch] == lines
