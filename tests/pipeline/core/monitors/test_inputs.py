"""The input monitors, on a generated shop's orders."""

import numpy as np
import pytest

from driftline.models.inputs.rows import MAX_FEATURES, Rows, category_key, feature_key, names_by_key
from driftline.models.inputs.tables import rows_of
from driftline.models.storage.container import pack, unpack
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.monitors.inputs.monitor import InputMonitor

NAMES = ("amount", "items", "country", "customer", "coupon", "currency")
DAY = 86_400_000


class Orders:
    """Columns that a test can break. `coupon` is in a fifth of the rows."""

    def __init__(self, count, seed=0):
        random = np.random.default_rng(seed)
        self.keys = np.tile(np.array([feature_key(name) for name in NAMES], np.uint64), (count, 1))
        self.values = np.ones((count, len(NAMES)))
        self.set("amount", slice(None), random.lognormal(3, 1.5, count).round(2))
        self.set("items", slice(None), random.poisson(1, count))
        self.set("coupon", slice(None), np.where(random.random(count) < 0.2, random.random(count), np.nan))
        self.set_text("country", slice(None), random.zipf(2, count) % 30)
        self.set_text("customer", slice(None), random.integers(3_000, size=count))
        self.set_text("currency", slice(None), np.zeros(count))

    def __getitem__(self, name):
        return self.values[:, NAMES.index(name)]

    def set(self, name, span, values):
        self[name][span] = values

    def set_text(self, name, span, codes, prefix=""):
        distinct, inverse = np.unique(codes, return_inverse=True)
        keys = np.array([category_key(name, f"{prefix}{code}") for code in distinct], np.uint64)
        self.keys[span, NAMES.index(name)], self[name][span] = keys[inverse], 1

    def recode(self, name, span):
        self.set_text(name, span, self.keys[span, NAMES.index(name)], prefix="other")

    def rows(self):
        starts = np.arange(len(self.keys) + 1) * len(NAMES)
        return Rows(starts, self.keys.ravel(), self.values.ravel(), names_by_key(NAMES))


def events_of(rows, monitor=None, milliseconds_apart=1):
    return (monitor or InputMonitor()).observe(rows, np.arange(len(rows)) * milliseconds_apart).events


def changes(events):
    return [(event.feature, event.change) for event in events]


FAULTS = {
    "times 100": ("amount", "scale", lambda o, span: o.set("amount", span, o["amount"][span] * 100)),
    "times 10": ("amount", "scale", lambda o, span: o.set("amount", span, o["amount"][span] * 10)),
    "over 1,000": ("items", "scale", lambda o, span: o.set("items", span, o["items"][span] / 1000)),
    "in quotes": ("amount", "type", lambda o, span: o.set_text("amount", span, o["amount"][span])),
    "null": ("amount", "missing", lambda o, span: o.set("amount", span, np.nan)),
    "half null": ("items", "missing", lambda o, span: o["items"][span][::2].fill(np.nan)),
    "sparse and null": ("coupon", "missing", lambda o, span: o.set("coupon", span, np.nan)),
    "stuck at 0": ("amount", "stuck", lambda o, span: o.set("amount", span, 0)),
    "stuck at a sentinel": ("amount", "stuck", lambda o, span: o.set("amount", span, -99_999)),
    "stuck text": ("customer", "stuck", lambda o, span: o.set_text("customer", span, [7])),
    "recoded": ("country", "unseen", lambda o, span: o.recode("country", span)),
    "recoded ids": ("customer", "unseen", lambda o, span: o.recode("customer", span)),
    "recoded constant": ("currency", "unseen", lambda o, span: o.recode("currency", span)),
}


@pytest.mark.parametrize("start", [8_000, 8_060, 8_130, 8_240])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_gives_one_event_when_it_starts_and_one_when_it_ends_each_time(fault, start):
    name, change, damage = FAULTS[fault]
    orders = Orders(20_000)
    for first in (start, start + 6_000):
        damage(orders, slice(first, first + 3_000))
    events = events_of(orders.rows())
    assert changes(events) == [(name, change), (name, "recovered")] * 2
    for event, cause in zip(events, range(start, start + 12_000, 3_000), strict=True):
        assert cause < event.row < cause + 1_000


def missing_amounts(orders, span):
    checked = InputMonitor().observe(orders.rows(), np.arange(len(orders.keys))).rows
    values = checked.values.reshape(orders.values.shape)
    assert np.array_equal(values[:, 1:], orders.values[:, 1:], equal_nan=True), "the other features are kept"
    return np.isnan(values[span, 0])


@pytest.mark.parametrize("fault", ["times 100", "in quotes", "stuck at 0", "stuck at a sentinel"])
def test_the_values_of_a_fault_are_taken_as_missing(fault):
    orders = Orders(10_000)
    FAULTS[fault][2](orders, slice(6_000, None))
    assert missing_amounts(orders, slice(7_000, None)).mean() > 0.98


def test_a_burst_of_tiny_amounts_leaves_the_large_ones_among_them():
    orders, burst = Orders(10_000), slice(7_000, None)
    orders["amount"][6_000:][np.arange(4_000) % 5 > 0] = 0.5
    is_missing, amounts = missing_amounts(orders, burst), orders["amount"][burst]
    assert is_missing[amounts == 0.5].all() and not is_missing[amounts > 10].any()


def test_a_value_that_is_no_longer_stuck_is_used_before_the_finding_closes():
    orders = Orders(9_500)
    orders["amount"][6_000:9_000] = 7.777
    assert missing_amounts(orders, slice(8_500, None)).tolist() == [True] * 500 + [False] * 500


def test_a_million_steady_rows_give_no_event_and_no_shift():
    monitor = InputMonitor()
    assert events_of(Orders(1_000_000).rows(), monitor) == []
    assert max(monitor.shifts().values()) < 0.03


def test_a_trend_is_a_shift_and_no_event():
    orders, monitor = Orders(60_000), InputMonitor()
    orders["amount"][40_000:] *= np.linspace(1, 4, 20_000)
    orders.set_text("country", slice(40_000, None, 2), [3])
    assert events_of(orders.rows(), monitor) == []
    shifts = monitor.shifts()
    assert min(shifts.pop("amount"), shifts.pop("country")) > 0.15 > 0.03 > max(shifts.values())


def test_a_date_among_the_features_is_not_reported_every_day():
    orders = Orders(60_000)
    orders.set_text("country", slice(None), np.arange(60_000) // 3_000)
    assert events_of(orders.rows()) == []


def test_a_fault_that_changes_kind_is_reported_again_with_what_was_seen():
    orders, monitor = Orders(12_000), InputMonitor()
    orders["amount"][6_000:9_000] *= 100
    orders["amount"][9_000:] = np.nan
    assert changes(events_of(orders.rows(), monitor)) == [("amount", "scale"), ("amount", "missing")]
    assert [str(finding) for finding in monitor.open_findings()] == [
        "The input 'amount' has gone missing. Rows that have it: 0% now, and usually 100%."
    ]


@pytest.mark.parametrize(("apart", "expected"), [(1, ["scale"]), (DAY // 10_000, ["scale", "recovered"])])
def test_a_change_becomes_the_new_normal_only_after_many_rows_and_a_week(apart, expected):
    orders = Orders(130_000)
    orders["amount"][10_000:] *= 100
    events = events_of(orders.rows(), milliseconds_apart=apart)
    assert [event.change for event in events] == expected
    assert all("new normal" in event.detail and event.row > 110_000 for event in events[1:])


def test_rows_with_no_usable_feature_are_counted():
    monitor = InputMonitor()
    events_of(rows_of([{}, {"a": None}, {"a": np.inf}, {"a": 0}, {"b": "x"}]), monitor)
    assert monitor.empty_rows == 3


@pytest.mark.parametrize("new_names", [3, 1_200])
def test_ever_new_names_take_bounded_room_and_crowd_out_nothing(new_names):
    random, monitor, sizes, events = np.random.default_rng(0), InputMonitor(), [], []
    for part in range(16):
        keys = random.integers(2**63, size=(500, 1 + new_names), dtype=np.uint64)
        keys[:, 1::2] &= np.uint64(2**63 - 2**24)  # numbers; the rest are text
        keys[:, 0], values = feature_key("late"), random.random(keys.shape) * (100 if part > 13 else 1)
        values[:, 0] *= 1 if part > 1 else np.nan
        rows = Rows(np.arange(501) * keys.shape[1], keys.ravel(), values.ravel(), names_by_key(["late"]))
        events += events_of(rows, monitor)
        sizes.append(len(pack(monitor.state())))
    assert changes(events) == [("late", "scale")]
    assert len(monitor.names) <= min(MAX_FEATURES, 25 * new_names)
    assert max(sizes) < 5 << 20


def test_batches_and_restarts_change_nothing():
    orders = Orders(14_000)
    for fault, start in (("times 100", 5_100), ("recoded", 6_000), ("sparse and null", 12_000)):
        FAULTS[fault][2](orders, slice(start, start + 3_000))
    rows, times = orders.rows(), np.arange(14_000)
    whole = InputMonitor()
    checked = whole.observe(rows, times)
    expected = [(event.row, event.feature, event.detail) for event in checked.events]

    monitor, found = InputMonitor(), []
    cuts = [0, 1, 250, 251, *np.random.default_rng(0).integers(252, 14_000, 60).tolist(), 14_000]
    for start, end in zip(sorted(cuts), sorted(cuts)[1:], strict=False):
        usable, events = monitor.observe(rows[start:end], times[start:end])
        assert np.array_equal(usable.values, checked.rows[start:end].values, equal_nan=True)
        found += [(start + event.row, event.feature, event.detail) for event in events]
        monitor = InputMonitor.from_state(Stored(unpack(pack(monitor.state()))))
    assert len(expected) == 5
    assert found == expected
    assert monitor.open_findings() == whole.open_findings()
    assert pack(monitor.state()) == pack(whole.state())


def test_a_value_that_returns_every_week_is_new_only_once():
    days = np.arange(28 * 900) // 900 % 7
    events = events_of(rows_of({"weekday": f"day{day}"} for day in days))
    assert [event for event in events if event.row > 8 * 900] == []


def test_text_and_a_set_are_each_one_feature():
    def record(row):
        tags = ["all", *(f"tag{tag}" for tag in random.integers(30, size=3))]
        tags = ["all", "tag1"] if 9_000 <= row < 11_000 else tags
        return {"tags": tags, "note": None if row >= 13_000 else f"word{row % 50} and word{row % 7}"}

    random, monitor = np.random.default_rng(0), InputMonitor()
    events = events_of(rows_of(map(record, range(15_000))), monitor)
    assert changes(events) == [("tags", "stuck"), ("tags", "recovered"), ("note", "missing")]
    assert sorted(monitor.names) == ["note", "tags"]
