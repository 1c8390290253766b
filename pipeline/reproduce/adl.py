"""Table 1 of the ADL paper: predict each chunk of 500 rows, then learn it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from time import process_time
from typing import NamedTuple

import numpy as np

from driftline.models.adl.learner import ADL
from driftline.models.base.classifier import Classifier
from driftline.models.base.steps import NOTHING_SAVED, PREDICT, Steps
from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import Rows
from driftline.models.mlp.sgd import SGDMLP
from driftline.models.numeric.arrays import Floats
from driftline.pipeline.datasets.builtin.catalogue import CATALOGUE, open_dataset
from driftline.pipeline.datasets.examples import Examples
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.pipeline.report.progress import progress

CHUNK = 500


class Figures(NamedTuple):
    """Means over the chunks after the first, but for the time."""

    accuracy: float  # in percent
    deviation: float  # of the accuracy, across chunks
    layers: float
    nodes: float
    parameters: float
    seconds: float


# Per stream, the paper's ADL and its fixed network.
PUBLISHED = {
    "electricity": (Figures(68.05, 8.64, 1, 14, 200, 9.8), Figures(66.47, 9.46, 2, 14, 1_400, 6.31)),
    "weather": (Figures(74.48, 5.19, 1, 8, 93, 3.1), Figures(71.38, 8.74, 1, 8, 90, 1.98)),
    "kddcup": (Figures(99.85, 0.18, 1, 26, 1_120, 102.7), Figures(99.84, 0.19, 1, 26, 1_000, 62.46)),
    "sea": (Figures(92.82, 5.79, 1, 22, 130, 18), Figures(92.5, 6.49, 1, 22, 130, 11.28)),
    "hyperplane": (Figures(92.33, 2.63, 1, 16, 110, 21.51), Figures(92, 3.28, 1, 16, 110, 13.39)),
    "susy": (Figures(78.26, 2.8, 2, 614, 17_000, 2_500), Figures(51.19, 4.64, 23, 637, 5_700, 6_000)),
    "hepmass": (Figures(84.02, 2.2, 2, 154, 1_700, 590), Figures(50.03, 2.41, 8, 160, 4_000, 800)),
    "rlcps": (Figures(99.99, 0.03, 1, 58, 690, 1_600), Figures(99.99, 0.03, 1, 58, 700, 540)),
    "rfid": (Figures(99.11, 2, 1, 51, 420, 55.1), Figures(99.1, 2.7, 1, 51, 400, 33.02)),
}
CAVEATS = {
    "kddcup": "normal traffic against the rest; how the paper encoded and ordered the rows is unknown",
    "sea": "generated as the paper's was",
    "hyperplane": "the parameters of the paper's are unknown, so the figures are not comparable",
}


@dataclass(frozen=True)
class StreamResult:
    name: str
    accuracies: Floats  # per chunk after the first, in percent
    nodes: Floats
    figures: Figures


def choose_sources(named: Sequence[str], rfid: str | None) -> dict[str, str]:
    """Per stream, where to read it: those that are named, or else those that need no download."""
    sources = {stream: stream for stream in PUBLISHED if stream in CATALOGUE} | (
        {"rfid": rfid} if rfid else {}
    )
    if unknown := [stream for stream in named if stream not in sources]:
        raise BadInputError(
            f"Cannot run {unknown[0]!r}. The paper's streams are {', '.join(PUBLISHED)}; the last needs --rfid."
        )
    present = [stream for stream in sources if stream == "rfid" or CATALOGUE[stream].is_present()]
    return {
        stream: sources[stream] for stream in ([*named, *sources.keys() & {"rfid"}] if named else present)
    }


def run_stream(stream: str, source: SourceSettings) -> list[StreamResult]:
    """Driftline's ADL, the same with the paper's three choices, and a fixed network of the latter's size."""
    ours = _run("adl", ADL(source.seed), stream, source)
    theirs = ADL(source.seed, wiring="paper", rate="paper", vote="paper")
    faithful = _run("adl, paper's choices", theirs, stream, source)
    fixed = SGDMLP(source.seed, nodes=round(faithful.figures.nodes))
    return [ours, faithful, _run("sgd, of that size", fixed, stream, source)]


def table(stream: str, runs: Sequence[StreamResult]) -> str:
    adl, fixed = PUBLISHED[stream]
    lines = [
        ("published ADL", adl),
        ("published fixed network", fixed),
        *((run.name, run.figures) for run in runs),
    ]
    head = f"{stream:<26}{'accuracy':>15}{'layers':>8}{'nodes':>8}{'parameters':>12}{'seconds':>10}"
    line = "  {:<24}{:>7.2f} ± {:>5.2f}{:>8.1f}{:>8.0f}{:>12,.0f}{:>10,.2f}".format
    caveat = [f"  ({CAVEATS[stream]})"] if stream in CAVEATS else []
    return "\n".join([head, *(line(name, *figures) for name, figures in lines), *caveat])


def _run(name: str, learner: Classifier, stream: str, source: SourceSettings) -> StreamResult:
    learner.compile_kernels()
    dataset = open_dataset(source)
    measures, seconds = [], 0.0
    with progress(f"{stream}: {name}", source.limit or dataset.total_rows) as advance:
        for rows, labels in islice(_chunks(dataset.blocks), source.limit and -(-source.limit // CHUNK)):
            if stream == "kddcup":
                labels = [label if label == "normal." else "attack" for label in labels]
            shape, started = learner.structure(), process_time()
            accuracy = _test_then_train(learner, rows, labels)
            seconds += process_time() - started
            measures.append((accuracy, shape.layers, shape.nodes, shape.parameters))
            advance(len(rows))
    if len(measures) < 2:
        raise BadInputError(f"{stream} has no rows after its first {CHUNK}, which are not scored. Give more.")
    accuracies, layers, nodes, parameters = np.array(measures[1:]).T
    figures = Figures(
        accuracies.mean(), accuracies.std(), layers.mean(), nodes.mean(), parameters.mean(), seconds
    )
    return StreamResult(name, accuracies, nodes, figures)


def _chunks(blocks: Iterable[Examples]) -> Iterator[tuple[Rows, Sequence[str]]]:
    rows, labels = Rows.empty(), list[str]()
    for block in blocks:
        if None in block.labels:
            raise BadInputError("The experiment needs a label on every row. Remove the rows without one.")
        rows, labels = Rows.concatenate([rows, block.rows()]), [*labels, *map(str, block.labels)]
        while len(labels) >= CHUNK:
            yield rows[:CHUNK], labels[:CHUNK]
            rows, labels = rows[CHUNK:], labels[CHUNK:]
    if labels:
        yield rows, labels


def _test_then_train(learner: Classifier, rows: Rows, labels: Sequence[str]) -> float:
    each = np.arange(len(rows))
    label = np.concatenate([np.full(len(rows), PREDICT), each])
    outcome = learner.run(Steps(rows, NOTHING_SAVED, np.tile(each, 2), label, labels))
    predicted = np.array(learner.classes)[outcome.probabilities.argmax(axis=1)]
    return 100 * float(np.mean(predicted == np.array(labels)))
