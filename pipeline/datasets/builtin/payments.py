"""A seeded stream in which only one class is reported, and late. It goes on for as long as it is read."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from driftline.models.numeric.arrays import Flags, Floats
from driftline.pipeline.datasets.examples import Examples
from driftline.pipeline.datasets.schedule import START_TIME

DAY = 86_400_000  # in milliseconds
ROWS_A_DAY, DAYS = 3_000, 100
NEW_PATTERN_DAY = 60
FRAUD, WINDOW = "fraud", 30 * DAY

_CARDS, _MERCHANTS = 20_000, 1_500
_KINDS = ("grocery", "fuel", "dining", "clothes", "travel", "pharmacy", "electronics", "games", "jewellery")
_COUNTRIES = ("GB", "IE", "FR", "DE", "ES", "US", "NL", "IT")
_CHANNELS = ("chip", "contactless", "online")
_NAMES = ("card", "merchant", "kind", "country", "channel", "amount", "hour", "card_age")
_NEW_PATTERN_A_DAY = 6


def payments(seed: int) -> Iterator[Examples]:
    """Card payments, of which 1% are frauds. A fraud is reported 2 to 30 days later, and no other row ever is.

    Fraud depends on the amount, the hour, the channel, the country and the merchant. From `NEW_PATTERN_DAY` on
    there are also a few frauds a day of a kind that `is_new_pattern`, where honest payments are rare.
    """
    [random] = np.random.default_rng(seed).spawn(1)
    kinds = random.choice(len(_KINDS), _MERCHANTS, p=_falling(len(_KINDS), 1.0))
    risks, ages = random.normal(0.0, 0.7, _MERCHANTS), random.exponential(700.0, _CARDS)
    texts = (
        [f"c{n}" for n in range(_CARDS)],
        [f"m{n}" for n in range(_MERCHANTS)],
        _KINDS,
        _COUNTRIES,
        _CHANNELS,
    )
    for day in count():
        size = ROWS_A_DAY
        hour = np.sort((14.0 + 5.0 * random.normal(size=size)) % 24.0)
        card = random.integers(_CARDS, size=size)
        merchant = random.choice(_MERCHANTS, size, p=_falling(_MERCHANTS, 0.6))
        country = random.choice(len(_COUNTRIES), size, p=_falling(len(_COUNTRIES), 2.2))
        channel = random.choice(len(_CHANNELS), size, p=(0.3, 0.4, 0.3))
        amount = np.exp(random.normal(3.0 + 0.15 * kinds[merchant], 0.9))
        if day >= NEW_PATTERN_DAY:
            new = random.choice(size, random.poisson(_NEW_PATTERN_A_DAY), replace=False)
            merchant[new] = random.choice(np.flatnonzero(kinds == _KINDS.index("pharmacy")), len(new))
            channel[new], amount[new] = _CHANNELS.index("contactless"), random.uniform(220, 300, len(new))
            country[new] = _COUNTRIES.index("GB")
        else:
            new = np.zeros(0, np.int64)
        age, is_online = np.floor(ages[card]) + day, channel == _CHANNELS.index("online")
        log_odds = (
            -6.95
            + risks[merchant]
            + is_online * (1.2 + 2.8 * (country > 1) + 4.0 * (amount > 250))
            + 2.5 * (hour < 5) * (1.0 + is_online * (amount < 8))
            + 1.5 * (age < 120)
        )
        is_fraud = random.logistic(size=size) < log_odds
        is_fraud[new] = True
        columns = card, merchant, kinds[merchant], country, channel, amount.round(2), np.floor(hour), age
        times = START_TIME + (DAY * (day + hour / 24.0)).astype(np.int64)
        delays = (DAY * (2.0 + 28.0 * random.beta(1.2, 2.2, size))).astype(np.int64)
        labels = [FRAUD if one else None for one in is_fraud.tolist()]
        yield Examples(
            np.column_stack(columns), labels, _NAMES, dict(enumerate(texts)), times, times + delays
        )


def is_new_pattern(values: Floats) -> Flags:
    """Of the columns of `payments`: a large contactless payment at a pharmacy at home."""
    _, _, kind, country, channel, amount, _, _ = values.T
    is_there = (kind == _KINDS.index("pharmacy")) & (country == _COUNTRIES.index("GB"))
    return np.asarray(
        is_there & (channel == _CHANNELS.index("contactless")) & (amount >= 220) & (amount <= 300)
    )


def _falling(size: int, power: float) -> Floats:
    """Shares that fall with their rank, as by Zipf's law."""
    shares = np.arange(1.0, size + 1) ** -power
    return np.asarray(shares / shares.sum())
