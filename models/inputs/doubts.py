"""Notices text that is probably not read as it was meant, in a stream, a file or a Python caller's table."""

import logging
import re
from collections import Counter
from collections.abc import Iterable

from driftline.models.inputs.limits import shown
from driftline.models.inputs.words import words_of

log = logging.getLogger(__name__)

_MOST_FIELDS = 1_000  # that are watched
_MOST_WARNINGS = 20
_NUMBERS_BEFORE_WARNING = 12
_TEXTS_BEFORE_WARNING = 1_000
NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")
_TIME = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[T ]\d")

QUOTED_NUMBERS, NEVER_REPEATS, WHOLE_PROSE = "quoted numbers", "never repeats", "whole prose"
_WARNINGS = {
    QUOTED_NUMBERS: "The field %a holds numbers in quotes, such as %s, so each is a category of its own. If they "
    "are amounts, give the field to --numeric. If they are codes, give it to --categorical.",
    NEVER_REPEATS: f"The field %a has hardly repeated a value in {_TEXTS_BEFORE_WARNING}, such as %s, and a "
    "category teaches only when it comes again. Give it to --exclude, or send its parts as fields. If it is the "
    "row's time, give it to --time-field, and if it is an id that does recur, to --categorical.",
    WHOLE_PROSE: "The field %a is free text, such as %s, but --categorical or --text-column keeps it whole, so it "
    "teaches nothing. Without that flag, its words are learned.",
}


class TextDoubts:
    """Looks at the first values of each field of text, and doubts it at most once."""

    def __init__(self) -> None:
        self._seen = dict[str, tuple[set[int], Counter[str]]]()  # texts' hashes, and counts by kind
        self._finished: set[str] = set()
        self._mixed, self._doubted = set[str](), 0

    def doubt(self, name: str, texts: Iterable[str | None], is_whole: bool = False) -> tuple[str, str] | None:
        """The kind of doubt, and an example. `is_whole` says that the field was declared to hold categories."""
        has_room = name in self._seen or len(self._seen) + len(self._finished) < _MOST_FIELDS
        if name in self._finished or not has_room or self._doubted >= _MOST_WARNINGS:
            return None
        distinct, counts = self._seen.setdefault(name, (set(), Counter()))
        for text in filter(None, texts):
            counts["cells"] += 1
            if hash(text) not in distinct:
                distinct.add(hash(text))
                counts[_kind(text)] += 1
                if not is_whole and counts["number"] >= max(_NUMBERS_BEFORE_WARNING, 0.8 * len(distinct)):
                    return self._finish(name, (QUOTED_NUMBERS, text))
            if counts["cells"] == _TEXTS_BEFORE_WARNING:
                if is_whole:
                    is_lost = counts["prose"] > 0.9 * counts["cells"]
                else:  # prose that never repeats is still learned by its words
                    is_unique = len(distinct) == counts["cells"] > 2 * counts["prose"]
                    is_lost = is_unique or 2 * counts["time"] > counts["cells"]
                kind = WHOLE_PROSE if is_whole else NEVER_REPEATS
                return self._finish(name, (kind, text) if is_lost else None)
        return None

    def _finish(self, name: str, doubt: tuple[str, str] | None) -> tuple[str, str] | None:
        del self._seen[name]
        self._finished.add(name)
        self._doubted += doubt is not None
        return doubt

    def warn_of_mixed(self, name: str, example: str) -> None:
        if name not in self._mixed and len(self._mixed) < _MOST_WARNINGS:
            self._mixed.add(name)
            log.warning(
                "The field %a holds both numbers and text, such as %s, which is read as a category. If all are "
                "amounts, give the field to --numeric. If they are codes, give it to --categorical.",
                *(name, shown(example)),
            )

    def warn(self, name: str, texts: Iterable[str | None], is_whole: bool) -> None:
        if doubt := self.doubt(name, texts, is_whole):
            log.warning(_WARNINGS[doubt[0]], name, shown(doubt[1]))


def _kind(text: str) -> str:
    """JSON in a string is not prose."""
    if NUMBER.fullmatch(text := text[:100]):
        return "number"
    if _TIME.match(text):
        return "time"
    words = [word for word in words_of(text) if not word.isdecimal()]
    return "prose" if len(words) > 1 and not text.startswith("{") else "other"
