"""A task's numbers for its classes. They outlive a change of model, whose learner has numbers of its own."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from driftline.models.numeric.arrays import Ints


class Classes:
    def __init__(self, names: Iterable[str] = ()) -> None:
        self._numbers = {name: number for number, name in enumerate(names)}

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def find(self, name: str | None) -> int:
        """The number of a class, or -1."""
        return -1 if name is None else self._numbers.get(name, -1)

    def number(self, labels: Sequence[str]) -> Ints:
        """The labels' numbers. A new class gets the next one."""
        numbers = self._numbers
        for label in dict.fromkeys(labels):
            numbers.setdefault(label, len(numbers))
        return np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels))

    def truncate(self, count: int) -> None:
        """Forget all but the first `count`."""
        while len(self._numbers) > count:
            self._numbers.popitem()
