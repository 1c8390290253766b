"""The one table of a stream's topics. It imports no Kafka client, so the command line can list it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

_MINUTE = 60_000


@dataclass(frozen=True, slots=True)
class Role:
    """What a topic is for, and the settings that it is created with."""

    name: str
    is_optional: bool = False  # used, and so created, only under a flag that asks for it
    required: Mapping[str, str] = field(default_factory=dict)
    tuning: Mapping[str, str] = field(default_factory=dict)  # left out if the cluster refuses them

    @property
    def suffix(self) -> str:
        """As in the default name, STREAM.SUFFIX, and in the flag, --SUFFIX-topic."""
        return self.name.replace("_", "-")


_COMPACTED = {"cleanup.policy": "compact"}
# Only closed segments are compacted.
_SHORT_SEGMENTS = {
    "segment.bytes": str(64 << 20),
    "segment.ms": str(10 * _MINUTE),
    "delete.retention.ms": str(60 * _MINUTE),
}

ROLES = {
    role.name: role
    for role in (
        Role("features"),
        Role("labels"),
        Role("predictions"),
        Role("events"),
        Role("dead_letters"),
        Role("state", required=_COMPACTED, tuning=_SHORT_SEGMENTS),
        Role("outcomes", is_optional=True),
        Role("models", is_optional=True, required=_COMPACTED, tuning=_SHORT_SEGMENTS),
    )
}
