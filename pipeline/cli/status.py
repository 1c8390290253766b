"""`driftline status`: how a stream is doing, from what it has stored in Kafka."""

import json
from collections.abc import Sequence
from typing import Any

import click

from driftline.pipeline.cli.options.common import Command
from driftline.pipeline.cli.options.kafka import KafkaOptions, group_option, kafka_options
from driftline.pipeline.cli.stored_stream import echo_table, json_option, opened_stream, time_text

Facts = dict[str, Any]


@click.command(cls=Command)
@kafka_options
@group_option
@json_option
def status(kafka: KafkaOptions, group_id: str | None, as_json: bool) -> None:
    """Show a stream's lag, waiting rows, models, quality and open findings. It need not be running."""
    from driftline.pipeline.kafka.tools.status import stream_status

    with opened_stream(kafka, group_id) as stream:
        stream.require_state_topic()
        facts = stream_status(stream)
    if as_json:
        click.echo(json.dumps(facts))
        return
    running = f"running on {facts['instances']} instance(s)" if facts["running"] else "not running"
    click.echo(f"{facts['stream']} is {running}.")
    partitions = facts["partitions"]
    _section("Input", [_input(partition) for partition in partitions])
    _section("Storage", [_storage(partition) for partition in partitions])
    _section("Models", [_model(partition) for partition in partitions])
    _section("Recent quality", [line for partition in partitions for line in _quality(partition)])
    challengers = [
        _challenger(partition, one) for partition in partitions for one in partition["challengers"]
    ]
    _section("Challengers (a lead above 0 is a lower loss than the live model's)", challengers)
    findings = [_finding(partition, one) for partition in partitions for one in partition["findings"]]
    _section("Open findings", findings)
    if not findings:
        click.echo("\nNo open findings.")
    elif unlisted := facts["open_findings"] - len(findings):
        click.echo(f"And {unlisted} more, which `driftline tail events` has.")


def _section(title: str, lines: Sequence[Facts]) -> None:
    """A table without its empty columns."""
    if lines:
        click.echo(f"\n{title}")
        headings = [name for name in lines[0] if any(line[name] is not None for line in lines)]
        echo_table(headings, ([_cell(line[name]) for name in headings] for line in lines))


def _cell(value: object) -> object:
    """A number's errors are in the label's unit, and so of any size."""
    if not isinstance(value, float):
        return value
    return f"{value:.4f}" if not value or 0.01 <= abs(value) < 1e6 else f"{value:.3g}"


def _input(partition: Facts) -> Facts:
    return {
        "partition": partition["partition"],
        "features lag": partition["lag"]["features"],
        "labels lag": partition["lag"]["labels"],
        "predictions": partition["predictions"],
        "labels joined": partition["labels"]["joined"],
        "waiting rows": partition["pending_rows"],
        "waiting labels": partition["pending_labels"],
        "dead letters": partition["dead_letters"],
        "stream time": time_text(partition["stream_time"]),
    }


def _storage(partition: Facts) -> Facts:
    """The summaries of earlier releases have only the size in Kafka."""
    from rich.filesize import decimal  # which --help does without

    sizes = {"waiting": "pending_bytes", "on disk": "disk_bytes", "in Kafka": "state_bytes"}
    share = partition.get("held_share", 1)
    return {
        "partition": partition["partition"],
        **{title: decimal(partition[name]) if name in partition else None for title, name in sizes.items()},
        "share of new rows held": share if share < 1 else None,
    }


def _model(partition: Facts) -> Facts:
    return {
        "partition": partition["partition"],
        "name": partition["model_name"],
        "learner": partition["learner"],
        "model_id": partition["model_id"],
        "version": partition["model_version"],
        "learning": "yes" if partition["is_learning"] else "paused",
        "positive label": partition["positive_label"],
        "threshold": partition["threshold"],
    }


def _quality(partition: Facts) -> list[Facts]:
    names: tuple[str, ...] = (
        "accuracy",
        "majority_accuracy",
        "log_loss",
        "auc",
        "precision",
        "recall",
        "calibration_ratio",
    )
    names += "rmse", "baseline_rmse", "mae", "bias", "coverage", "interval_width"
    return [
        {
            "partition": partition["partition"],
            "kind": kind,
            "rows from about": time_text(figures["time"]),
            **{name.replace("_", " "): figures.get(name) for name in names},
        }
        for kind, figures in (
            ("measured", partition["quality"]),
            ("corrected", partition.get("corrected_quality", {})),
            ("estimated", partition["estimated_quality"]),
        )
        if figures.get("time") is not None
    ]


def _challenger(partition: Facts, challenger: Facts) -> Facts:
    return {
        "partition": partition["partition"],
        "name": challenger["name"],
        "learner": challenger["learner"],
        "version": challenger["model_version"],
        "rows compared": challenger["scored"],
        "log loss": challenger.get("log_loss"),
        "squared error": challenger.get("squared_error"),
        "lead": challenger["lead"],
        "uncertainty": "not yet known" if challenger["uncertainty"] is None else challenger["uncertainty"],
    }


def _finding(partition: Facts, finding: Facts) -> Facts:
    return {
        "partition": partition["partition"],
        "since": time_text(finding["since"]),
        "finding": finding["text"],
    }
