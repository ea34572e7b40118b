"""Vectors for texts or for their pieces, from the encoder alone."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfbert.config import POOLINGS, BertConfig, check_choice
from tfbert.display import Drawing
from tfbert.errors import UserError, log
from tfbert.tasks.base import Row, Rows, Task
from tfbert.text import ops
from tfbert.text.tokenizer import Tokenizer, Tokens
from tfbert.text.windows import Windows, split


class TokenVector(NamedTuple):
    text: str
    start: int
    end: int
    embedding: np.ndarray


class Embedder(Task):
    name = "embedding"
    input_names = ("text",)
    default_window = 512

    def __init__(
        self,
        tokenizer: Tokenizer,
        window: int,
        config: BertConfig,
        pooling: str = "mean",
        layers: Sequence[int] = (-1,),
        normalize: bool = False,
        shorten: bool = False,
    ) -> None:
        """`shorten` reads only the first window, as sentence-transformers does."""
        super().__init__(tokenizer, (), window)
        check_choice("pooling", pooling, POOLINGS)
        if not layers or not all(-config.n_layers - 1 <= layer <= config.n_layers for layer in layers):
            raise UserError(f"--layers go from 0, the embeddings, to {config.n_layers}, which is also -1.")
        self.pooling, self.layers, self.normalize, self.shorten = pooling, tuple(layers), normalize, shorten
        self.output_size = config.d_model * len(layers)
        self._warned = False

    @classmethod
    def for_model(cls, tokenizer: Tokenizer, window: int, config: BertConfig, settings: dict[str, Any]) -> Self:
        chosen = {key: settings[key] for key in ("pooling", "layers", "normalize", "shorten") if key in settings}
        return cls(tokenizer, window, config, **chosen)

    def settings(self) -> dict[str, Any]:
        chosen = {"pooling": self.pooling, "layers": self.layers, "normalize": self.normalize, "shorten": self.shorten}
        return super().settings() | chosen

    def windows(self, *inputs: tf.Tensor) -> Windows:
        (texts,) = inputs
        tokens = whole = self.tokenizer.tokenize(tf.strings.strip(texts) if self.shorten else texts)
        if self.shorten:
            tokens = Tokens(*(column[:, : self.window - 2] for column in whole))
        windows = split(self.tokenizer, tokens, self.window, self.window // 4 if self.pooling == "tokens" else 0)
        return windows._replace(shortened=whole.ids.row_lengths() > tokens.ids.row_lengths())

    def outputs(self, model: Any, rows: Rows) -> tf.Tensor:
        return model(**rows, states_of=self.layers)

    def decode(self, outputs: tf.Tensor, windows: Windows, *inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        tokens = windows.tokens
        if self.pooling == "tokens":
            vectors = tf.gather(outputs, windows.best_position)
            columns = {"embeddings": vectors, "starts": tokens.starts.values, "ends": tokens.ends.values}
            return ops.dense_rows(columns, ops.row_ids(tokens.ids), tokens.ids.nrows())

        positions = windows.ids.row_starts()  # of each [CLS]
        if self.pooling != "cls":  # each token once, and the special tokens too, as in sentence-transformers
            positions = tf.sort(tf.concat([windows.best_position, tf.where(windows.token < 0)[:, 0]], 0))
        pool = tf.math.segment_max if self.pooling == "max" else tf.math.segment_mean
        text = tf.gather(windows.text, tf.gather(ops.row_ids(windows.ids), positions))
        vectors = pool(tf.gather(outputs, positions), text)
        vectors = tf.math.l2_normalize(vectors, 1) if self.normalize else vectors
        return {"embedding": vectors, "shortened": windows.shortened}

    def result(self, row: Row, *inputs: str) -> np.ndarray | list[TokenVector]:
        if self.pooling == "tokens":
            places = zip(*(row[name][: row["count"]].tolist() for name in ("starts", "ends")), strict=True)
            vectors = row["embeddings"][: row["count"]].copy()  # or it would keep the padded batch alive
            return [TokenVector(inputs[0][a:b], a, b, vector) for (a, b), vector in zip(places, vectors, strict=True)]
        if row["shortened"] and not self._warned:
            self._warned = True
            log.warning(
                f"This checkpoint's own setting reads only the first {self.window} pieces of a text, such as "
                f"{inputs[0][:40]!r}... --pooling={self.pooling} reads them whole."
            )
        return row["embedding"]

    def to_json(self, result: Any) -> dict[str, Any]:
        if self.pooling == "tokens":
            return {"tokens": [token._asdict() | {"embedding": _rounded(token.embedding)} for token in result]}
        return {"embedding": _rounded(result)}

    def draw(self, result: Any, *inputs: str) -> Drawing:
        count = f"{len(result)} vectors" if self.pooling == "tokens" else "a vector"
        return Drawing(inputs[0], caption=f"{count} of {self.output_size} numbers")


def _rounded(vector: np.ndarray) -> list[float]:
    return vector.astype(float).round(7).tolist()
