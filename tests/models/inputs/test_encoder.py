import numpy as np
import pytest

from driftline.models.base.settings import Settings
from driftline.models.base.steps import PREDICT
from driftline.models.inputs.encoder import Encoder
from driftline.models.inputs.rows import category_key, feature_key
from driftline.models.inputs.scaling import CLIP
from driftline.models.inputs.tables import rows_of
from tests.models.streams import as_rows


def learn(encoder, features):
    """The inputs of each row as it is learned, padded to the final width."""
    rows, parts, done = as_rows(features), [], 0
    while done < len(rows):
        parts.append(encoder.encode(rows, np.arange(done, len(rows)), np.zeros(len(rows) - done, np.int64)))
        encoder.take_reassigned()
        done += len(parts[-1])
    return np.vstack([np.pad(part, ((0, 0), (0, encoder.width - part.shape[1]))) for part in parts])


def scaled(values, **settings):
    return learn(Encoder(Settings(**settings)), np.asarray(values, float)[:, None])[:, 0]


@pytest.fixture
def noise():
    return np.random.default_rng(0).normal(size=6_000)


def test_numbers_become_z_scores_of_the_rows_so_far(noise):
    values = 100 + 7 * noise
    expected = [(values[row] - values[: row + 1].mean()) / values[: row + 1].std() for row in (50, 5_999)]
    np.testing.assert_allclose(scaled(values)[[50, 5_999]], expected, rtol=1e-5)


def test_scaling_can_be_turned_off():
    assert scaled([3, -0.5, 1e308], scaling="none").tolist() == [3, -0.5, 1e6]


@pytest.mark.parametrize("rows", [[0], [1], [0, 2, 3], [500], range(0, 6_000, 20)])
@pytest.mark.parametrize("reading", [1e308, -1e308, -999_999_999, -999])
def test_absurd_readings_leave_the_scale_alone(noise, rows, reading):
    spoilt = noise.copy()
    spoilt[list(rows)] = reading
    sane = np.flatnonzero(spoilt == noise)[-1_000:]
    np.testing.assert_allclose(scaled(spoilt)[sane], scaled(noise)[sane], atol=0.15)


def test_a_flag_survives_an_absurd_reading_before_its_first_change():
    inputs = scaled([0] * 100 + [1e308] + [0] * 100 + [1, 0] * 500)
    assert inputs[-2] - inputs[-1] > 1.5


def test_a_heavy_tail_does_not_squash_the_usual_values(noise):
    lower, upper = np.percentile(scaled(np.exp(3 * noise))[1_000:], [25, 75])
    plain = np.subtract(*np.percentile(np.exp(3 * noise), [75, 25])) / np.exp(3 * noise).std()
    assert upper - lower > 4 * plain


@pytest.mark.parametrize("before", [0.0, 1e-9], ids=["still", "jittering"])
def test_a_column_that_starts_to_move_is_scaled_to_its_moves(noise, before):
    inputs = scaled(np.concatenate([5 + before * np.tile(noise, 20), 5 + noise]))[-3_000:]
    assert np.corrcoef(inputs, noise[-3_000:])[0, 1] > 0.95 and inputs.std() > 0.5


def test_a_column_that_jumps_to_a_new_level_starts_over(noise):
    inputs = scaled(np.concatenate([noise, 1e6 + noise]))
    assert inputs[6_000] == CLIP
    np.testing.assert_allclose(inputs[-1_000:], noise[-1_000:], atol=0.15)


def test_a_slow_column_that_jumps_is_followed_long_before_it_starts_over():
    days = np.arange(200) + 10_000 * (np.arange(200) >= 100)
    assert scaled(np.repeat(days, 50))[8_000] < CLIP / 2


def test_a_feature_that_only_comes_and_goes_shows_its_presence():
    encoder = Encoder(Settings())
    inputs = learn(encoder, [{"always": 3.0}, {"always": 3.0, "word": 1.0}] * 5)
    assert encoder.keys.tolist() == [feature_key("always"), feature_key("word")]
    assert inputs[-2:].tolist() == [[0, 0], [0, 1]]


def test_missing_and_unknown_values_are_zero_and_are_not_admitted_by_predicting():
    encoder = Encoder(Settings())
    learn(encoder, [{"x": 1.0, "day": "mon"}, {"x": 2.0, "day": "tue"}])
    rows = rows_of([{"x": np.nan, "day": "wed", "y": 1.0}, {"x": -np.inf}, {"day": "tue"}])
    inputs = encoder.encode(rows, np.arange(3), np.full(3, PREDICT))
    assert inputs.tolist() == [[0, 0, 0], [0, 0, 0], [0, 0, 1]]


def test_later_categories_must_recur():
    encoder = Encoder(Settings())
    learn(encoder, [[letter] for letter in "abcdefefe"])
    assert encoder.keys.tolist() == [category_key(0, letter) for letter in "abcde"]


def test_ids_take_four_inputs_and_leave_room_for_real_categories():
    encoder = Encoder(Settings())
    learn(encoder, [[f"id{row}", f"shop{row % 30}"] for row in range(50_000)])
    assert encoder.width == 4 + 30
    assert encoder.overflow["categories"] > 48_000


def test_hundreds_of_real_categories_are_admitted_with_none_counted_as_lost():
    encoder = Encoder(Settings())
    learn(encoder, np.random.default_rng(0).integers(80, size=(2_000, 4)).astype(str).tolist())
    assert (encoder.width, encoder.overflow["categories"]) == (320, 0)


def test_categories_leave_half_of_the_inputs_to_numbers():
    encoder = Encoder(Settings(max_inputs=20))
    learn(encoder, [[f"{row % 50}"] for row in range(500)])
    learn(encoder, [{f"x{i}": 1.0 for i in range(12)}])
    assert encoder.width == 20 and encoder.overflow["features"] == 2
