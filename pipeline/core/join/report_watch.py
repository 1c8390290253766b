"""Compares the reports that come with those that the delays predict, and notices a silence or a flood.

Both tests are cumulative sums. Reports that come in a daily file are silent all day and then many at once. That
holds the default labels back like any silence, but opens no finding.
"""

from dataclasses import asdict, dataclass, field, fields
from typing import NamedTuple, Self

from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.join.stream_time import MAX_STREAM_TIME, MIN_STREAM_TIME, RECENT_TIMES

SILENCE, FLOOD, RECOVERED = "label_silence", "label_flood", "recovered"

_FEW, _MANY = 0.2, 3.0  # times the reports expected
_SHORTFALL_LIMIT, _EXCESS_LIMIT = 2.0, 200.0  # reports
_LEAST_MISSING = 30  # for a finding
# In windows:
_SHORTEST_FINDING = 1 / 24
_LONGEST_SINGLE_GAP = 1 / 8
_LASTING_SILENCE = 1 / 2
_LASTING_FLOOD = 2.0  # an attack may go on for a window, and its reports for another
_BASELINE_DOUBLING, _RECENT_HALF_LIFE = 2.0, 1 / 32


class LabelEvent(NamedTuple):
    change: str
    time: int
    detail: str


@dataclass
class Spell:
    """A stretch of stream time in which too few reports came, or too many."""

    since: int = MIN_STREAM_TIME
    evidence: float = 0.0
    reports: float = 0.0
    expected: float = 0.0
    is_found: bool = False  # whether its finding is open

    def add(self, evidence: float, reports: float, expected: float) -> None:
        self.evidence = max(self.evidence + evidence, 0.0)
        self.reports, self.expected = self.reports + reports, self.expected + expected

    @property
    def detail(self) -> str:
        return f"{self.reports:,.0f} labels have come where their usual delays predict {self.expected:,.0f}."

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        numbers = (stored[name].number(0) for name in ("evidence", "reports", "expected"))
        evidence, reports, expected = numbers
        since = stored["since"].integer(MIN_STREAM_TIME, MAX_STREAM_TIME)
        return cls(since, evidence, reports, expected, stored["is_found"].flag())


@dataclass
class Decline:
    """Tells the end of an attack's reports from an outage, although the estimate expects too many in both.

    An attack's reports dwindle, and only as far as the rate from before it. An outage is abrupt, or goes further.
    """

    baseline: float = 1.0  # a rate that falls with the estimate, but rises slowly
    reports: float = 0.0  # recent ones, like those expected
    expected: float = 0.0

    def add(self, reports: float, expected: float, windows: float) -> None:
        kept = 0.5 ** (windows / _RECENT_HALF_LIFE)
        self.reports, self.expected = kept * self.reports + reports, kept * self.expected + expected

    def follow(self, rate: float, windows: float) -> float:
        """Takes the present estimate, and gives the share of the expected reports that is usual by now."""
        self.baseline = min(rate, self.baseline * 2 ** min(windows / _BASELINE_DOUBLING, 1))
        return min(max(self.baseline / rate, (self.reports + 1) / (self.expected + 1)), 1.0)

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        return cls(*(stored[one.name].number(0) for one in fields(cls)))


class Counts(NamedTuple):
    reports: float
    at_known_ages: float  # of those. A rate that was only extrapolated is no ground for a finding.
    expected: float  # at those ages
    rows: int
    rate: float  # the estimated share of all rows that are reported


class Verdict(NamedTuple):
    events: list[LabelEvent]
    # After a silence or a flood that has lasted: the factor by which the normal rate of reports changes.
    new_level: float | None


@dataclass
class ReportWatch:
    silence: Spell
    flood: Spell
    is_silent: bool = False
    usual_gap: float = 0.0  # the longest recent silence, in windows
    overdue: float = 0.0  # the reports that were lately missing, and are no flood when they come
    silent_rows: int = 0
    last_gap: float = 0.0  # the latest that was too long to be taken as usual at once
    decline: Decline = field(default_factory=Decline)

    @classmethod
    def new(cls) -> Self:
        return cls(Spell(), Spell())

    def judge(self, counts: Counts, before: int, now: int, window: int) -> Verdict:
        """Take the reports from the stream time `before` until `now`."""
        reports, at_known_ages, expected, rows, rate = counts
        windows = max(now - before, 0) / window
        if not self.is_silent:
            self.usual_gap, self.last_gap = self.usual_gap * 0.5**windows, self.last_gap * 0.5**windows
        self.overdue *= 0.5 ** (4 * windows)
        events, level = list[LabelEvent](), None
        for spell in (self.silence, self.flood):
            if spell.evidence == 0 and not spell.is_found:
                spell.since, spell.reports, spell.expected = before, 0.0, 0.0

        silence, lasted = self.silence, (now - self.silence.since) / window
        few = _FEW * self.decline.follow(rate, windows)
        silence.add(few * expected - reports, reports, expected)
        silence.evidence = min(silence.evidence, 2 * _SHORTFALL_LIMIT + few * silence.expected / 4)
        if silence.is_found and lasted > _LASTING_SILENCE and silence.reports >= 10 and silence.evidence > 0:
            level, silence.evidence = silence.reports / silence.expected, 0.0
        if silence.evidence == 0:
            self.decline.add(silence.reports, silence.expected, max(lasted, 0))
        if self.is_silent and silence.evidence == 0:
            # One outage must not hide the next, so a long gap is usual only once it has been repeated.
            self.usual_gap = max(self.usual_gap, min(lasted, max(_LONGEST_SINGLE_GAP, self.last_gap)))
            self.last_gap = lasted if lasted > _LONGEST_SINGLE_GAP else self.last_gap
        self.is_silent = silence.evidence > (0 if self.is_silent else _SHORTFALL_LIMIT)
        if self.is_silent:
            self.overdue = max(self.overdue, 2 * silence.expected)
        is_long = silence.is_found or lasted > max(_SHORTEST_FINDING, 1.5 * self.usual_gap)
        # Wrong times can make stream time leap, which looks like a silence until further rows have come.
        self.silent_rows = self.silent_rows + rows if silence.evidence else 0
        is_sure = silence.expected >= _LEAST_MISSING and self.silent_rows >= 2 * RECENT_TIMES
        events += _changes(silence, SILENCE, self.is_silent and is_long and is_sure, now, level)

        flood, lasted = self.flood, (now - self.flood.since) / window
        excess = at_known_ages - _MANY * expected
        late = min(max(excess, 0.0), self.overdue)
        self.overdue -= late
        flood.evidence *= 0.5 ** (2 * windows / _SHORTEST_FINDING)
        flood.add(excess - late, at_known_ages, expected)
        flood.evidence = min(flood.evidence, 2 * _EXCESS_LIMIT)
        if flood.is_found and lasted > _LASTING_FLOOD and flood.evidence > 0:
            level, flood.evidence = flood.reports / max(flood.expected, 1.0), 0.0
        stays = flood.is_found and (flood.evidence > 0 or lasted < _SHORTEST_FINDING)
        events += _changes(flood, FLOOD, stays or flood.evidence > _EXCESS_LIMIT, now, level)
        return Verdict(events, level)

    def findings(self) -> list[LabelEvent]:
        spells = (SILENCE, self.silence), (FLOOD, self.flood)
        return [LabelEvent(kind, one.since, _describe(kind, one)) for kind, one in spells if one.is_found]

    def state(self) -> Tree:
        return asdict(self)

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        silence, flood = (Spell.from_state(stored[one.name]) for one in fields(cls)[:2])
        return cls(
            silence,
            flood,
            stored["is_silent"].flag(),
            stored["usual_gap"].number(0),
            stored["overdue"].number(0),
            stored["silent_rows"].integer(),
            stored["last_gap"].number(0),
            Decline.from_state(stored["decline"]),
        )


def _changes(spell: Spell, kind: str, is_found: bool, now: int, level: float | None) -> list[LabelEvent]:
    if is_found == spell.is_found:
        return []
    spell.is_found = is_found
    if is_found:
        return [LabelEvent(kind, now, _describe(kind, spell))]
    ending = "is over" if level is None else "has lasted, and is taken as the new normal"
    return [LabelEvent(RECOVERED, now, f"The finding '{kind}' {ending}.")]


def _describe(kind: str, spell: Spell) -> str:
    if kind == SILENCE:
        return f"Only {spell.detail} No row is learned as the default, and no window ends, until they resume."
    return f"{spell.detail} If they are false, `driftline model rewind` takes them back."
