import numpy as np
import pytest
import tensorflow as tf
from conftest import TINY
from hypothesis import given
from hypothesis import strategies as st

import tfbert
from tfbert.text import ops, packing, windows
from tfbert.text.tokenizer import Tokens

best_fit = tf.function(
    packing.best_fit, [tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.int32)], autograph=False
)


@pytest.fixture(scope="module")
def uncased():
    return tfbert.Tokenizer.from_pretrained(TINY)


@pytest.fixture(scope="module")
def learned():
    return tfbert.Tokenizer.train(["The lab is in Zürich, near the lake.", "他在北京大学读书。"] * 5 + ["in"] * 9)


def pieces(tokenizer, text):
    tokens = tokenizer.tokenize([text])
    return [text[start:end] for start, end in zip(tokens.starts.values, tokens.ends.values, strict=True)]


def test_a_stripped_accent_stays_with_its_letter(uncased):
    assert pieces(uncased, "Jose\u0301 met\u200b Zoe\u0308") == ["Jose\u0301", "met", "Zoe\u0308"]


def test_a_typed_special_token_is_ordinary_text(cased, learned):
    for tokenizer in cased, learned:
        assert tokenizer.sep_id not in tokenizer.tokenize(["a [SEP] b"]).ids.values


def test_a_trained_vocabulary_serves_both_languages(learned, tmp_path):
    text = "🎉 in,北京 ü"
    assert pieces(learned, text) == ["🎉", "in", ",", "北", "京", "ü"]
    assert "".join(pieces(learned, "Zürichsee")) == "Zürichsee"
    ids = learned.tokenize([text]).ids.to_list()
    assert [i == learned.unk_id for i in ids[0]] == [True] + [False] * 5
    learned.save_pretrained(tmp_path)
    assert tfbert.Tokenizer.from_pretrained(tmp_path).tokenize([text]).ids.to_list() == ids


def test_one_endless_word_among_many_needs_no_room_for_all_to_be_as_long(cased):
    ids = cased.tokenize(["ab" * 500_000 + " ." * 500_000]).ids.values
    assert (len(ids), ids[0]) == (500_001, cased.unk_id)


@given(st.lists(st.integers(0, 4), max_size=8))
def test_row_ids_and_rows_are_tensorflows(lengths):
    rows = tf.RaggedTensor.from_row_lengths(tf.range(sum(lengths)), tf.constant(lengths, tf.int64))
    np.testing.assert_array_equal(ops.row_ids(rows), rows.value_rowids(), strict=True)
    assert ops.to_rows(rows.values, ops.row_ids(rows), rows.nrows()).to_list() == rows.to_list()


def test_each_piece_of_an_unspaced_script_can_begin_an_entity(cased):
    assert cased.tokenize(["これは", "Okafor"]).begins_word.to_list() == [[True] * 3, [True, False, False]]


@given(texts=st.lists(st.text(st.characters() | st.sampled_from("ab é.\u0301中\ud800▁")), max_size=4))
def test_offsets_cover_every_letter_in_order_whatever_the_neighbours(cased, uncased, learned, texts):
    for tokenizer in cased, uncased, learned:
        together = tokenizer.tokenize(texts)
        for text, starts, ends in zip(texts, together.starts.to_list(), together.ends.to_list(), strict=True):
            assert starts == sorted(starts)
            assert all(0 <= start < end <= len(text) for start, end in zip(starts, ends, strict=True))
            covered = {i for start, end in zip(starts, ends, strict=True) for i in range(start, end)}
            assert covered >= {i for i, char in enumerate(text) if char.isalnum()}
        assert together.ids.to_list() == [tokenizer.tokenize([text]).ids.to_list()[0] for text in texts]


@given(lengths=st.lists(st.integers(0, 60), max_size=5), size=st.integers(3, 20), overlap=st.integers(0, 25))
def test_windows_lose_nothing(cased, lengths, size, overlap):
    ids = tf.RaggedTensor.from_row_lengths(tf.range(sum(lengths)) + 1000, tf.constant(lengths, tf.int64))
    cut = windows.split(cased, Tokens(*[ids] * 5), size, overlap)
    np.testing.assert_array_equal(tf.gather(cut.ids.values, cut.best_position), ids.values)
    np.testing.assert_array_equal(tf.gather(cut.token, cut.best_position), range(sum(lengths)))

    texts, positions = ids.to_list(), set(cut.best_position.numpy())
    margin = min(overlap, size - 3) // 2
    for text, start, (first, *inner, last) in zip(
        cut.text, cut.ids.row_starts().numpy(), cut.ids.to_list(), strict=True
    ):
        assert (first, last, len(inner)) == (cased.cls_id, cased.sep_id, min(lengths[text], size - 2))
        assert set(inner) <= set(texts[text])
        for i, token in enumerate(inner):
            if start + 1 + i in positions:  # it is read here, so it needs its context here
                assert i >= min(margin, token - texts[text][0])
                assert len(inner) - 1 - i >= min(margin, texts[text][-1] - token)


@given(lengths=st.lists(st.integers(0, 16), max_size=40))
def test_packing_keeps_each_sequence_whole(lengths):
    rows = best_fit(lengths, 16)
    values = tf.range(sum(lengths)) + 1
    packed = rows.pack(values).numpy()
    np.testing.assert_array_equal(rows.unpack(packed), values)
    assert np.count_nonzero(packed) == np.count_nonzero(rows.sequence_ids) == sum(lengths)
    for i, length in enumerate(lengths):
        row, column = np.nonzero(rows.sequence_ids == i + 1)
        assert len(set(row)) <= 1
        assert rows.position_ids.numpy()[row, column].tolist() == list(range(length))


def test_packing_leaves_little_padding_past_the_limit_of_open_rows():
    lengths = np.random.default_rng(0).geometric(1 / 22, 6000).clip(3, 128).astype(np.int32)
    rows = best_fit(lengths, 128)
    np.testing.assert_array_equal(rows.unpack(rows.elements), range(lengths.sum()))
    assert np.mean(rows.sequence_ids == 0) < 0.02
