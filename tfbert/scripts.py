"""Facts about writing systems, shared by the file readers and the tokeniser."""

import re

# The blocks that BERT counts as Chinese characters, each of which is a word of its own.
IDEOGRAPHS = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)
# Other scripts in which a name can end with no space after it: Thai and Lao, Myanmar, Khmer, kana, Hangul.
UNSPACED = ((0x0E00, 0x0EFF), (0x1000, 0x109F), (0x1780, 0x17FF), (0x3040, 0x30FF), (0xAC00, 0xD7AF))

IDEOGRAPH = re.compile("[" + "".join(f"{chr(first)}-{chr(last)}" for first, last in IDEOGRAPHS) + "]")
KANA = re.compile("[\u3040-\u30ff]")
