"""What `check` advises about fields of text."""

import random
from datetime import datetime, timedelta
from types import SimpleNamespace

import numpy as np

from driftline.models.inputs.tables import rows_of
from driftline.pipeline.kafka.tools.check.diagnosis import _is_id_or_time
from driftline.pipeline.kafka.tools.check.fields import summarise_features
from driftline.schemas.messages import FeatureBatch
from driftline.schemas.records.doubts import entity_advice


def records():
    chance = random.Random(0)
    for row in range(600):
        moment = datetime(2026, 1, 30) + timedelta(seconds=977 * row)
        yield {
            "card": f"c{row % 200}",
            "merchant_name": f"Corner Shop {row % 100}",
            "complaint": f"the parcel came {row % 100} days late",
            "basket": " ".join(f"sku{chance.randrange(300)}" for _ in range(5)),
            "receipt": f"receipt r{row}",
            "sent": f"{moment:%a %b %d %H:%M:%S %Y}",
            "paid": f"{moment:%Y-%m-%d %H:%M:%SZ}",
        }


def test_free_text_that_recurs_is_no_entity():
    assert entity_advice(rows_of(records())).endswith("add --entity card --entity merchant_name")


def test_text_that_never_repeats_is_useless_only_if_its_words_say_nothing():
    batch = FeatureBatch([""] * 600, np.zeros(600, np.int64), rows_of(records(), keep_texts=True))
    features = summarise_features(SimpleNamespace(batches=[batch]))
    assert [one.name for one in features if _is_id_or_time(one)] == ["receipt", "sent", "paid"]
