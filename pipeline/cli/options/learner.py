"""The flags that choose the learner."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from driftline.models.base.registry import CLASS, DEFAULT_LEARNER, LEARNERS, NUMBER
from driftline.pipeline.cli.options.common import Decorator, bundle, section
from driftline.pipeline.core.choice import INITIAL, LearnerChoice

_SEED = click.IntRange(0, 2**63 - 1)

target_option = click.option(
    "--target",
    type=click.Choice([CLASS, NUMBER]),
    help="What a label is. A number is predicted with an interval.  [default: the stored one, else class]",
)


def _pairs(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"{text!r} is not KEY=VALUE.")
    return dict(text.split("=", 1) for text in texts)


def _challengers(
    context: click.Context, parameter: click.Parameter, texts: Sequence[str]
) -> dict[str, LearnerChoice]:
    challengers: dict[str, LearnerChoice] = {}
    for text in texts:
        if not (match := re.fullmatch(r"([A-Za-z0-9_.-]{1,64})=([^,=]+)(,.*)?", text)):
            raise click.BadParameter(
                f"{text!r} is not like wide=kalman-adl,max_nodes=64, with a name in ASCII."
            )
        if (name := match[1]) in (INITIAL, *challengers):
            raise click.BadParameter(f"another model is called {name}. Give each a name of its own.")
        settings = _pairs(context, parameter, (match[3] or "").split(",")[1:])
        seed = _SEED(settings.pop("seed", "0"), parameter, context) or 0
        challengers[name] = LearnerChoice(
            _learner_names().convert(match[2], parameter, context), seed, settings
        )
    return challengers


def _learner_names() -> click.Choice[str]:
    return click.Choice(list(LEARNERS))


def _learner_options(keyword: str, build: Callable[..., Any], **learner_flag: Any) -> Decorator:
    return bundle(
        keyword,
        build,
        click.option("--learner", "name", type=_learner_names(), **learner_flag),
        target_option,
        click.option(
            "--seed",
            type=_SEED,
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
        section(
            "Challengers",
            click.option(
                "--challenger",
                "challengers",
                multiple=True,
                callback=_challengers,
                metavar="NAME=LEARNER[,KEY=VALUE...]",
                help="Run another model on the same rows and labels, and compare it. Repeatable.",
            ),
        ),
        title="Learner",
    )


def _choices(name: Sequence[str], **shared: Any) -> list[LearnerChoice]:
    return [LearnerChoice(one, **shared) for one in dict.fromkeys(name)] or [LearnerChoice(**shared)]


learner_options = _learner_options(
    "learner", LearnerChoice, help=f"[default: the stored learner, else {DEFAULT_LEARNER}]"
)
learners_options = _learner_options(
    "learners", _choices, multiple=True, help=f"Repeat it to compare several.  [default: {DEFAULT_LEARNER}]"
)
