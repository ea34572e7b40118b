"""Train a named-entity tagger. The same as `tfbert train ner`."""

import sys

from tfbert.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", "ner", *sys.argv[1:]]))
