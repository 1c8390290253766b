"""The named data sets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from driftline.models.base.registry import NUMBER
from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.builtin import generators, mnist, payments
from driftline.pipeline.datasets.builtin.downloads import Download
from driftline.pipeline.datasets.examples import Dataset, Examples
from driftline.pipeline.datasets.settings import SourceSettings


class Reporting(NamedTuple):
    """How to join the labels of a data set that reports only one class. The names are those of `TaskSettings`."""

    default_label: str
    positive_label: str
    window: int


@dataclass(frozen=True, slots=True)
class Entry:
    """A data set is either made by `stream`, from a seed, or read from its one file."""

    about: str
    rows: int
    features: int
    classes: int  # 0 if its labels are numbers
    files: tuple[Download, ...] = ()
    stream: Callable[[int], Iterator[Examples]] | None = None
    header: bool | None = None
    label_column: str | None = None
    drop_columns: tuple[str, ...] = ()
    reporting: Reporting | None = None

    def is_present(self) -> bool:
        """Whether it can be read with no download."""
        return all(file.find() for file in self.files)


_GITHUB = "https://raw.githubusercontent.com"
_UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases"
_ELECTRICITY = Download(
    "elecNorm.arff",
    f"{_GITHUB}/Anjin-Liu/ConceptDriftDatasets/32048078fcdce2f639c882b4d92c2c1d1f019d77"
    "/RealWorld/Classification/elecNorm/elecNorm.arff",
    "2d86fbc74c69a5c04bcde0119bce280dd6d8efa0115987edc75b77ccf024d7f2",
)
_WEATHER = Download(
    "weather.csv",
    f"{_GITHUB}/scikit-multiflow/streaming-datasets/f1eb9f068c3450233721c3beac6fb0e880e9e7d7/weather.csv",
    "3c38f05bdc5c4cb115f122414c66976e3662c875d96d7199d9e47fc46aff150e",
)
_KDDCUP = Download(
    "kddcup.data_10_percent.gz",
    "https://ndownloader.figshare.com/files/5976042",
    "8045aca0d84e70e622d1148d7df782496f6333bf6eb979a1b0837c42a9fd9561",
)
_SUSY = Download("SUSY.csv.gz", f"{_UCI}/00279/SUSY.csv.gz")
_HEPMASS = Download("all_train.csv.gz", f"{_UCI}/00347/all_train.csv.gz")
_RLCPS = Download("donation.zip", f"{_UCI}/00210/donation.zip")

CATALOGUE = {
    "recurring": Entry(
        "curved concepts that change at once and return",
        generators.RECURRING_ROWS,
        4,
        2,
        (),
        generators.recurring,
    ),
    "sea": Entry("a threshold that jumps", generators.SEA_ROWS, 3, 2, (), generators.sea),
    "hyperplane": Entry(
        "a plane that turns slowly", generators.HYPERPLANE_ROWS, 4, 2, (), generators.hyperplane
    ),
    "payments": Entry(
        "card payments; only frauds are reported, 2 to 30 days late",
        payments.DAYS * payments.ROWS_A_DAY,
        8,
        2,
        stream=payments.payments,
        reporting=Reporting("ok", payments.FRAUD, payments.WINDOW),
    ),
    "trips": Entry("minutes of trips, through roadworks", generators.TRIPS_ROWS, 4, 0, (), generators.trips),
    "electricity": Entry("price moves in New South Wales", 45_312, 8, 2, (_ELECTRICITY,)),
    "weather": Entry("rain at Offutt, Nebraska", 18_159, 8, 2, (_WEATHER,)),
    "kddcup": Entry("network intrusions, KDD Cup 1999", 494_021, 41, 23, (_KDDCUP,), header=False),
    "mnist": Entry("handwritten digits", 70_000, 784, 10, mnist.FILES, mnist.mnist),
    "mnist-drift": Entry(
        "digits: plain, permuted, relabelled, twice", 60_000, 784, 10, mnist.FILES, mnist.mnist_drift
    ),
    "susy": Entry(
        "simulated particle collisions", 5_000_000, 18, 2, (_SUSY,), header=False, label_column="0"
    ),
    "hepmass": Entry(
        "simulated particle decays", 7_000_000, 28, 2, (_HEPMASS,), header=True, label_column="0"
    ),
    "rlcps": Entry("record linkage", 5_749_132, 9, 2, (_RLCPS,), header=True, drop_columns=("id_1", "id_2")),
}


def open_dataset(settings: SourceSettings) -> Dataset:
    """A name in the catalogue wins over a file of that name, which can be given as ./NAME."""
    entry = CATALOGUE.get(settings.source)
    if entry is None:
        return _read_file(_existing_file(settings.source), settings)
    if entry.reporting and settings.target == NUMBER:
        raise BadInputError(
            f"The labels of {settings.source} are classes. Leave out --target, or try `trips`."
        )
    if entry.stream is None:
        settings = replace(
            settings,
            header=entry.header,
            label_column=settings.label_column or entry.label_column,
            drop_columns=(*entry.drop_columns, *settings.drop_columns),
        )
        return replace(_read_file(entry.files[0].path(), settings), total_rows=entry.rows)

    _refuse_file_flags(settings)
    rows = entry.rows if entry.files else settings.limit or entry.rows
    if not entry.classes and settings.target != NUMBER:
        raise BadInputError(f"The labels of {settings.source} are numbers. Pass --target number.")
    summary = f"{entry.about}; {entry.features} features" + f", {entry.classes} classes" * bool(entry.classes)
    if settings.is_dump:
        summary += "; the flags about records do not apply"
    return Dataset(summary, _first_rows(entry.stream(settings.seed), rows), rows)


def _read_file(path: Path, settings: SourceSettings) -> Dataset:
    from driftline.pipeline.datasets.readers.files import read_file  # generated streams need no pyarrow

    return read_file(path, settings)


def _first_rows(blocks: Iterator[Examples], rows: int) -> Iterator[Examples]:
    while rows > 0:
        block = next(blocks)[:rows]
        rows -= len(block)
        yield block


def _existing_file(source: str) -> Path:
    path = Path(source)
    try:
        if path.is_file() or path.is_dir():
            return path
        if path.exists():
            raise BadInputError(f"{source} is a pipe or a device. Give the path of a data file.")
    except OSError as error:
        raise BadInputError(f"Cannot open {source}: {error.strerror}. Check the path.") from error
    close = get_close_matches(source.lower(), CATALOGUE, n=1)
    raise BadInputError(
        f"There is no file or data set named {source!r}. "
        + (f"Did you mean {close[0]}? " if close else "")
        + f"Give the path of a file, or one of: {', '.join(CATALOGUE)}."
    )


def _refuse_file_flags(settings: SourceSettings) -> None:
    of_stream = settings.mapping and settings.mapping.time_format
    if flags := replace(settings, time_format=None if of_stream else settings.time_format).file_flags():
        raise BadInputError(
            f"{settings.source} is not read from a table, so leave out {' and '.join(flags)}."
        )
