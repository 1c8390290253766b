"""What the deployment files say."""

import json
import shutil

import yaml

from tests.support import ROOT, unavailable

DEPLOY = ROOT / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
KUBERNETES = {
    one["kind"]: one for one in yaml.safe_load_all((DEPLOY / "kubernetes/driftline.yaml").read_text())
}
REPLICAS = {one["kind"]: one for one in yaml.safe_load_all((DEPLOY / "kubernetes/score.yaml").read_text())}
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/driftline.json").read_text())


def tool(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


def panel_queries(stream, partition=".*", interval="1m"):
    """Each panel's title with its queries, filled in as Grafana would."""
    texts = {panel["title"]: [] for panel in DASHBOARD["panels"] if panel["type"] != "row"}
    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", []):
            texts[panel["title"]].append(fill(target["expr"], stream, partition, interval))
    return texts


def fill(query, stream, partition=".*", interval="1m"):
    return (
        query.replace("$stream", stream)
        .replace("$partition", partition)
        .replace("$__rate_interval", interval)
    )
