"""Finds labels that are probably one class, spelled in two ways."""

import unicodedata
from collections.abc import Iterable


def same_but_for_case(labels: Iterable[str]) -> list[tuple[str, str]]:
    """Each label that differs from an earlier one only in case or trailing punctuation, after that one."""
    first: dict[str, str] = {}
    pairs = [
        (first.setdefault(unicodedata.normalize("NFKC", label).casefold().strip(" ."), label), label)
        for label in dict.fromkeys(labels)
    ]
    return [(earlier, label) for earlier, label in pairs if earlier != label]
