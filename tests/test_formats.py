"""Files as annotation tools and spreadsheets write them."""

import csv
import io
import json
import logging

import pytest
from conftest import ROOT
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tfbert
from tfbert import UserError
from tfbert.config import ReadOptions, TrainOptions
from tfbert.corpora import classes, ner, splits

reusing_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
NAMES = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def table(rows, **options):
    csv.writer(out := io.StringIO(), **options).writerows(rows)
    return out.getvalue()


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def spell(tokens, scheme):
    """Tags for (word, label) tokens, where neighbours of one label are one entity."""
    labels = [None, *(label for _, label in tokens), None]
    roles = [2 * (a == b) + (b == c) for a, b, c in zip(labels, labels[1:], labels[2:], strict=False)]
    return [f"{scheme[role]}-{label}" if label else "O" for role, (_, label) in zip(roles, tokens, strict=True)]


def with_spans(tokens):
    text, spans = "", []
    for (word, label), tag in zip(tokens, spell(tokens, "BBII"), strict=True):
        if tag[0] == "I":
            spans[-1][1] = len(text + word)
        elif label:
            spans.append([len(text), len(text + word), label])
        text += word + " "
    return text[:-1], spans


def by_spans(form):
    return lambda sentences: [form(*with_spans(tokens)) for tokens in sentences]


def studio(text, spans):
    return [{"start": s, "end": e, "text": text[s:e], "labels": [label]} for s, e, label in spans]


def cluener(text, spans):
    found = {}
    for start, end, label in spans:
        found.setdefault(label, {}).setdefault(text[start:end], []).append([start, end - 1])
    return {"text": text, "label": found}


def token_rows(sentences, scheme="BBII"):
    return [[(word, tag) for (word, _), tag in zip(s, spell(s, scheme), strict=True)] for s in sentences]


def hugging_face(sentences, tag=str):
    return [{"tokens": [w for w, _ in rows], "ner_tags": [tag(t) for _, t in rows]} for rows in token_rows(sentences)]


SPAN_FORMS = {
    "doccano": lambda t, spans: {"id": 1, "text": t, "label": spans, "Comments": []},
    "doccano with relations": lambda t, spans: {
        "text": t,
        "entities": [{"id": 0, "start_offset": s, "end_offset": e, "label": label} for s, e, label in spans],
    },
    "Label Studio": lambda t, spans: {
        "data": {"body": t},
        "annotations": [
            {"result": [{"type": "labels", "value": v} for v in studio(t, spans)]},
            {"was_cancelled": True},
        ],
    },
    "Label Studio, short": lambda t, spans: (
        {"text": t, "annotation_id": 1} | ({"x": studio(t, spans)} if spans else {})
    ),
    "Prodigy": lambda t, spans: (
        {"text": t, "answer": "accept"}
        | ({"spans": [{"start": s, "end": e, "label": label} for s, e, label in spans]} if spans else {})
    ),
    "spaCy": lambda t, spans: [t, {"entities": spans}],
    "CLUENER": cluener,
}
NER_FORMATS = {
    **{name: lambda s, form=form: lines(by_spans(form)(s)) for name, form in SPAN_FORMS.items()},
    **{f"{name}, a list": lambda s, f=f: json.dumps(by_spans(f)(s), indent=1) for name, f in SPAN_FORMS.items()},
    **{
        f"columns, {scheme}": lambda s, scheme=scheme: "\n".join(
            "".join(f"{word}\t{tag}\n" for word, tag in rows) for rows in token_rows(s, scheme)
        )
        for scheme in ("BBII", "IIII", "SBEI", "UBLI", "SBEM")
    },
    "Hugging Face": lambda s: lines(hugging_face(s)),
    "Hugging Face, numbered": lambda s: lines(hugging_face(s, NAMES.index)),
    "Hugging Face, a table": lambda s: table([("tokens", "ner_tags"), *(r.values() for r in hugging_face(s))]),
    "a token a row": lambda s: table(
        [("My corpus", ""), ("Word", "Tag"), *(row for rows in token_rows(s) for row in [*rows, ("", "")])],
        delimiter=";",
    ),
    "numbered sentences": lambda s: table(
        [("Sentence #", "Word", "POS", "Tag")]
        + [
            ("" if j else f"Sentence: {i}", w, "X", t)
            for i, rows in enumerate(token_rows(s))
            for j, (w, t) in enumerate(rows)
        ]
    ),
}
TOKENS = st.tuples(st.sampled_from(["Ana", ",", '"', "NA", "007", "é;", "O"]), st.sampled_from([None, "PER", "LOC"]))


@pytest.mark.parametrize("name", NER_FORMATS)
@settings(reusing_files, max_examples=25)
@given(st.lists(st.lists(TOKENS, min_size=1, max_size=5), max_size=4))
def test_entities_read_back_the_same_from_every_format(write, name, sentences):
    sentences = [[("Bo", "PER"), ("Li", "PER"), ("left", None)], *sentences]
    path = write(NER_FORMATS[name](sentences))
    examples = ner.read(path, ReadOptions(labels=",".join(NAMES)))
    assert [(e.text, list(map(list, e.spans))) for e in examples] == list(map(with_spans, sentences))


@pytest.mark.parametrize("start", [3, 5])
def test_an_emoji_counts_as_one_or_two_in_doccano_whichever_fits(write, start):
    path = write(lines([{"text": "🎉🎉 Ana sang well", "label": [[start, start + 3, "PER"]]}]))
    assert ner.read(path, ReadOptions())[0].spans == ((3, 6, "PER"),)


def test_what_is_ambiguous_or_left_out_is_named(write, caplog):
    path = write(lines([{"text": "🎉王芳在北京", "label": [[2, 4, "PER"]]}]))
    with pytest.raises(UserError, match=":1: .*--offsets=utf16"):
        ner.read(path, ReadOptions())
    assert ner.read(path, ReadOptions(offsets="utf16"))[0].spans == ((1, 3, "PER"),)
    with pytest.raises(UserError, match=":1: the tag 1 has no name.*--labels"):
        ner.read(write(lines([{"tokens": ["Ana"], "ner_tags": [1]}])), ReadOptions())
    disagree = [{"result": [{"value": value} for value in studio("Ana", spans)]} for spans in ([], [[0, 3, "PER"]])]
    with pytest.raises(UserError, match="annotations disagree"):
        ner.read(write(lines([{"data": {"text": "Ana"}, "annotations": disagree}])), ReadOptions())
    path = write(lines({"text": "Ana", "spans": [], "answer": answer} for answer in ("accept", "reject", "ignore")))
    assert len(ner.read(path, ReadOptions())) == 1 and "left out 2 records" in caplog.text


@pytest.fixture
def read(write):
    return lambda content, **options: [
        (*e.inputs, e.label) for e in classes.read(write(content), ReadOptions(**options))
    ]


TEXT = st.lists(st.sampled_from(["a b", "NA", "null", "007", ",", ";", '"', "好", " x"]), min_size=1, max_size=4).map(
    "".join
)
CLASS_FORMATS = {
    "csv": lambda rows: table([("text", "label"), *rows]),
    "excel": lambda rows: (
        "\ufeffsep=;\r\n"
        + table([("Reviews", "", ""), ("", "", ""), ("ID", "Label ", "TEXT")], delimiter=";")
        + table([(i, label, text) for i, (text, label) in enumerate(rows)] + [("", "", "")], delimiter=";")
    ),
    "quoted": lambda rows: table([("sentence", "class"), *rows], quoting=csv.QUOTE_ALL, delimiter="\t"),
    "json lines": lambda rows: lines({"Text": text, "label": [label]} for text, label in rows),
    "a json list": lambda rows: json.dumps([{"review": text, "sentiment": label} for text, label in rows]),
}


@pytest.mark.parametrize("name", CLASS_FORMATS)
@reusing_files
@given(st.lists(st.tuples(TEXT.map(str.strip), st.sampled_from(["pos", "1"])), min_size=1, max_size=6))
def test_classes_read_back_the_same_from_every_format(read, name, rows):
    assert read(CLASS_FORMATS[name](rows)) == [(text, "", label) for text, label in rows]


@pytest.mark.parametrize("ending", ["tall", 'tall"'])
def test_an_unmatched_quote_merges_no_rows(read, ending):
    found = read(f'label\ttext\n0\t"open, and\n1\tplain\n0\tfive feet {ending}\n')
    assert [text for text, *_ in found] == ['"open, and', "plain", f"five feet {ending}"]


def test_a_text_of_several_lines(read):
    assert read('text,label\n"one\ntwo, three",a\nfour,b\n') == [("one\ntwo, three", "", "a"), ("four", "", "b")]


def test_spellings_of_a_label_are_one_class(read, caplog):
    assert {label for *_, label in read("text,label\na,Positive\nb,positive\nc,positive \n")} == {"positive"}
    assert "taken as one class" in caplog.text


def test_columns_are_found_by_content_or_by_flag(read, caplog):
    rows = [(i, "review" if i % 2 else "question", f"some words {i}", f"more of them {i}") for i in range(6)]
    expected = [(first, second, label) for _, label, first, second in rows]
    assert read(table(rows)) == read(table([("nr", "art", "eins", "zwei"), *rows])) == expected
    assert "taken as a header" in caplog.text
    assert read(table(rows), text_column="4", label_column="2")[0] == ("more of them 0", "", "question")
    assert read("text,label\na,1.0\nb,0\n", labels="no, yes") == [("a", "", "yes"), ("b", "", "no")]


@pytest.mark.parametrize(
    "content, message",
    [
        ("text,label\nfine,a\nwell, then,b\n", ":3: 3 cells, not 2.*quotes"),
        ("text,label\nfine,a\nforgotten\nfine,b\n", ":3: there is no label"),
        ('text,label\n"open, and,a\nfine,b\n', ":2: a double quote is not closed"),
        ('text,label\n"open,a\nfive feet",b\n', ":2: a double quote runs over several lines"),
        ("text,x,y\n" + "a b,1,2\nc d,2,1\n" * 3, "could be 'x' or 'y'.*--label_column"),
        ('{"text": "a", "label": ["x", "y"]}', ":1: the labels .* are several"),
        ("text,label\n", "holds no examples"),
    ],
)
def test_a_bad_table_is_explained(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_a_test_file_without_labels_is_passed_over(write, tmp_path, caplog):
    for name in "train.tsv", "dev.tsv":
        write("sentence\tlabel\ngood one\t1\nbad one\t0\n", name)
    write("index\tsentence\n0\tgood one\n1\tbad one\n", "test.tsv")
    with caplog.at_level(logging.INFO, "tfbert"):
        assert splits.read("classifier", TrainOptions(data=tmp_path)).test == []
    assert "test.tsv has no labels" in caplog.text and "text in 'sentence', label in 'label'" in caplog.text


SENTENCES = [[("Bo", "PER"), ("Li", "PER"), ("left", None)], [("Oslo", "LOC"), (",", None)]]
WHOLE = [("ner", form(SENTENCES)) for form in NER_FORMATS.values()]
WHOLE += [("classifier", form([("a, b", "x"), ("c", "y")])) for form in CLASS_FORMATS.values()]
WHOLE += [("qa", (ROOT / "data/qa-zh/dev.json").read_text())]
WHOLE += [("qa", "question,context,answer,answer_start\nWho?,Bo left.,Bo,0\n")]
DAMAGE = st.sampled_from(["", "\n", '"', ",", "\t", "[", "]", "{}", "[]", "null", "-1", "1e999", "\x00", "²", '"x"'])


@settings(reusing_files, max_examples=1500)
@given(st.sampled_from(WHOLE), st.floats(0, 1), st.integers(0, 12), DAMAGE, st.booleans())
def test_a_damaged_file_gives_examples_or_a_message(write, whole, where, length, damage, guess):
    task, content = whole
    at = int(where * len(content))
    try:
        assert tfbert.inspect(write(content[:at] + damage + content[at + length :]), task=None if guess else task)[
            "examples"
        ]
    except UserError as error:
        assert "data.txt" in str(error)


def test_pairs_without_a_label_column(read):
    with pytest.raises(UserError, match="found no labels in 'sentence1', 'sentence2'"):
        read("sentence1\tsentence2\nIt rains.\tIt is wet.\n")


def test_an_answers_start_may_be_written_as_text(write):
    record = {"question": "Who?", "context": "Ana met Ana.", "answers": [{"text": "Ana", "answer_start": "8"}]}
    assert splits.READERS["qa"](write(lines([record]), "a.jsonl"), ReadOptions())[0].span == (8, 11)
