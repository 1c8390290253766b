"""The flags that choose the learner."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from driftline.models.base.registry import DEFAULT_LEARNER, LEARNERS
from driftline.pipeline.cli.options.common import Decorator, bundle
from driftline.pipeline.core.choice import LearnerChoice


def _pairs(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"{text!r} is not KEY=VALUE.")
    return dict(text.split("=", 1) for text in texts)


def _learner_options(keyword: str, build: Callable[..., Any], **learner_flag: Any) -> Decorator:
    return bundle(
        keyword,
        build,
        ("name", "seed", "settings", "model_file"),
        click.option("--learner", "name", type=click.Choice(list(LEARNERS)), **learner_flag),
        click.option(
            "--seed",
            type=click.IntRange(0, 2**63 - 1),
            default=0,
            metavar="N",
            help="Seeds all that is random.",
        ),
        click.option(
            "--set",
            "settings",
            multiple=True,
            callback=_pairs,
            metavar="KEY=VALUE",
            help="A learner's setting. Repeatable.",
        ),
        click.option(
            "--load-model",
            "model_file",
            type=click.Path(dir_okay=False, path_type=Path),
            help="Start from this model file, where there is no state yet.",
        ),
    )


def _choices(name: Sequence[str], **shared: Any) -> list[LearnerChoice]:
    return [LearnerChoice(one, **shared) for one in dict.fromkeys(name)] or [LearnerChoice(**shared)]


learner_options = _learner_options(
    "learner", LearnerChoice, help=f"[default: the stored learner, else {DEFAULT_LEARNER}]"
)
learners_options = _learner_options(
    "learners", _choices, multiple=True, help=f"Repeat it to compare several.  [default: {DEFAULT_LEARNER}]"
)
