"""Easy data augmentation (Wei and Zou, 2019), for the text around a span that must stay as it is."""

import os
import random
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfbert import scripts
from tfbert.corpora import files
from tfbert.errors import UserError

Synonyms = Mapping[str, Sequence[str]]
EDIT_SHARE = 0.1  # of the words
_WORDNET_FOLDERS = ("/usr/share/wordnet", "/usr/local/share/wordnet", "~/nltk_data/corpora/wordnet")
_IDEOGRAPH = scripts.IDEOGRAPH.pattern
_WORD = rf"{_IDEOGRAPH}|(?:(?!{_IDEOGRAPH})[\w\u0300-\u036f])+"


def read_synonyms(path: str | Path | None, encoding: str = "utf-8") -> Synonyms:
    """From a file with one group of synonyms a line, or from a WordNet folder, which is looked for by default."""
    usual = (Path(folder).expanduser() for folder in (os.environ.get("WNSEARCHDIR"), *_WORDNET_FOLDERS) if folder)
    source = Path(path).expanduser() if path else next((f for f in usual if (f / "index.noun").exists()), None)
    if source is None:
        raise UserError(
            "--augment needs synonyms. Install WordNet (apt install wordnet-base), or give its folder, or a file with "
            "a group of synonyms on each line, as --synonyms."
        )
    if source.is_dir():
        return _read_wordnet(source)
    synonyms: dict[str, list[str]] = {}
    for line in files.read_lines(source, encoding):
        group = [
            word.strip()
            for word in (re.split("[\t,;，、；]", line) if re.search("[\t,;，、；]", line) else line.split())
        ]
        for word in filter(None, group):
            synonyms.setdefault(word, []).extend(other for other in group if other not in ("", word))
    if not any(synonyms.values()):
        raise UserError(f"{source} holds no synonyms. Put a group on each line, such as: big, large, huge")
    return {word: others for word, others in synonyms.items() if others}


def _read_wordnet(folder: Path) -> Synonyms:
    """Only each word's commonest sense: the others are seldom synonyms in context."""
    best: dict[str, tuple[int, list[str]]] = {}
    for part in "noun", "verb", "adj", "adv":
        index, data = (
            [line.split() for line in files.read_lines(folder / f"{kind}.{part}", "latin-1") if line[:1].strip()]
            for kind in ("index", "data")
        )
        # A line of data: offset, 2 fields, the number of words in hexadecimal, then each word and 1 field.
        synsets = {f[0]: [re.sub(r"\(.*", "", word) for word in f[4 : 4 + 2 * int(f[3], 16) : 2]] for f in data}
        # A line of the index: word, 1 field, the number of senses, ..., how many were seen in use, their offsets.
        for word, _, senses, *rest in index:
            seen, first = int(rest[-int(senses) - 1]), rest[-int(senses)]
            if len(word) > 3 and seen > best.get(word, (0,))[0]:  # short words are mostly grammar: "in" is no "inch"
                best[word] = seen, [other.replace("_", " ") for other in synsets[first] if other.lower() != word]
    return {word: others for word, (_, others) in best.items() if others}


class Augmenter:
    def __init__(self, synonyms: Synonyms) -> None:
        self.synonyms = synonyms
        # Chinese has no spaces, so its words are those that the synonyms list, and else single characters.
        chinese = sorted((word for word in synonyms if scripts.IDEOGRAPH.match(word)), key=len, reverse=True)
        self._words = re.compile("(" + "|".join([*map(re.escape, chinese), _WORD]) + ")")

    def __call__(self, text: str, keep: tuple[int, int] | None, rng: random.Random) -> tuple[str, int]:
        """`text` after one of four kinds of edit, and where `keep` starts in it."""
        start, end = keep or (0, 0)
        edit = rng.choice([self._replace, self._insert, self._swap, self._delete])
        sides = []
        for side, touching in (text[:start], -2), (text[end:], 1):
            parts = self._words.split(side)  # gap, word, gap, word, ..., gap
            words = list(range(1, len(parts), 2))
            if keep and words:  # the word next to the span stays too: it may be the rest of the span's own word
                words.remove(touching % len(parts))
            count = int(EDIT_SHARE * len(words) + rng.random())
            edit(parts, rng.sample(words, len(words)), count, rng)
            sides.append("".join(parts))
        return sides[0] + text[start:end] + sides[1], len(sides[0])

    # Each edit gets the places of the words in `parts`, shuffled, and changes `count` of them.

    def _replace(self, parts: list[str], words: list[int], count: int, rng: random.Random) -> None:
        for i in [i for i in words if parts[i] in self.synonyms][:count]:
            parts[i] = rng.choice(self.synonyms[parts[i]])

    def _insert(self, parts: list[str], words: list[int], count: int, rng: random.Random) -> None:
        for word in [parts[i] for i in words if parts[i] in self.synonyms][:count]:
            new, at = rng.choice(self.synonyms[word]), rng.choice(words)
            parts[at] = new + " " * (not scripts.IDEOGRAPH.match(new)) + parts[at]

    def _swap(self, parts: list[str], words: list[int], count: int, rng: random.Random) -> None:
        for i, j in zip(words[:count], words[count:], strict=False):
            parts[i], parts[j] = parts[j], parts[i]

    def _delete(self, parts: list[str], words: list[int], count: int, rng: random.Random) -> None:
        for i in words[:count]:
            parts[i] = ""
