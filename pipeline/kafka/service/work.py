"""What one partition gives a transaction."""

from dataclasses import dataclass, field

import numpy as np

from driftline.models.numeric.arrays import Ints
from driftline.pipeline.kafka.client.sends import Send
from driftline.schemas.messages import Event


@dataclass
class TurnResults:
    """One turn's results, which count only once they are committed."""

    sends: list[Send] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    timestamps: Ints = field(default_factory=lambda: np.empty(0, np.int64))  # of the features predicted
    messages: int = 0  # taken from the inputs

    @property
    def bytes(self) -> int:
        return sum(send.bytes for send in self.sends)

    def add(self, *sends: Send) -> None:
        self.sends += [send for send in sends if send.records]
