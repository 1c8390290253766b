import gzip
import hashlib
from collections import Counter

import numpy as np
import pytest

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.builtin.catalogue import CATALOGUE
from driftline.pipeline.datasets.builtin.mnist import DRIFT_BLOCK, load_mnist, mnist_drift
from driftline.pipeline.datasets.settings import SourceSettings
from tests.pipeline.datasets.reading import lines, read, zipped


@pytest.mark.usefixtures("data_dir")
@pytest.mark.parametrize("name", ["electricity", "weather", "mnist", "recurring"])
def test_a_data_set_is_as_the_catalogue_says(caplog, name):
    entry, labels = CATALOGUE[name], Counter()
    for arrival in open_arrivals(SourceSettings(name)):
        assert set(np.diff(arrival.features.rows.starts)) == {entry.features}
        labels.update(arrival.labels.labels)
    assert (labels.total(), len(labels)) == (entry.rows, entry.classes)
    assert not caplog.messages


@pytest.mark.usefixtures("data_dir")
def test_kddcup_has_text_columns_and_each_kind_of_attack():
    contents = read("kddcup", limit=8000)
    assert contents.records[0][:6] == [0, "tcp", "http", "SF", 181, 5450]
    assert len(contents.records[0]) == 41
    assert {"normal.", "smurf.", "neptune."} < set(contents.labels)


def test_the_checksums_are_those_of_the_public_files(data_dir):
    for file in {file for entry in CATALOGUE.values() for file in entry.files if file.sha256}:
        data = (data_dir / file.file).read_bytes()
        assert (
            hashlib.sha256(gzip.decompress(data) if file.hash_unzipped else data).hexdigest() == file.sha256
        )


@pytest.mark.usefixtures("data_dir")
def test_mnist_drift_is_three_tasks_twice_with_every_image_once():
    images, digits = load_mnist("train")
    ink, centre, labels = [], [], []
    for block in mnist_drift(seed=1):
        ink += np.rint(block.values.sum(axis=1) * 255).tolist()
        centre.append(block.values.mean(axis=0))
        labels += map(int, block.labels)
    shift = np.repeat([0, 0, 1, 0, 0, 1], DRIFT_BLOCK)
    assert sorted(zip(ink, (labels - shift) % 10, strict=True)) == sorted(
        zip(images.sum(axis=1), digits, strict=True)
    )
    alike = np.corrcoef(np.reshape(centre, (6, -1, 784)).mean(axis=1)) > 0.99
    permuted = np.array([0, 1, 0, 0, 1, 0])
    assert np.array_equal(alike, permuted[:, None] == permuted)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DRIFTLINE_DATA_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("name", "file", "header"),
    [
        ("susy", "SUSY.csv.gz", []),
        ("hepmass", "all_train.csv.gz", [",".join(["# label", *(f"f{i}" for i in range(27)), "mass"])]),
    ],
)
def test_the_physics_sets_have_their_label_first(folder, name, file, header):
    width = CATALOGUE[name].features
    rows = [",".join(f"{value:.18e}" for value in [label, *[-0.25] * width]) for label in (1, 0)]
    (folder / file).write_bytes(gzip.compress(lines(*header, *rows).encode()))
    contents = read(name)
    assert contents.labels == ["1", "0"]
    assert [len(record) for record in contents.records] == [width] * 2


def test_rlcps_joins_its_blocks_in_order_and_drops_the_ids(folder):
    header = ",".join(f'"{name}"' for name in ["id_1", "id_2", *"abcdefghi", "is_match"])
    blocks = {
        f"block_{n}.zip": zipped(**{f"block_{n}.csv": lines(header, f"5,6,{n},?,1,1,0,1,1,1,0.5,{label}")})
        for n, label in [(1, "TRUE"), (10, "FALSE"), (2, "FALSE")]
    }
    (folder / "donation.zip").write_bytes(zipped(documentation="About", **blocks))
    contents = read("rlcps")
    assert list(contents.records[0]) == list("abcdefghi")
    assert (contents.column("a"), contents.column("b")) == ([1, 2, 10], [None] * 3)
    assert contents.labels == ["true", "false", "false"]


@pytest.mark.parametrize(
    ("source", "settings", "cause"),
    [
        ("wether", {}, "Did you mean weather?"),
        ("absent/data.csv", {}, "no file or data set named 'absent/data.csv'"),
        (".", {}, "is a folder"),
        ("sea", {"drop_columns": ("x1",)}, "leave out --drop-column"),
    ],
)
def test_a_wrong_source_fails_on_opening(source, settings, cause):
    with pytest.raises(BadInputError, match=cause):
        open_arrivals(SourceSettings(source, **settings))
