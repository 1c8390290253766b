"""Notices text that is probably not read as it was meant, in a stream, a file or a Python caller's table."""

import logging
import re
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

QUOTED_NUMBERS, NEVER_REPEATS = "quoted numbers", "never repeats"


class TextDoubts:
    """Looks at the first values of each field of text, and doubts it at most once."""

    def __init__(self) -> None:
        self._seen = dict[str, tuple[set[int], list[int]]]()  # texts' hashes; counts of cells and numbers
        self._finished: set[str] = set()
        self._mixed, self._doubted = set[str](), 0

    def doubt(self, name: str, texts: Iterable[str | None]) -> tuple[str, str] | None:
        """QUOTED_NUMBERS or NEVER_REPEATS, and an example."""
        has_room = name in self._seen or len(self._seen) + len(self._finished) < _MOST_FIELDS
        if name in self._finished or not has_room or self._doubted >= _MOST_WARNINGS:
            return None
        distinct, counts = self._seen.setdefault(name, (set(), [0, 0]))
        for text in filter(None, texts):
            counts[0] += 1
            is_new = hash(text) not in distinct
            distinct.add(hash(text))
            if is_new and NUMBER.fullmatch(text[:100]):
                counts[1] += 1
                if counts[1] >= max(_NUMBERS_BEFORE_WARNING, 0.8 * len(distinct)):
                    return self._finish(name, (QUOTED_NUMBERS, text))
            if counts[0] == _TEXTS_BEFORE_WARNING:
                is_time = 2 * len(distinct) > counts[0] and _TIME.match(text)
                # Prose that never repeats is still learned by its words. JSON in a string is not prose.
                is_prose = sum(map(str.isalpha, words_of(text))) > 1 and not text.startswith("{")
                is_lost = is_time or (len(distinct) == counts[0] and not is_prose)
                return self._finish(name, (NEVER_REPEATS, text) if is_lost else None)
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

    def warn(self, name: str, texts: Iterable[str | None]) -> None:
        match self.doubt(name, texts):
            case (kind, example) if kind == QUOTED_NUMBERS:
                log.warning(
                    "The field %a holds numbers in quotes, such as %s, so each is a category of its own. If they "
                    "are amounts, give the field to --numeric. If they are codes, give it to --categorical.",
                    *(name, shown(example)),
                )
            case (_, example):
                log.warning(
                    "The field %a has hardly repeated a value in %d, such as %s, and a category teaches only when "
                    "it comes again. Give it to --exclude, or send its parts as fields. If it is the row's time, "
                    "give it to --time-field, and if it is an id that does recur, to --categorical.",
                    *(name, _TEXTS_BEFORE_WARNING, shown(example)),
                )
