"""A learner's settings: a frozen dataclass whose fields state their own limits."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, ClassVar, cast

from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import MAX_CLASSES, MAX_FEATURES


def between(least: float, most: float, *, default: float, adjustable: bool = False) -> Any:
    """A number within limits, of the default's type. An `adjustable` one can be changed after training."""
    return field(default=default, metadata={"limits": (least, most), "adjustable": adjustable})


def one_of(default: str, *others: str, adjustable: bool = False) -> Any:
    """A choice among words."""
    return field(default=default, metadata={"choices": (default, *others), "adjustable": adjustable})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every learner takes. A setting added later must default to the behaviour from before it."""

    skips_ids: ClassVar[bool] = False  # true if it learns ids and sets without one-hot inputs

    max_inputs: int = between(1, MAX_FEATURES, default=1_024, adjustable=True)
    max_categories: int = between(1, MAX_FEATURES, default=100, adjustable=True)  # per feature
    max_classes: int = between(2, MAX_CLASSES, default=MAX_CLASSES, adjustable=True)
    scaling: str = one_of("standard", "none")

    def __post_init__(self) -> None:
        for setting in fields(self):
            value, kind = getattr(self, setting.name), cast(type, type(setting.default))
            if unmet := _unmet_rule(value, kind, setting.metadata):
                raise BadInputError(f"The setting {setting.name} must be {unmet}, not {value!r}.")
            object.__setattr__(self, setting.name, kind(value))

    @classmethod
    def parse(cls, texts: Mapping[str, str]) -> dict[str, Any]:
        """Give each text its setting's type. What does not fit stays text, for the constructor to refuse."""
        kinds: dict[str, Any] = {setting.name: type(setting.default) for setting in fields(cls)}
        cls.refuse_unknown(name.replace("-", "_") for name in texts)
        values: dict[str, Any] = {name.replace("-", "_"): text for name, text in texts.items()}
        for name, text in values.items():
            with suppress(KeyError, ValueError):
                values[name] = _SWITCH[text.lower()] if kinds[name] is bool else kinds[name](text)
        return values

    @classmethod
    def adjustable(cls) -> list[str]:
        """The names of the settings that can be changed after training."""
        return sorted(setting.name for setting in fields(cls) if setting.metadata.get("adjustable"))

    @classmethod
    def refuse_unknown(cls, names: Iterable[str]) -> None:
        valid = sorted(setting.name for setting in fields(cls))
        if unknown := [repr(name) for name in names if name not in valid]:
            raise BadInputError(
                f"This learner has no setting {', '.join(unknown)}. It has: {', '.join(valid)}."
            )


_SWITCH = {"true": True, "false": False}


def _unmet_rule(value: object, kind: type, rules: Mapping[str, Any]) -> str | None:
    if kind is bool:
        return None if isinstance(value, bool) else "true or false"
    if kind is str:
        return None if value in rules["choices"] else f"one of {', '.join(rules['choices'])}"
    least, most = rules["limits"]
    if isinstance(value, Integral if kind is int else Real) and least <= value <= most:
        return None
    return f"a {'whole ' if kind is int else ''}number from {least} to {most}"
