import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from seqeval.metrics import classification_report

from tfbert import metrics
from tfbert.corpora import spans

TAGS = st.sampled_from(["O", "O", *(f"{role}-{label}" for role in "BIES" for label in ("PER", "creative-work"))])


@settings(max_examples=200)
@given(st.lists(st.lists(st.tuples(TAGS, TAGS), min_size=1, max_size=12), min_size=1, max_size=5))
@example([[("B-PER", "O")]])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_scores_equal_seqevals(sentences):
    gold, predicted = ([[pair[side] for pair in sentence] for sentence in sentences] for side in (0, 1))
    chunked = ([spans.chunks(map(spans.parse_tag, tags)) for tags in side] for side in (gold, predicted))
    ours = metrics.entity_scores(zip(*chunked, strict=True))
    theirs = classification_report(gold, predicted, output_dict=True, zero_division=0)
    assert set(theirs) - set(ours["per_type"]) == {"micro avg", "macro avg", "weighted avg"}
    for name, scores in (ours["per_type"] | {"micro avg": ours}).items():
        expected = [100 * theirs[name][key] for key in ("precision", "recall", "f1-score")]
        assert [scores["precision"], scores["recall"], scores["f1"]] == pytest.approx(expected)
        assert scores["gold_entities"] == theirs[name]["support"]


@pytest.mark.parametrize(
    "predicted, gold, expected",
    [
        ("The U.S. Lab", ["a US lab"], (1, 1)),
        ("in 1,998", ["1998", "the year 1998"], (0, 2 / 3)),
        ("lab lab tour", ["lab tour guide"], (0, 2 / 3)),
        ("1914–18", ["191418"], (0, 0)),  # only ASCII punctuation goes
        ("theatre", ["atre"], (0, 0)),
    ],
)
def test_answer_scores_follow_squads_rules(predicted, gold, expected):
    assert metrics.answer_scores("Who?", predicted, gold) == pytest.approx(expected)


def test_no_answer_is_right_only_when_there_is_none():
    cases = [(None, []), ("x", []), (None, ["x"])]
    assert [metrics.answer_scores("Who?", *case) for case in cases] == [(1, 1), (0, 0), (0, 0)]


def test_chinese_is_scored_by_character():
    assert metrics.answer_scores("在哪里？", "北京大学", ["北京"]) == pytest.approx((0, 2 / 3))
    assert metrics.answer_scores("哪本书？", "《红楼梦》", ["红楼梦"]) == (1, 1)
