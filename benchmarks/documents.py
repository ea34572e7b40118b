"""Entity F1 on a CoNLL file: sentence by sentence, and with each whole document given to `predict` as one string.

python benchmarks/documents.py --model=runs/ner-conll2003 --data=conll2003/test.txt
"""

from itertools import groupby
from pathlib import Path

from absl import app, flags

import tfbert
from tfbert.config import ReadOptions
from tfbert.corpora import ner, spans

MODEL = flags.DEFINE_string("model", None, "A model name or a folder.", required=True)
DATA = flags.DEFINE_string("data", None, "A CoNLL file with -DOCSTART- lines.", required=True)


def main(_: list[str]) -> None:
    sentences = ner.read(Path(DATA.value), ReadOptions())
    documents = [spans.join(list(group)) for _, group in groupby(sentences, lambda sentence: sentence.document)]
    tagger = tfbert.load(MODEL.value)
    for name, examples in ("sentences", sentences), ("documents", documents):
        print(f"{len(examples):,} {name}: F1 {tagger.score(examples)['f1']:.2f}")


if __name__ == "__main__":
    app.run(main)
