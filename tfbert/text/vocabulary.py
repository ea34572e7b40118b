"""The two ways to cut a word into pieces: a checkpoint's WordPiece, and a SentencePiece trained on the user's text."""

import io
from collections import Counter
from pathlib import Path
from typing import Self

import sentencepiece
import tensorflow_text

from tfbert import folders
from tfbert.errors import UserError

MAX_WORD_CHARS = 100  # as in BERT, a longer word is one [UNK]
PAD, UNK, CLS, SEP, MASK = "[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"


class WordPiece:
    """Longest match first, from the start of the word."""

    def __init__(self, pieces: list[str]) -> None:
        self.pieces = pieces
        # The op refuses an empty or repeated piece. As in transformers the last copy counts; no word holds a space.
        ids = {piece: i for i, piece in enumerate(pieces)}
        distinct = [piece if piece and ids[piece] == i else f"unused {i}" for i, piece in enumerate(pieces)]
        self.op = tensorflow_text.FastWordpieceTokenizer(
            distinct, max_bytes_per_word=4 * MAX_WORD_CHARS, unknown_token=UNK, no_pretokenization=True
        )

    def save(self, folder: Path) -> None:
        (folder / folders.WORDPIECE).write_bytes("".join(f"{piece}\n" for piece in self.pieces).encode())


class SentencePiece:
    """Byte-pair merges, learned within words."""

    def __init__(self, model: bytes) -> None:
        self._model = model
        processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.pieces = [processor.id_to_piece(i) for i in range(processor.vocab_size())]
        self.op = tensorflow_text.SentencepieceTokenizer(model)

    @classmethod
    def train(cls, words: Counter[str], max_merges: int = 8000) -> Self:
        words = Counter({word: count for word, count in words.items() if len(word) <= MAX_WORD_CHARS})
        if not words:
            raise UserError("The training texts hold no words to build a vocabulary from.")
        # A piece that training hardly ever sees keeps its random vector, so a small corpus gets few merges.
        merges = min(max_merges, sum(count >= 5 and len(word) > 1 for word, count in words.items()))
        model = io.BytesIO()
        sentencepiece.set_min_log_level(2)
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=words.elements(),
            model_writer=model,
            model_type="bpe",
            vocab_size=len(set("".join(words))) + merges + 8,
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",  # the words are normalised already, and offsets must hold
            add_dummy_prefix=False,  # so that a Chinese character is always one piece
            remove_extra_whitespaces=False,
            pad_id=0,
            unk_id=1,
            bos_id=2,
            eos_id=3,
            pad_piece=PAD,
            unk_piece=UNK,
            bos_piece=CLS,
            eos_piece=SEP,
            control_symbols=[MASK],
            num_threads=1,
        )
        return cls(model.getvalue())

    def save(self, folder: Path) -> None:
        (folder / folders.SENTENCEPIECE).write_bytes(self._model)
