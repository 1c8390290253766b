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
    bytes: int = 0  # of the values and the headers in `sends`
    messages: int = 0  # taken from the inputs

    def add(self, *sends: Send) -> None:
        for send in sends:
            if send.records:
                self.sends.append(send)
                self.bytes += send.bytes
