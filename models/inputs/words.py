"""The members of a value: the words of a text, or the items of a list of text.

Models store the hashes of these, so a change to the rules makes them relearn the words that it touches.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

MAX_MEMBERS = 256  # of one field
_MAX_CHARACTERS = 8_192  # of a text that are read
_HAN = "\u3005\u3400-\u9fff\U00020000-\U000323af"
# With Thai, Lao, Burmese, Khmer and kana, which have no spaces, and Korean, which has none before an ending.
_UNSPACED = f"{_HAN}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc-\u30ff\uac00-\ud7a3"
_EMOJI = "\u2600-\u27bf\U0001f300-\U0001faff"
# Ids, addresses and names such as blue-collar have none of these, and stay whole.
_SEPARATOR = re.compile(rf"[\s,;|\u060c\u0f0b\u1361\u3001\uff0c\uff1b{_UNSPACED}{_EMOJI}]")
_ASCII_SEPARATORS = _SEPARATOR.findall(bytes(range(128)).decode())
_ASCII_WORD = re.compile(r"\w+", re.ASCII)
_HAN_CHARACTER = re.compile(f"[{_HAN}]")


def words_of(text: str) -> list[str]:
    """The first different words, in lower case. None for one word, or for numbers alone, as in a date."""
    if not _SEPARATOR.search(text, 0, _MAX_CHARACTERS):
        return []
    text = text[:_MAX_CHARACTERS]
    words = _ASCII_WORD.findall(text.lower()) if text.isascii() else _in_any_script(text)
    if len(words) < 2 or all(map(str.isdecimal, words)):
        return []
    return list(dict.fromkeys(words))[:MAX_MEMBERS]


def words_of_each(texts: Sequence[str]) -> list[list[str]]:
    """An empty list if a quick look shows that none has words, as in most columns of categories."""
    joined = "".join(texts)
    may_have = not joined.isascii() or any(separator in joined for separator in _ASCII_SEPARATORS)
    return list(map(words_of, texts)) if may_have else []


def items_of(texts: Sequence[str | None]) -> Sequence[str | None]:
    """The first items, without the nulls at the end, which a table of lists cannot tell from no item."""
    count = min(len(texts), MAX_MEMBERS)
    while count and texts[count - 1] is None:
        count -= 1
    return texts[:count]


def _in_any_script(text: str) -> list[str]:
    """Where no spaces show the words, each pair of neighbouring characters is one, and so is a Chinese character."""
    words = []
    for run, word in _word_pattern().findall(unicodedata.normalize("NFKC", text).casefold()):
        if len(run) < 3:
            words.append(run or word)
        else:
            words += [run[at : at + 2] for at in range(len(run) - 1)] + _HAN_CHARACTER.findall(run)
    return words


@cache
def _word_pattern() -> re.Pattern[str]:
    r"""`\w` lacks the combining marks, with which Indic scripts write their vowels. An emoji is a word."""
    marks = "".join(mark for mark in map(chr, range(0x300, 0xFE00)) if unicodedata.category(mark)[0] == "M")
    return re.compile(rf"([{_UNSPACED}]+)|((?:[^\W{_UNSPACED}]|[{marks}])+|[{_EMOJI}])")
