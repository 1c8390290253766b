"""The Kalman modifier's experiment: one network learns three tasks made from MNIST, one after another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from textwrap import fill

import numpy as np

from driftline.models.base.classifier import Classifier
from driftline.models.base.steps import NOTHING_SAVED, Steps
from driftline.models.inputs.rows import Rows
from driftline.models.mlp.kalman import KalmanMLP
from driftline.models.mlp.sgd import SGDMLP
from driftline.models.numeric.arrays import Floats, Ints
from driftline.pipeline.datasets.builtin.mnist import PIXELS, Bytes, load_mnist
from driftline.pipeline.report.progress import progress

TASKS = ("A: plain", "B: permuted", "C: labels + 1")
RETURN_LABELS = 256
STAGES = ("after A", "after B", "after C", f"{RETURN_LABELS} more of A")
SGD, PAPER, STREAM = "sgd", "kalman, filter=paper", "kalman, one epoch"

_DIGITS = [str(digit) for digit in range(10)]
_ROWS_A_CALL = 250
_NODES, _RATE, _BATCH = 50, 0.01, 128

Matrices = Mapping[str, Floats]  # per learner, test accuracy in percent as [stage, task]


@dataclass(frozen=True)
class _Task:
    images: Bytes
    digits: Bytes

    def teach(self, learner: Classifier, order: Ints, advance: Callable[[int], None]) -> None:
        for first in range(0, len(order), _ROWS_A_CALL):
            picked = order[first : first + _ROWS_A_CALL]
            rows, label = Rows.from_matrix(self.images[picked] / 255.0), self.digits[picked].astype(np.int64)
            learner.run(Steps(rows, NOTHING_SAVED, np.arange(len(rows)), label, _DIGITS))
            advance(len(rows))

    def accuracy(self, learner: Classifier) -> float:
        return 100 * float(np.mean(learner.predict(self.images / 255.0) == self.digits.astype(str)))


def run_tasks(seed: int, epochs: int, limit: int | None) -> Matrices:
    """`limit` takes only so many training images, and test images."""
    random = np.random.default_rng(seed)
    permutation = random.permutation(PIXELS)
    train, test = (_three_tasks(*load_mnist(part), permutation, limit) for part in ("train", "test"))
    images = len(train[0].digits)
    order = np.concatenate([random.permutation(images) for _ in range(epochs)])
    total = 5 * len(order) + 4 * images + 3 * min(RETURN_LABELS, images)
    with progress("three tasks", total) as advance:

        def matrix(learner: Classifier, order: Ints) -> Floats:
            """Of a learner that has learned A."""
            scores = [[task.accuracy(learner) for task in test]]
            for lesson, rows in ((train[1], order), (train[2], order), (train[0], order[:RETURN_LABELS])):
                lesson.teach(learner, rows, advance)
                scores.append([task.accuracy(learner) for task in test])
            return np.array(scores)

        plain = SGDMLP(seed, nodes=_NODES, rate=_RATE, batch=_BATCH, scaling="none")
        train[0].teach(plain, order, advance)
        paper = KalmanMLP.continuing(plain, filter="paper", rate=_RATE, batch=_BATCH, calibration=images)
        stream = KalmanMLP(seed, nodes=_NODES, scaling="none")
        for learner in (paper, stream):
            train[0].teach(learner, order[:images], advance)
        return {
            SGD: matrix(plain, order),
            PAPER: matrix(paper, order),
            STREAM: matrix(stream, order[:images]),
        }


def table(matrices: Matrices) -> str:
    lines = []
    for name, matrix in matrices.items():
        lines.append(f"{name:<24}" + "".join(f"{task:>15}" for task in TASKS))
        for stage, scores in zip(STAGES, matrix, strict=True):
            lines.append(f"  {stage:<22}" + "".join(f"{score:>15.1f}" for score in scores))
        lines.append("")
    lines.append(f"{'Points lost on A':<24}{'published':>15}{'here':>15}")
    for name, published in ((SGD, 90.0), (PAPER, 0.4)):
        lines.append(f"  {name:<22}{published:>15.1f}{matrices[name][0, 0] - matrices[name][2, 0]:>15.1f}")
    paper, plain = matrices[PAPER], matrices[SGD]
    verdict = (
        "Algorithm 1 keeps the old task by barely learning the new ones: just after training on them it scores "
        f"{paper[1, 1]:.1f} on B and {paper[2, 2]:.1f} on C, where sgd scores {plain[1, 1]:.1f} and "
        f"{plain[2, 2]:.1f}. Its P only shrinks, so its steps die away. A and C contradict each other, so no "
        "one network can hold both. The default filter learns each task, stores the old network, and recalls "
        "it when its task returns."
    )
    return "\n".join([*lines, "", fill(verdict, 79)])


def _three_tasks(images: Bytes, digits: Bytes, permutation: Ints, limit: int | None) -> list[_Task]:
    images, digits = images[:limit], digits[:limit]
    return [_Task(images, digits), _Task(images[:, permutation], digits), _Task(images, (digits + 1) % 10)]
