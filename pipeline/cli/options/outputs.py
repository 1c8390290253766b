"""What `evaluate` writes."""

from pathlib import Path
from typing import NamedTuple

import click

from driftline.pipeline.cli.options.common import OUTPUT_FILE, bundle


class Outputs(NamedTuple):
    as_json: bool
    predictions: Path | None
    events: Path | None
    report: Path | None
    save_model: Path | None


outputs_options = bundle(
    "outputs",
    Outputs,
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each learner."),
    click.option("--predictions", **OUTPUT_FILE, help="Write every prediction to a CSV file."),
    click.option("--events", **OUTPUT_FILE, help="Write the events as JSON lines."),
    click.option("--report", **OUTPUT_FILE, help="Write a self-contained HTML page."),
    click.option("--save-model", **OUTPUT_FILE, help="Write the trained model."),
    title="Output",
)
