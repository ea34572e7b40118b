"""Text with its labels, for a terminal or a page. Whatever a user's text holds, it stays text."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CONTEXT_CHARS = 200
N_COLOURS = 6
_SEEN: dict[str, int] = {}


class Drawing(NamedTuple):
    text: str
    spans: Sequence[tuple[int, int, str]] = ()  # start, end and label, in order and apart
    caption: str = ""

    def parts(self) -> Iterator[tuple[str, str | None]]:
        """The text in stretches, each with its label or None."""
        at = 0
        for start, end, label in self.spans:
            yield from [(self.text[at:start], None), (self.text[max(at, start) : end], label)]
            at = end
        yield self.text[at:], None

    def short_parts(self) -> list[tuple[str, str | None]]:
        """The same, with long stretches between the spans shortened."""
        return [
            (f"{text[:_CONTEXT_CHARS]} … {text[-_CONTEXT_CHARS:]}" if len(text) > 3 * _CONTEXT_CHARS else text, label)
            for text, label in self.parts()
        ]


def harmless(text: str) -> str:
    """With control characters spelled out as JSON does, so that they cannot steer a terminal."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def colour_of(label: str) -> int:
    """In order of first sight, so that the first six labels all differ."""
    return _SEEN.setdefault(label, len(_SEEN)) % N_COLOURS


def for_terminal(drawing: Drawing, colours: bool = False, short: bool = False) -> str:
    line = ""
    for text, label in drawing.short_parts() if short else drawing.parts():
        marked = harmless(text if label is None else f"[{text}]({label})")
        line += f"\x1b[1;{31 + colour_of(label)}m{marked}\x1b[0m" if colours and label is not None else marked
    return line + (f"  => {harmless(drawing.caption)}" if drawing.caption else "")


def render(template: str, **values: Any) -> str:
    return harmless(_templates().get_template(template).render(values))


@functools.cache
def _templates() -> Any:
    import jinja2  # only a page needs it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tfbert"), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.globals |= {"colour_of": colour_of}
    return environment
