"""From a labelled file to a model folder."""

from tfbert.training.run import train

__all__ = ["train"]
