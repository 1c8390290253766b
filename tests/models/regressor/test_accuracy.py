"""What the regressor learns. Unless a test says otherwise, the labels' noise has a deviation of 1."""

import numpy as np
import pytest

from driftline.models import KalmanADLRegressor
from tests.models.regressor.streams import conversions, curve, play
from tests.models.streams import as_rows


def played(features, labels, seed=0, **how):
    return play(KalmanADLRegressor(seed), features, labels, **{"delay": 30} | how)


@pytest.fixture(scope="module")
def clean_by_seed():
    return [played(*curve(6_000), seed) for seed in range(3)]


@pytest.fixture(scope="module")
def clean(clean_by_seed):
    return clean_by_seed[0]


def test_a_curve_is_learned_and_a_stable_stream_has_no_drift(clean):
    assert clean.rmse(200, 700) < 1.3 and clean.rmse(3_000) < 1.1
    assert 78 < clean.coverage(slice(1_200, None)) < 82
    assert not clean.versions("drift")


@pytest.mark.parametrize(("factor", "offset"), [(1e-30, 0), (1e100, 0), (-1, 0), (1, 1.7e12), (100, 5e3)])
def test_the_labels_unit_does_not_matter(clean, factor, offset):
    features, labels = curve(6_000)
    result = played(features, factor * labels + offset)
    assert result.rmse(1_200) / abs(factor) == pytest.approx(clean.rmse(1_200), rel=0.03)
    assert 78 < result.coverage(slice(1_200, None)) < 82


@pytest.mark.parametrize("row", [0, 5, 13, 40, 3_000])
@pytest.mark.parametrize("absurd", [1e308, -999_999])
def test_one_absurd_label_does_no_lasting_harm(clean_by_seed, row, absurd):
    features, labels = curve(6_000)
    labels[row] = absurd
    harms = []
    for seed, clean in enumerate(clean_by_seed):
        spoilt = played(features, labels, seed)
        harms.append(spoilt.rmse(row + 500) / clean.rmse(row + 500))
        assert 78 < spoilt.coverage(slice(row + 500, None)) < 82
    assert np.mean(harms) < 1.025


def test_one_absurd_label_among_equal_ones_does_no_harm():
    labels = np.where(np.arange(1_000) == 500, 1e12, 5.0)
    assert (played(curve(1_000)[0], labels).outputs[31:] == 5).all()


@pytest.mark.parametrize(("factor", "offset"), [(1e3, 0), (1e-3, 0), (1e9, 0), (1, 20), (1, 1e9)])
def test_a_new_unit_or_level_is_followed(factor, offset):
    features, labels = curve(8_000)
    labels[3_000:] = factor * labels[3_000:] + offset
    result = played(features, labels)
    assert result.rmse(6_000) / factor < 1.15 and 77 < result.coverage(slice(6_000, None)) < 83
    assert 3_000 < result.versions("drift")[0] < 3_100


CHANGES = {
    "turned round": lambda labels, late, noise: np.where(late, -labels, labels),
    "shifted": lambda labels, late, noise: labels + 10 * late,
    "in cents": lambda labels, late, noise: (labels + 15) * (1 + 99 * late),
    "noisier": lambda labels, late, noise: labels + 3 * late * noise,
    "calmer": lambda labels, late, noise: labels + 3 * ~late * noise,
}


@pytest.mark.parametrize("name", CHANGES)
def test_with_labels_1000_rows_late_coverage_is_back_within_3000_labels_of_a_change(name):
    """Chance moves the coverage of 1,000 rows by about 2 points, so that is the mean of four streams."""
    noise, coverages = np.random.default_rng(10).normal(size=13_000), []
    for seed in range(4):
        features, labels = curve(13_000, seed)
        result = played(features, CHANGES[name](labels, np.arange(13_000) >= 6_000, noise), delay=1_000)
        assert abs(result.coverage(slice(6_000, 7_000)) - 80) > 15
        assert [6_000 < version < 6_200 for version in result.versions("drift")] == [True] * (
            name != "calmer"
        )
        coverages.append([result.coverage(slice(10_000, last)) for last in (11_000, None)])
    assert np.mean(coverages, axis=0) == pytest.approx(80, abs=2)


def test_the_misses_of_one_change_do_not_widen_the_intervals_for_long():
    """The change is too small to make the old rows obsolete, so all their misses come back."""
    coverages = []
    for seed in range(3):
        features, labels = curve(13_000, seed)
        noise = np.random.default_rng(seed + 10).exponential(3, 13_000)
        result = played(features, labels + noise - 3 * (np.arange(13_000) >= 6_000), delay=1_000)
        coverages.append(result.coverage(slice(10_000, None)))
    assert 78 < np.mean(coverages) < 82


def test_a_slow_rise_of_the_errors_gives_a_warning_before_the_drift():
    features, labels = curve(6_000)
    extra = np.random.default_rng(1).normal(size=6_000) * np.clip(np.arange(-4_000, 2_000) / 500, 0, None)
    result = played(features, labels + extra)
    assert 4_000 < result.versions("warning")[0] < result.versions("drift")[0] < 5_500


def test_harder_rows_get_wider_intervals_that_hold_for_each_kind():
    random = np.random.default_rng(0)
    features, labels = curve(12_000)
    in_snow, is_far = random.random(12_000) < 0.3, features[:, 3] > 0.5
    labels += (4 * in_snow + 3 * is_far) * random.normal(size=12_000)
    result = played(
        [[*row, f"snow={snow}"] for row, snow in zip(features.tolist(), in_snow, strict=True)], labels
    )
    widths, late = result.outputs[:, 3] - result.outputs[:, 1], np.arange(12_000) > 4_000
    easy = late & ~in_snow & ~is_far
    assert min(widths[late & in_snow].mean(), widths[late & is_far].mean()) > 2.5 * widths[easy].mean()
    assert all(74 < result.coverage(rows) < 86 for rows in (easy, late & in_snow, late & is_far))


def test_of_skewed_labels_the_prediction_is_the_mean_and_not_the_median():
    random = np.random.default_rng(0)
    features = random.normal(size=(20_000, 3))
    medians = np.exp(3 + 0.7 * features[:, 0])
    result = played(features, medians * random.lognormal(size=20_000))
    ratios = np.median((result.outputs / medians[:, None])[8_000:], axis=0)
    np.testing.assert_allclose(ratios, np.exp([0.5, -1.2816, 0, 1.2816]), rtol=0.12)
    assert (result.outputs[31:] >= 0).all()


def fares(count=12_000):
    """Features with a long-tailed distance, the labels, and their expected values."""
    random = np.random.default_rng(0)
    km, rate = random.lognormal(0.6, 1, count), random.uniform(1, 3, count)
    return np.column_stack([km, rate]), km * rate * random.lognormal(-0.005, 0.1, count), km * rate


def test_a_label_that_goes_with_a_skewed_amount_is_followed_into_its_tail():
    features, labels, means = fares()
    result = played(features, labels)
    far = (features[:, 0] > 25) & (np.arange(12_000) > 4_000)  # where the z-score is clipped
    assert np.abs(result.outputs[far, 0] / means[far] - 1).mean() < 0.1
    assert result.rmse(4_000, truth=means) < 0.1 * means.std()


@pytest.mark.parametrize("row", [0, 4_000])
def test_an_absurd_amount_does_no_lasting_harm(row):
    features, labels, means = fares()
    features[row, 0] = 1e30
    assert played(features, labels).rmse(6_000, truth=means) < 0.1 * means.std()


def test_demand_by_shop_hour_and_weekday_is_learned_with_labels_a_day_late():
    random, rows = np.random.default_rng(0), np.arange(16_000)
    hour, weekday, shop = rows % 96 // 4, rows // 96 % 7, random.integers(30, size=16_000)
    peak = np.where(weekday < 5, np.isin(hour, [8, 17, 18]), (hour > 11) & (hour < 16))
    means = 5 * random.lognormal(size=30)[shop] * (1 + 5 * peak)
    records = [[float(h), f"day{d}", f"shop{s}"] for h, d, s in zip(hour, weekday, shop, strict=True)]
    result = played(records, random.poisson(means), delay=96)
    assert result.rmse(10_000, truth=means) < 0.2 * means.std()


def test_the_effects_of_many_ids_are_learned():
    random = np.random.default_rng(0)
    users, effects = random.integers(500, size=12_000), 2 * random.normal(size=500)
    assert (
        played([[f"u{user}"] for user in users], effects[users] + random.normal(size=12_000)).rmse(8_000)
        < 1.12
    )


def test_words_are_learned_from_texts_that_never_repeat():
    random = np.random.default_rng(0)
    words, worth = random.integers(200, size=(6_000, 8)), random.normal(size=200)
    records = [{"title": " ".join(f"w{word}" for word in row)} for row in words.tolist()]
    labels = np.array([worth[np.unique(row)].sum() for row in words]) + random.normal(size=6_000)
    assert played(records, labels).rmse(4_000) < 1.15


@pytest.mark.parametrize("default", [None, 0.0], ids=["as they come", "as 0 and then revised"])
def test_labels_that_are_mostly_0_give_the_right_mean_and_quantiles_of_0(default):
    records, labels, means = conversions(60_000)
    result = played(as_rows(records), labels, delay=1_000, default=default)
    outputs = result.outputs[30_000:]
    assert outputs[:, 0].mean() == pytest.approx(labels[20_000:].mean(), rel=0.1)
    assert result.rmse(30_000, truth=means) < 0.5 * means.std()
    assert (outputs >= 0).all() and (outputs[:, 1:] == 0).mean() > 0.98


def test_a_few_refunds_among_labels_that_are_mostly_0_leave_the_quantiles_at_0():
    records, labels, _ = conversions(30_000)
    result = played(as_rows(records), np.where(np.arange(30_000) % 20, labels, -labels), default=0.0)
    assert (result.outputs[15_000:, 1:] == 0).mean() > 0.98


def test_revising_every_label_teaches_the_final_ones():
    features, labels = curve(12_000)
    result = played(features, labels + 20, default=20.0)
    assert result.rmse(8_000) < 1.2 and 77 < result.coverage(slice(8_000, None)) < 83
