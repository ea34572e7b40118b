"""Train a question-answering model. The same as `tfbert train qa`."""

import sys

from tfbert.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", "qa", *sys.argv[1:]]))
