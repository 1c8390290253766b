"""MNIST's digits, and the three tasks that the Kalman modifier's paper makes of them."""

import gzip
import zlib
from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.builtin.downloads import Download
from driftline.pipeline.datasets.examples import Examples

Bytes = NDArray[np.uint8]

PIXELS = 28 * 28
DRIFT_BLOCK = 10_000
DRIFT_ORDER = ("plain", "permuted", "shifted") * 2

_BLOCK_ROWS = 500
_CHECKSUMS = {
    "train-images-idx3": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
FILES = tuple(
    Download(
        f"mnist/{stem}-ubyte.gz",
        f"https://ossci-datasets.s3.amazonaws.com/mnist/{stem}-ubyte.gz",
        sha256,
        hash_unzipped=True,
    )
    for stem, sha256 in _CHECKSUMS.items()
)


def load_mnist(part: Literal["train", "test"]) -> tuple[Bytes, Bytes]:
    """The images, as rows of 784 pixels from 0 to 255, and their digits."""
    (images, digits), count = (FILES[:2], 60_000) if part == "train" else (FILES[2:], 10_000)
    return _read_idx(images, 16, (count, PIXELS)), _read_idx(digits, 8, (count,))


def mnist(seed: int) -> Iterator[Examples]:
    """The training images and then the test images, in their own order whatever the seed."""
    yield from _blocks(*load_mnist("train"))
    yield from _blocks(*load_mnist("test"))


def mnist_drift(seed: int) -> Iterator[Examples]:
    """Every training image once. The seed picks their order and the permutation of the pixels."""
    images, digits = load_mnist("train")
    [random] = np.random.default_rng(seed).spawn(1)
    permutation = random.permutation(PIXELS)
    for task, rows in zip(DRIFT_ORDER, random.permutation(len(digits)).reshape(-1, DRIFT_BLOCK), strict=True):
        yield from _blocks(
            images[rows][:, permutation] if task == "permuted" else images[rows],
            (digits[rows] + 1) % 10 if task == "shifted" else digits[rows],
        )


def _blocks(images: Bytes, digits: Bytes) -> Iterator[Examples]:
    for start in range(0, len(digits), _BLOCK_ROWS):
        span = slice(start, start + _BLOCK_ROWS)
        yield Examples(images[span] / 255.0, digits[span].astype(str).tolist())


def _read_idx(file: Download, header_bytes: int, shape: tuple[int, ...]) -> Bytes:
    path = file.path()
    try:
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise BadInputError(
            f"{path} is damaged ({error}). Delete it, to have it downloaded again."
        ) from error
