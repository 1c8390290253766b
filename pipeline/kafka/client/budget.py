"""How much one turn of the service's loop may put into its transaction."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Budget:
    """Whoever is given one takes at least one message or state record, so that any budget makes progress."""

    bytes: int = 8 << 20  # of the records to write: outputs, copies and state
    messages: int = 32_768  # to take from the inputs
