import json
import random

import numpy as np
import pytest
import tensorflow as tf
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st

import tfbert
from tfbert import UserError
from tfbert.config import ReadOptions, TrainOptions
from tfbert.corpora import augment, qa, splits
from tfbert.corpora.qa import Question
from tfbert.tasks import QA
from tfbert.training.batches import Batcher

CALM = "The river was calm that week. "


@pytest.mark.parametrize(
    "question, context, span",
    [
        ("Who repaired the bridge?", CALM * 200 + "The bridge was repaired by Elena Marsh in 1998.", (6027, 6038)),
        ("Where is the lab?", "🎉 The αβ lab is in Zürich, near the lake.", (19, 25)),
    ],
    ids=["long", "code points"],
)
def test_spans(squad, question, context, span):
    (answers,) = squad.predict([(question, context)], top_k=5)
    assert (answers[0].start, answers[0].end, answers[0].text) == (*span, context[slice(*span)])
    assert len({answer.text for answer in answers}) == 5
    assert [answer.score for answer in answers] == sorted((answer.score for answer in answers), reverse=True)
    together = squad.predict([("Why?", CALM * 9), {"question": question, "context": context}], top_k=5)[1]
    assert together == [(*answer[:3], pytest.approx(answer.score, abs=1e-5)) for answer in answers]


def test_an_empty_context_and_an_endless_question(squad, caplog):
    nothing, shortened = squad.predict([("Who?", ""), ("Who sang " + "and danced " * 500, "Ana sang.")])
    assert nothing == [] and shortened
    assert "Only the first 190 pieces of the question" in caplog.text


@pytest.mark.parametrize("inputs, top_k, message", [(["Who?"], 1, "question.*context"), ([("a", "b")], 21, "1 to 20")])
def test_bad_input(squad, inputs, top_k, message):
    with pytest.raises(UserError, match=message):
        squad.predict(inputs, top_k)


@pytest.fixture(scope="module")
def batcher(cased):
    return Batcher(QA(cased, window=24, answer_pieces=8))


@pytest.fixture(scope="module")
def decode(batcher):
    """The answers when the model's log-probabilities are as given."""
    task = batcher.task
    signature = [tf.TensorSpec([None, 2]), *[tf.TensorSpec([None], tf.string)] * 2]
    graph = tf.function(lambda p, *texts: task.decode(p, task.windows(*texts), *texts), signature, autograph=False)

    def decode(example, log_probs):
        outputs = graph(np.float32(log_probs), [example.question], [example.context])
        return task.result({name: rows[0].numpy() for name, rows in outputs.items()}, *example.inputs)

    return decode


WORDS = st.sampled_from(["a ", "Okafor ", "中", "文", "é, ", "🎉 "])


@given(
    st.lists(WORDS, max_size=30),
    st.lists(WORDS, max_size=30),
    st.lists(WORDS, min_size=1, max_size=2),
    st.integers(0, 20),
)
def test_every_token_is_in_a_window_and_the_target_decodes_to_the_answer(batcher, decode, before, after, answer, asked):
    before, answer, after = "".join(before), "".join(answer), "".join(after)
    span = len(before), len(before) + len(answer.strip())
    example = Question("why " * asked, before + answer + after, (answer.strip(),), span)
    windows = batcher.windows([example])
    assert set(windows.token.numpy()) == {-1, *range(len(windows.tokens.ids.values))}
    assert max(windows.ids.row_lengths()) <= 24

    targets = batcher.task.targets([example], windows)
    assert np.all(tf.reduce_sum(windows.ids.with_values(targets), axis=1) == 1)  # one start and one end a window
    assert decode(example, -50 * (1 - targets.numpy()))[0][:3] == (answer.strip(), *span)


def test_only_short_whole_forward_spans_of_the_context_are_decoded(batcher, decode):
    example = Question("Who", "Okafor a a b c d e f g h i j", (), None)
    log_probs = np.full((18, 2), -5.0)  # [CLS] Who [SEP] Ok ##af ##or a a ... j [SEP]
    log_probs[[0, 1, 2, 4, 17]] = 0
    answers = decode(example, log_probs)
    assert len({answer.text for answer in answers}) == len(answers) == 20
    assert all(f" {answer.text} " in f" {example.context} " for answer in answers)
    log_probs[[3, 16], [0, 1]] = -1  # too far apart
    assert max(len(answer.text.split()) for answer in decode(example, log_probs)) <= 8
    assert decode(example, log_probs)[0].score == pytest.approx(np.exp(-6))


def test_the_softmax_is_over_each_windows_context_and_cls(batcher):
    examples = [Question("Who", "a b", ("b",), (2, 3)), Question("Why not", "c d e", (), None)]
    batch = batcher.pack(examples, 24)
    assert len(batch["targets"]) == 1
    total, count = batcher.task.loss(tf.zeros([1, 24, 2]), batch["targets"], batch)
    assert float(total / count) == pytest.approx((np.log(3) + np.log(4)) / 2)
    assert batch["targets"][(batch["sequence_ids"] == 2) & (batch["position_ids"] == 0)].tolist() == [[1, 1]]


def test_the_threshold_is_the_best_on_dev(cased):
    def row(margin):
        found = {"starts": np.array([0]), "ends": np.array([1]), "scores": np.array([0.5]), "count": 1}
        return found | {"no_answer_margin": np.float32(margin), "question_shortened": False}

    task, yes, no = QA(cased, 24), Question("?", "x", ("x",), (0, 1)), Question("?", "x", (), None)
    rows = task.calibrate([yes, no, yes, yes, no, no], lambda: list(map(row, [-4, -3, -2, -1, 2, 5])))
    assert [row["count"] for row in rows] == [1, 1, 1, 1, 0, 0]
    assert task.settings()["threshold"] == 0.5
    task.calibrate([yes], lambda: [row(9)])
    assert task.settings()["threshold"] is None


def test_the_threshold_is_stored_and_both_kinds_of_question_are_reported(qa_run):
    reader = tfbert.load(qa_run)
    scores = reader.evaluate(ROOT / "data/qa/dev.json")
    assert scores == json.loads((qa_run / "metrics.json").read_text())["dev"]
    assert (scores["answerable"]["questions"], scores["unanswerable"]["questions"]) == (12, 4)
    assert scores["unanswerable"]["f1"] > 0
    reader.task.threshold.assign(np.inf)
    assert reader.evaluate(ROOT / "data/qa/dev.json")["unanswerable"]["f1"] == 0


def flat(context="Ana met Bo. Bo left.", text=("Bo",), start=(12,)):
    return json.dumps({"question": "Who left?", "context": context, "answers": {"text": text, "answer_start": start}})


@pytest.fixture
def read(write):
    return lambda content: qa.read(write(content), ReadOptions())


def test_every_layout_gives_the_same_questions(read):
    qas = [
        {"question": "Who left?", "answers": [{"text": " Bo", "answer_start": 11}]},
        {"question": "Who left?", "answers": [], "is_impossible": True, "plausible_answers": [{"text": "Ana"}]},
    ]
    nested = {"version": "v2.0", "data": [{"paragraphs": [{"context": "Ana met Bo. Bo left.", "qas": qas}]}]}
    lines = [flat(), flat(text=[], start=[])]
    expected = [Question("Who left?", "Ana met Bo. Bo left.", *gold) for gold in [(("Bo",), (12, 14)), ((), None)]]
    for content in (
        json.dumps(nested),
        "\ufeff" + json.dumps(nested, indent=2),
        "\r\n\r\n".join(lines),
        f"[{','.join(lines)}]",
        "Question;Context;Answer;Answer start\nWho left?;Ana met Bo. Bo left.;Bo;12\nWho left?;Ana met Bo. Bo left.;;",
    ):
        assert read(content) == expected
    assert read(flat()) == expected[:1]


def test_a_wrong_start_moves_and_a_missing_answer_is_scored_but_not_trained_on(read, batcher, caplog):
    examples = read("\n".join([flat(start=[7]), flat(start=[11]), flat(start=[-1]), flat(text=["Cy"])]))
    assert [example.span for example in examples] == [(8, 10), (12, 14), (8, 10), None]
    assert "3 answers were not at their answer_start" in caplog.text and "1 answers are not in" in caplog.text
    assert batcher.task.vary(examples, np.random.default_rng(0)) == examples[:3]
    assert batcher.task.score(examples, [[qa.Answer("Bo", 8, 10, 1)]] * 4) == {
        "exact_match": 75,
        "f1": 75,
        "questions": 4,
    }


@pytest.mark.parametrize(
    "content, message",
    [
        ("", "holds no questions"),
        ("Ana B-PER\n", "neither SQuAD's JSON nor a table"),
        ('{"data": [{"paragraphs": [{}', "line 1 column"),
        (flat() + "\n{}\n", ':2: there must be a "question"'),
        (flat() + "\n" + flat(start=[None]), ":2: an answer needs"),
        ("question,context,answer\nWho?,Bo met Bo.,Bo", ":2: .* more than once"),
        ('{"question": "a", "context": "b"}', '"answers" must have the form'),
        ('{"data": [{"paragraphs": [{"context": "a"}]}]}', r"item 1: paragraphs\[0\].qas must be a list"),
    ],
)
def test_a_bad_file_is_explained(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_squad_2_is_split_by_article(corpora):
    data = splits.read("qa", TrainOptions(data=corpora / "qa/squad2"))
    assert len(data.train) + len(data.dev) == 6078
    assert [len({example.article for example in part}) for part in (data.train, data.dev)] == [14, 2]


SYNONYMS = {"big": ["large", "very big"], "城市": ["都市"]}


@given(
    *[st.lists(st.sampled_from(["big ", "old ", "城市", "好", ", ", "x"]), max_size=40).map("".join)] * 3, st.integers()
)
def test_an_augmented_context_holds_its_answer_at_its_offsets(before, answer, after, seed):
    span = len(before), len(before) + len(answer)
    context, start = augment.Augmenter(SYNONYMS)(before + answer + after, span, random.Random(seed))
    assert context[start : start + len(answer)] == answer


def test_the_four_edits_are_equally_likely():
    words = [f"w{i}" for i in range(40)]
    augmenter, rng = augment.Augmenter({word: ["new"] for word in words}), random.Random(0)
    edited = [augmenter(" ".join(words), None, rng)[0].split() for _ in range(800)]
    assert words not in edited
    kinds = [(len(result), result.count("new")) for result in edited]
    for kind in (40, 4), (44, 4), (40, 0), (36, 0):  # replace, insert, swap, delete
        assert kinds.count(kind) == pytest.approx(200, abs=40)


def test_augmented_examples_keep_their_answers(cased, write):
    data = splits.read(
        "qa", options := TrainOptions(data=ROOT / "data/qa", augment=True, synonyms=write("the\tthat\n"))
    )
    varied = QA.for_training(cased, 384, data, options).vary(data.train, np.random.default_rng(0))
    assert 16 < sum(new != old for new, old in zip(varied, data.train, strict=True)) < 48
    assert all(e.context[slice(*e.span)] == e.answers[0] for e in varied if e.answers)


def test_synonyms_from_a_file_and_from_wordnet(write, tmp_path):
    assert augment.read_synonyms(write("big, very large\n\n城市 都市\n")) == {
        "big": ["very large"], "very large": ["big"], "城市": ["都市"], "都市": ["城市"],
    }  # fmt: skip
    for part in "verb", "adj", "adv":
        write("  1 licence\n", f"wn/index.{part}"), write("", f"wn/data.{part}")
    write("auto n 2 1 @ 2 1 00000020 00000010\n", "wn/index.noun")
    write(
        "00000010 06 n 02 auto 0 robot 0 000 | rare\n00000020 06 n 02 motor_car(a) 0 auto 0 000 | usual\n",
        "wn/data.noun",
    )
    assert augment.read_synonyms(tmp_path / "wn") == {"auto": ["motor car"]}
