"""Spans in the user's own text, labels and scores."""

import itertools
import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfbert
from tfbert.config import ReadOptions, TrainOptions
from tfbert.corpora import ner, spans
from tfbert.corpora.splits import Splits
from tfbert.tasks import NER
from tfbert.training.batches import Batcher

LABELS = ("O", "B-LOC", "I-LOC", "B-PER", "I-PER")
FILLER = "The weather was mild. "
CASES = [
    (FILLER * 150 + "Nadia Okafor arrived.", [("PER", 3300, 3312)]),
    ("The αβ lab is in Zürich", [("LOC", 17, 23)]),
    ("🎉🎉 Call Maria Rossi today", [("PER", 8, 19)]),
    ("We met Jose\u0301 Garci\u0301a in Madrid.", [("PER", 7, 20), ("LOC", 24, 30)]),
    ("  Tom   Baker\tlives in\u00a0Oslo. ", [("PER", 2, 13), ("LOC", 23, 27)]),
    ("The word [SEP] surprised Laura Chen in Paris.", [("PER", 25, 35), ("LOC", 39, 44)]),
    ("Sean O'Brien's firm, Acme Corp., left the U.S. in 1996.", [("PER", 0, 12), ("ORG", 21, 31), ("LOC", 42, 46)]),
    ("\ud83c Maria Rossi sang.", [("PER", 2, 13)]),
    ("", []),
    ("   ", []),
    ("\u200b", []),
]


def places(entities):
    return [(entity.label, entity.start, entity.end) for entity in entities]


@pytest.mark.parametrize("text, expected", CASES, ids=range(len(CASES)))
def test_spans(dslim, text, expected):
    (entities,) = dslim.predict([text])
    assert places(entities) == expected
    assert all(entity.text == text[entity.start : entity.end] and 0.5 < entity.score <= 1 for entity in entities)


def test_a_text_gives_the_same_alone_and_in_a_batch(dslim):
    texts = [text for text, _ in CASES]
    for text, together in zip(texts, dslim.predict(texts), strict=True):
        (alone,) = dslim.predict([text])
        assert places(together) == places(alone)
        assert [e.score for e in together] == pytest.approx([e.score for e in alone], abs=1e-5)


def test_an_entity_at_a_windows_edge_is_found_once_and_whole(dslim):
    # With no full stop to break at, the name moves through the end of one window and the hand-over to the next.
    texts = [f"{'and so ' * n}we met Nadia Okafor {'and so ' * (100 - n)}" for n in (38, 40, 48, 49, 50, 51, 60, 61)]
    assert [[e.text for e in entities] for entities in dslim.predict(texts)] == [["Nadia Okafor"]] * len(texts)


def test_a_document_is_tagged_as_its_sentences_are(dslim):
    sentences = [
        "Nadia Okafor arrived.",
        "Dr. J. Weiss of Acme Corp. met her in St. Louis!",
        *[FILLER.strip()] * 30,
    ] * 4
    expected = [
        (e.text, e.label, pytest.approx(e.score, abs=1e-5)) for found in dslim.predict(sentences) for e in found
    ]
    assert len(expected) >= 12
    assert [(e.text, e.label, e.score) for e in dslim.predict([" ".join(sentences)])[0]] == expected


def decode(task, text, logits_of):
    """The entities that `task` finds when the model's output is `logits_of(windows)`."""
    windows = task.windows(tf.constant([text]))
    outputs = task.decode(tf.nn.log_softmax(tf.constant(logits_of(windows), tf.float32)), windows)
    return task.result({name: rows[0].numpy() for name, rows in outputs.items()}, text)


def says(task, text, tags):
    """The entities when the model is sure of these tags, one for each piece."""
    rows = [task.labels.index(tag) for tag in ["O", *tags.split(), "O"]]
    return [(e.text, e.label) for e in decode(task, text, lambda _: 10 * np.eye(len(task.labels))[rows])]


def learned(task, example, text=None):
    """The entities when the model has learned the targets of `example` perfectly."""
    targets = task.targets([example], task.windows(tf.constant([example.text])))
    return decode(task, text or example.text, lambda _: 10 * tf.one_hot(targets, len(task.labels)))


@pytest.fixture(scope="module")
def task(cased):
    return NER(cased, LABELS, window=16)


@pytest.fixture
def read(write):
    return lambda content: ner.read(write(content), ReadOptions())


def test_a_word_of_several_pieces_is_one_entity_and_never_a_fragment(task, read):
    (example,) = read("Okafor B-PER\nsang O\n")
    assert task.targets([example], task.windows(tf.constant([example.text]))).numpy().tolist() == [-1, 3, -1, -1, 0, -1]
    assert says(task, "Okafor sang", "B-PER B-PER B-LOC O") == [("Okafor", "PER")]
    assert says(task, "Okafor sang", "O O B-PER O") == []


@pytest.mark.parametrize("invisible", ["\u200b", "\u00ad", "\ufffd"])
def test_an_invisible_token_does_not_shift_later_labels(task, read, invisible):
    (example,) = read(f"In O\n{invisible} O\nOslo B-LOC\n{invisible} B-PER\nAna I-PER\nsang O\n")
    assert [(e.text, e.label) for e in learned(task, example)] == [("Oslo", "LOC"), ("Ana", "PER")]


def test_punctuation_inside_a_token_keeps_its_boundaries_in_raw_text(task, read):
    (example,) = read("The O\nU.S. B-LOC\n, O\n1996-08-22 B-PER\n. O\n")
    assert [e.text for e in learned(task, example, "The U.S., 1996-08-22.")] == ["U.S.", "1996-08-22"]


def test_a_span_inside_a_word_is_widened_counted_and_scored_as_given(cased, read, caplog):
    entities = [{"start": 0, "end": 3, "label": "PER"}, {"start": 10, "end": 14, "label": "LOC"}]
    examples = read(json.dumps({"text": "Annas and Oslo", "entities": entities}))
    task = NER.for_training(cased, 16, Splits(examples, examples, []), TrainOptions(data="."))
    assert "1 training entities do not start and end where words do" in caplog.text
    found = learned(task, examples[0])
    assert [e.text for e in found] == ["Annas", "Oslo"]
    assert task.score(examples, [found])["f1"] == 50


@given(st.lists(st.tuples(st.sampled_from(["a", "Okafor", "U.S.", "Oslo"]), st.sampled_from(LABELS)), max_size=40))
def test_targets_decode_to_their_spans_across_windows(task, words):
    starts = [0, *itertools.accumulate(len(word) + 1 for word, _ in words)]
    gold = [(starts[a], starts[b] - 1, label) for a, b, label in spans.chunks(spans.parse_tag(t) for _, t in words)]
    example = spans.TaggedText(" ".join(word for word, _ in words), tuple(gold), ())
    assert [(e.start, e.end, e.label) for e in learned(task, example)] == gold


@pytest.mark.parametrize("crf", [None, np.full((6, 5), 3.0) * [0, 0, 1, 0, 1]])
def test_illegal_tag_sequences_are_never_decoded(cased, crf):
    task = NER(cased, LABELS, 16, crf=crf)
    logits = np.zeros((5, 5))
    logits[1:4] = [[9, 0, 0, 0, 0], [0, 0, 0, -20, 5], [9, 0, 0, 0, 0]]  # the likeliest tags are O I-PER O
    assert decode(task, "a b c", lambda _: logits) == []
    logits[1:4] = [[0, 0, 0, 20, 0], [-9, -9, 5, -9, 4], [20, 0, 0, 0, 0]]  # B-PER I-LOC O
    assert places(decode(task, "a b c", lambda _: logits)) == [("PER", 0, 3)]


def test_imported_heads_of_other_schemes_keep_their_entities(cased):
    iob1 = NER(cased, LABELS, 16, imported=True)
    expected = [("a b", "PER"), ("c", "PER"), ("e", "LOC"), ("f", "PER")]
    assert says(iob1, "a b c d e f", "I-PER I-PER B-PER O I-LOC I-PER") == expected
    bioes = NER(cased, ("O", "B-PER", "E-PER", "S-PER", "S-LOC"), 16, imported=True)
    assert says(bioes, "a b c d e f", "B-PER E-PER S-PER O S-LOC S-PER") == expected
    assert says(NER(cased, ("PER", "O"), 16, imported=True), "a b c", "PER PER O") == [("a b", "PER")]


def test_a_label_that_the_model_lacks_counts_as_missed(dslim, write, caplog):
    scores = dslim.evaluate(write("Maria B-PER\nleft O\non O\nMonday B-DATE\n"))
    assert (scores["recall"], scores["precision"], scores["per_type"]["DATE"]["gold_entities"]) == (50, 100, 1)
    assert (scores["token_accuracy"], scores["all_o_accuracy"]) == (75, 50)
    assert "no label DATE" in caplog.text


def test_a_gold_entity_past_the_window_is_scored(dslim, write):
    scores = dslim.evaluate(write("It O\nrained O\n. O\n" * 200 + "Oslo B-LOC\nflooded O\nagain B-LOC\n"))
    assert (scores["gold_entities"], scores["recall"]) == (2, 50)


def test_passages_keep_every_entity_and_stay_in_their_document_and_window(task, read):
    examples = read("".join(f"-DOCSTART- O\n\n{f'In O{chr(10)}{i} B-LOC{chr(10) * 2}' * 20}" for i in range(10)))
    varied = task.vary(examples, np.random.default_rng(0))
    assert len(varied) < 0.8 * len(examples)
    entities = [[e.text[start:end] for start, end, _ in e.spans] for e in varied]
    assert sum(entities, []) == [str(i) for i in range(10) for _ in range(20)]
    assert all(len(set(found)) == 1 for found in entities)
    assert Batcher(task).windows(varied).ids.nrows() == len(varied)


def test_stream_reads_only_a_batch_ahead(english_run):
    numbers = itertools.count()
    results = tfbert.load(english_run).stream(f"Maria Rossi flew to Oslo {n} times." for n in numbers)
    assert next(results)[0].text == "Maria Rossi"
    assert next(numbers) < 2000


@pytest.mark.parametrize(
    "inputs, message", [("Oslo", "not one string"), (["a", None], "Input 1"), (["a" * 2_000_001], "over the limit")]
)
def test_bad_input_to_predict(dslim, inputs, message):
    with pytest.raises(tfbert.UserError, match=message):
        dslim.predict(inputs)
