"""Prints the dashboard, which is committed as dashboards/driftline.json."""

from grafana_foundation_sdk.builders import common, dashboard, heatmap, prometheus, stat, timeseries
from grafana_foundation_sdk.builders import table as tables
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as model
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

SOURCE = options.DataSourceRef(type_val="prometheus", uid="${datasource}")
STREAM = 'stream="$stream"'
PARTITIONS = f'{STREAM}, partition=~"$partition"'

# While a partition moves, two instances may report it, each with its full counts. So every query takes
# the largest value per partition before it adds partitions up, and takes rates before that.


def series(name: str, *matchers: str) -> str:
    return f"driftline_{name}{{{', '.join((PARTITIONS, *matchers))}}}"


def across(expression: str, by: str = "") -> str:
    if by:
        return f"sum by ({by}) (max by (partition, {by}) ({expression}))"
    return f"sum(max by (partition) ({expression}))"


def gauge(name: str, by: str = "") -> str:
    return across(series(name), by)


def each_partition(name: str) -> dict[str, str]:
    return {"partition {{partition}}": f"max by (partition) ({series(name)})"}


def rate(name: str, by: str = "", *matchers: str) -> str:
    return across(f"rate({series(name, *matchers)}[$__rate_interval])", by)


def recent(name: str, by: str = "", power: str = "") -> str:
    """The mean over partitions, weighted by how much each has scored. The comparison drops NaN."""
    defined, weight = f"({series(name)}{power} > -Inf)", series("recent_scored")
    weighted = f"{defined} * ignoring ({by}) group_left () {weight}" if by else f"{defined} * {weight}"
    return f"{across(weighted, by)} / scalar({across(f'{weight} and ignoring ({by}) {defined}')})"


def recent_root(name: str) -> str:
    """Likewise, of the root of a mean square."""
    return f"sqrt({recent(name, power=' ^ 2')})"


def by_kind(rare: tuple[str, str], number: tuple[str, str], classes: tuple[str, str]) -> str:
    """Of three figures, each a name and a query, the one that suits the stream. Its name is in the label `figure`."""
    of_rare, of_number, of_classes = (
        f'label_replace({expression}, "figure", "{name}", "", "")'
        for name, expression in (rare, number, classes)
    )
    return f"{of_rare} or {of_number} or ({of_classes} unless on () {series('ranking_positives')})"


def challengers(expression: str) -> str:
    return f"max by (partition, challenger) ({expression})"


def mean(name: str, by: str = "") -> str:
    """The plain mean over the partitions where it is defined."""
    return f"avg by ({by}) (max by (partition, {by}) ({series(name)} > -Inf))"


def quantiles(buckets: str) -> dict[str, str]:
    return {"median": f"histogram_quantile(0.5, {buckets})", "p99": f"histogram_quantile(0.99, {buckets})"}


def of_stream(name: str) -> str:
    return f"driftline_{name}{{{STREAM}}}"


def of_instances(name: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({of_stream(name)}[$__rate_interval]))"


def query(expression: str, legend: str = "", ref: str = "A") -> prometheus.Dataquery:
    return (
        prometheus.Dataquery().datasource(SOURCE).expr(expression).legend_format(legend).ref_id(ref).range()
    )


def tile(
    title: str, expression: str, unit: str, description: str, colours: dict[float | None, str]
) -> stat.Panel:
    steps = [model.Threshold(value, colour) for value, colour in colours.items()]
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .with_target(
            query(expression, "{{figure}}").instant()
        )  # a dead service must show no data, not its last value
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .color_mode(options.BigValueColorMode.VALUE)
        .graph_mode(options.BigValueGraphMode.NONE)
        .thresholds(dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps))
        .unit(unit)
        .span(3)
        .height(4)
    )


def named(panel: stat.Panel) -> stat.Panel:
    return panel.text_mode(options.BigValueTextMode.VALUE_AND_NAME)


def chart(title: str, unit: str, queries: dict[str, str], span: int = 8) -> timeseries.Panel:
    targets = [query(text, legend, chr(ord("A") + n)) for n, (legend, text) in enumerate(queries.items())]
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    return (
        timeseries.Panel()
        .title(title)
        .datasource(SOURCE)
        .targets(list(targets))
        .legend(legend.placement(options.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
        .show_points(options.VisibilityMode.NEVER)
        .line_width(2)
        .unit(unit)
        .span(span)
        .height(8)
    )


def table(title: str, expression: str, description: str) -> tables.Panel:
    target = query(expression).instant().format(PromQueryFormat.TABLE)
    panel = tables.Panel().title(title).description(description).datasource(SOURCE).with_target(target)
    return panel.no_value("None").span(8).height(8)


def scores(title: str, buckets: str) -> heatmap.Panel:
    target = query(buckets, "{{le}}").format(PromQueryFormat.HEATMAP)
    return heatmap.Panel().title(title).datasource(SOURCE).with_target(target).span(8).height(8)


def stacked(panel: timeseries.Panel) -> timeseries.Panel:
    return panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL)).fill_opacity(40).min(0)


def stepped(panel: timeseries.Panel) -> timeseries.Panel:
    return panel.line_interpolation(options.LineInterpolation.STEP_AFTER).decimals(0).min(0)


def marks(level: str, colour: str) -> dashboard.AnnotationQuery:
    expression = rate("drift_signals_total", "", f'level="{level}"') + " > 0"
    return (
        dashboard.AnnotationQuery()
        .name(level.capitalize())
        .datasource(SOURCE)
        .expr(expression)
        .step("15s")
        .title_format(level.capitalize())
        .icon_color(colour)
        .filter(dashboard.AnnotationPanelFilter().ids([QUALITY_ID, LAYERS_ID, NODES_ID, VOTES_ID]))
    )


def selector(label: str, of: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(SOURCE)
        .query(f"label_values({of}, {label})")
        .refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
    )


QUALITY_ID, LAYERS_ID, NODES_ID, VOTES_ID = 1, 2, 3, 4
ACCURACY, BASELINES = recent("accuracy"), recent("baseline_accuracy", "baseline")
RMSE, BASELINE_RMSE, COVERAGE = recent_root("rmse"), recent_root("baseline_rmse"), recent("coverage")
RANKING, GUESSING = mean("average_precision"), mean("baseline_average_precision")
QUALITY = by_kind(("average precision", RANKING), ("RMSE", RMSE), ("accuracy", ACCURACY))
BASELINE = by_kind(
    ("guessing", GUESSING), ("the mean label", BASELINE_RMSE), ("a trivial rule", f"max({BASELINES})")
)
GAIN = by_kind(
    ("more average precision", f"{RANKING} - {GUESSING}"),
    ("less RMSE", f"1 - {RMSE} / ({BASELINE_RMSE} > 0)"),
    ("more accuracy", f"{ACCURACY} - max({BASELINES})"),
)
SECOND = by_kind(("recall", mean("corrected_recall")), ("coverage", COVERAGE), ("kappa", recent("kappa")))
DRIFTS = series("drift_signals_total", 'level="drift"')
CLASS_HITS = rate("class_correct_total", "class")
VOTES = f"{gauge('layer_vote', 'layer')} / scalar(count(max by (partition) ({series('network_layers')})))"
SENT = rate("class_sent_total", "class")
LEAD, UNCERTAINTY = series("challenger_lead"), f"({series('challenger_lead_uncertainty')} < +Inf)"
WEIGHTED_SHIFTS = f"avg by (feature) ({series('feature_shift')} * {series('feature_importance')})"
MEMORY = f"process_resident_memory_bytes and on (job, instance) driftline_ready{{{STREAM}}}"

# fmt: off
ROWS = {
    "Health": [
        named(tile("Quality", QUALITY, "none",
                   "Average precision with --positive-label, RMSE for a number, and otherwise accuracy.",
                   {None: "text"})).decimals(3),
        named(tile("Baseline", BASELINE, "none", "The same figure without a model.", {None: "text"})).decimals(3),
        named(tile("Lead over the baseline", GAIN, "percentunit", "Below zero the model is not working.",
                   {None: "red", -0.01: "orange", 0.0: "green"})).decimals(1),
        named(tile("Also", SECOND, "percentunit",
                   "Recall, corrected for late reports; the share of labels from q10 to q90; or kappa.",
                   {None: "text"})).decimals(1),
        tile("Drifts in the last hour", f"round(max(increase({DRIFTS}[1h])))", "short",
             "On the partition that has had most.", {None: "green", 5: "orange"}),
        tile("Labels joined", rate("labels_total", "", 'outcome="joined"'), "rowsps",
             "The model learns only while labels come.", {None: "orange", 1e-9: "green"}),
        tile("Lag", f"sum({gauge('consumer_lag', 'input')})", "short",
             "Offsets still to process.", {None: "green", 10_000: "orange"}),
        tile("Ready instances", f"sum(driftline_ready{{{STREAM}}}) or vector(0)", "short",
             "In the group, with every partition restored.", {None: "red", 1: "green"}),
        chart("Quality against the baseline", "none",
              {"{{figure}}": QUALITY, "baseline: {{figure}}": BASELINE}, span=24).id(QUALITY_ID).min(0),
    ],
    "A rare class": [
        chart("Precision and recall, corrected for late reports", "percentunit",
              {"precision": mean("corrected_precision"), "recall": mean("corrected_recall")}).max(1),
        chart("Flag rate and threshold", "percentunit",
              {"flag rate": f"{rate('flagged_total')} / ({rate('predictions_total')} > 0)",
               "threshold": mean("threshold")}).min(0),
        chart("Predicted ÷ actual positives, corrected for late reports", "none",
              {"calibration ratio": mean("corrected_calibration_ratio")}).min(0),
        chart("Estimated and measured precision and recall", "percentunit",
              {"estimated precision": mean("estimated_precision"), "measured precision": mean("precision"),
               "estimated recall": mean("estimated_recall"), "measured recall": mean("recall")}).max(1),
        chart("AUC and average precision", "none", {"AUC": mean("auc"), "average precision": RANKING}).max(1),
        chart("Calibration error", "none", {"calibration error": mean("calibration_error")}).min(0),
    ],
    "A number": [
        chart("Errors", "none", {"RMSE": RMSE, "MAE": recent("mae"), "bias": recent("bias")}, span=6),
        chart("Labels from q10 to q90, which should be 80%", "percentunit", {"coverage": COVERAGE}, span=6).max(1),
        chart("Width from q10 to q90", "none",
              {"latest predictions": mean("prediction_interval_width"), "scored ones": recent("interval_width")},
              span=6).min(0),
        chart("Mean of the latest predictions", "none", {"mean": mean("prediction_mean")}, span=6),
    ],
    "Classes": [
        chart("Accuracy", "percentunit",
              {"measured": ACCURACY, "estimated": mean("estimated_accuracy"), "{{baseline}}": BASELINES}).max(1),
        chart("Precision", "percentunit",
              {"{{class}}": f"{CLASS_HITS} / ({rate('class_predictions_total', 'class')} > 0)"}).max(1),
        chart("Recall", "percentunit",
              {"{{class}}": f"{CLASS_HITS} / ({rate('class_labels_total', 'class')} > 0)"}).max(1),
        chart("Kappa and log loss", "none", {"kappa": recent("kappa"), "log loss": recent("log_loss")}),
        stacked(chart("Predictions by class", "percentunit",
                      {"{{class}}": f"{SENT} / scalar(sum({SENT}))"})).max(1),
        scores("Scores", rate("prediction_score_bucket", "le")),
    ],
    "Before the labels": [
        stacked(stepped(chart("Open findings", "short", {"{{kind}}": gauge("findings", "kind")}))),
        chart("Input events and empty rows a minute", "short",
              {"{{change}}": f"60 * {rate('input_events_total', 'change')}",
               "empty rows": f"60 * {rate('empty_rows_total')}"}),
        chart("Shift of the inputs, weighted by use", "none",
              {"all features": mean("input_shift"), "{{feature}}": f"topk(5, {WEIGHTED_SHIFTS})"}).min(0),
        table("Broken inputs", gauge("input_broken", "feature, change"),
              "Each feature with an open finding, and on how many partitions."),
        chart("Age of the rows behind each figure", "s", {"{{figure}}": mean("quality_age_seconds", "figure")}),
    ],
    "Challengers": [
        chart("Lead over the live model, in log loss or squared error", "none",
              {"{{challenger}} {{partition}}": challengers(f"{LEAD} > -Inf"),
               "{{challenger}} {{partition}}, at least": challengers(f"{LEAD} - {UNCERTAINTY}"),
               "{{challenger}} {{partition}}, at most": challengers(f"{LEAD} + {UNCERTAINTY}")}, span=12),
        stacked(stepped(chart("Partitions by live model", "short",
                              {"{{model}}": gauge("live_model_info", "model")}, span=6))),
        stepped(chart("Promotions", "short", {"promotions": gauge("promotions_total")}, span=6)),
    ],
    "Shared model and replicas": [
        chart("Age of the model in use", "s",
              {"{{instance}}": of_stream("shared_model_age_seconds"),
               "replica {{instance}}": of_stream("score_model_age_seconds")}, span=6).min(0),
        chart("Trainer", "short",
              {"lag, in offsets": f"max({of_stream('trainer_lag')})",
               "labels not yet in the model": f"sum({of_stream('shared_model_unlearned_labels')})",
               "partitions that wait": f"sum({of_stream('shared_model_waiting_partitions')})"}, span=6).min(0),
        stacked(chart("Requests", "reqps", {"{{code}}": of_instances("score_requests_total", "code")}, span=6)),
        chart("Request time", "s", quantiles(of_instances("score_request_duration_seconds_bucket", "le")), span=6),
    ],
    "Network": [
        stepped(chart("Layers", "short", each_partition("network_layers"))).id(LAYERS_ID),
        stepped(chart("Nodes", "short", each_partition("network_nodes"))).id(NODES_ID),
        stacked(chart("Votes, mean of the partitions", "percentunit", {"layer {{layer}}": VOTES})).id(VOTES_ID),
        stacked(chart("Nodes per layer", "short", {"layer {{layer}}": gauge("layer_nodes", "layer")})),
        chart("Changes of structure a minute", "short",
              {"{{change}}": f"60 * {rate('structure_changes_total', 'change')}"}),
        chart("Values left unlearned by a cap", "ops", {"{{kind}}": rate("overflow_total", "kind")}),
    ],
    "Join": [
        stacked(chart("Labels", "rowsps", {"{{outcome}}": rate("labels_total", "outcome")}, span=6)),
        stacked(chart("Rows", "rowsps", {"{{outcome}}": rate("rows_total", "outcome")}, span=6)),
        chart("Waiting", "short", {"rows": gauge("pending_rows"), "labels": gauge("pending_labels")}, span=6),
        chart("Label delay", "s", quantiles(rate("label_delay_seconds_bucket", "le")), span=6),
    ],
    "Service": [
        chart("Predictions", "rowsps", {"predictions": rate("predictions_total")}).min(0),
        chart("Prediction latency", "s", quantiles(rate("prediction_latency_seconds_bucket", "le"))),
        chart("Lag", "short", {"{{input}}": gauge("consumer_lag", "input")}).min(0),
        chart("Commit time", "s", quantiles(of_instances("commit_duration_seconds_bucket", "le"))),
        chart("Restore time, mean since each start", "s",
              {"{{instance}}": f"driftline_restore_duration_seconds_sum{{{STREAM}}}"
                               f" / (driftline_restore_duration_seconds_count{{{STREAM}}} > 0)"}),
        chart("Unused input and failures", "ops",
              {"dead letters: {{reason}}": rate("dead_letters_total", "reason"),
               "skipped: {{reason}}": rate("skipped_messages_total", "reason"),
               "wrong times": rate("wrong_times_total"),
               "skipped offsets": rate("skipped_offsets_total"),
               "aborted transactions": of_instances("transaction_aborts_total")}),
        chart("State", "bytes",
              {"in Kafka": gauge("state_bytes"), "on disk": gauge("disk_bytes"), "waiting": gauge("pending_bytes")}),
        chart("Entities", "short",
              {"with a history": gauge("entities"),
               "evicted an hour": f"3600 * {rate('entities_evicted_total')}"}).min(0),
        chart("Memory", "bytes", {"{{instance}}": MEMORY}).min(0),
    ],
}
# fmt: on


def build() -> model.Dashboard:
    partitions = selector("partition", f"driftline_predictions_total{{{STREAM}}}")
    board = (
        dashboard.Dashboard("Driftline")
        .uid("driftline")
        .tags(["driftline"])
        .time("now-15m", "now")
        .refresh("5s")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(selector("stream", "driftline_ready").sort(model.VariableSort.ALPHABETICAL_ASC))
        .with_variable(
            partitions.multi(True)
            .include_all(True)
            .all_value(".*")
            .sort(model.VariableSort.NUMERICAL_ASC)
            .current(model.VariableOption(selected=True, text=["All"], value=["$__all"]))
        )
        .annotations([marks("drift", "red"), marks("warning", "orange")])
    )
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title))
        for panel in panels:
            board.with_panel(panel)
    built = board.build()
    for number, placed in enumerate(built.panels or [], 10):
        placed.id_val = placed.id_val or number
    return built


if __name__ == "__main__":
    print(JSONEncoder(sort_keys=True, indent=1).encode(build()))
