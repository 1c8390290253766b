"""Makes small files, and reads a whole source for tests to look at."""

import io
import zipfile
from dataclasses import dataclass, field

import numpy as np

from driftline.models.inputs.tables import rows_of
from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.settings import SourceSettings


@dataclass
class Contents:
    description: str = field(compare=False)
    records: list = field(default_factory=list)
    labels: list = field(default_factory=list)  # one for each row, None where it has none
    times: list = field(default_factory=list)
    label_times: list = field(default_factory=list)

    def column(self, name):
        return [record[name] for record in self.records]


def read(source, chunk_rows=4096, **settings):
    """Also checks that what `replay` sends is what `evaluate` learns from."""
    arrivals = open_arrivals(SourceSettings(str(source), keep_texts=True, **settings), chunk_rows)
    contents, labels = Contents(arrivals.description), {}
    for arrival in arrivals:
        sent = rows_of(arrival.records(), keep_texts=True)
        assert sent.names.items() <= arrival.features.rows.names.items()
        rows = arrival.features.rows  # a stream keeps a text whole by its own --categorical
        for part in (
            ("starts", "keys", "values", *["texts"] * bool(sent)) if not settings.get("text_columns") else ()
        ):
            assert np.array_equal(getattr(sent, part), getattr(rows, part), equal_nan=part == "values")
        assert sent.records() == rows.records()
        contents.records += arrival.records()
        contents.times += arrival.features.times.tolist()
        contents.label_times += arrival.labels.times.tolist()
        labels.update(zip(arrival.labels.ids, arrival.labels.labels, strict=True))
    contents.labels = [labels.get(f"r{row}") for row in range(len(contents.records))]
    return contents


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()
