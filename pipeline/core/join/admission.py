"""Under --max-state-bytes, decides which new rows are held: a share of the ids, so that no label is favoured.

Up to half of the limit all are. Beyond that the share is the one whose rows would just fill the limit, given how
fast rows come and how long they stay. It shrinks with the room that is left, so that some are held at all times.
"""

import numpy as np

from driftline.models.numeric.arrays import Records
from driftline.models.numeric.jit import inlined, inner_kernel
from driftline.pipeline.core.join.index import NONE
from driftline.pipeline.core.join.report_watch import RECOVERED, LabelEvent
from driftline.pipeline.core.join.rules import DRAWS, Rules

STATE_LIMIT = "state_limit"

ADMISSION = np.dtype(
    [
        ("share", "<f8"),
        # Sums that fade over a quarter of the window.
        ("offered_bytes", "<f8"),
        ("settled_bytes", "<f8"),
        ("elapsed", "<f8"),
        ("offered_at", "<i8"),
        ("refused_at", "<i8"),
        ("limited_at", "<i8"),
        ("is_limited", "<i8"),  # whether the finding is open
    ]
)


def new_admission() -> Records:
    admission = np.zeros(1, ADMISSION)
    admission["share"] = 1
    return admission


@inlined
def is_in_share(admission: np.void, id_hash: np.uint64) -> bool:
    # Mixed anew, so that it is independent of --train-sample and of the drawn ages.
    return bool((id_hash * np.uint64(0xD6E8FEB86659FD93)) >> np.uint64(32) < admission["share"] * DRAWS)


@inner_kernel
def admit(admission: np.void, rules: Rules, row: np.void, held: int, now: int) -> bool:
    """`held` is the bytes that the waiting rows count for."""
    window, limit = float(rules.window), float(rules.max_held_bytes)
    step = min(max(now - admission["offered_at"], 0), window) if admission["offered_bytes"] else 0.0
    kept, admission["offered_at"] = window / (window + 4 * step), now
    admission["offered_bytes"] = kept * admission["offered_bytes"] + row["value"]
    admission["elapsed"] = kept * admission["elapsed"] + step
    admission["settled_bytes"] *= kept
    if admission["share"] < 1 or 2 * held > limit:
        turnover = admission["elapsed"] / window  # how often the waiting rows were replaced in that time
        if rules.default_label == NONE:  # then a label ends a row's wait
            turnover = max(turnover, admission["settled_bytes"] / max(held, 1))
        # 1 at half of the limit, and 0 at the limit
        room = min(max(2 - 2 * held / limit, 0.0), 1.0)
        admission["share"] = min(limit * turnover * room / admission["offered_bytes"], 1.0)
    if held + row["value"] <= limit and is_in_share(admission, row["id"]):
        if admission["is_limited"] and now - admission["refused_at"] > window / 4:
            admission["is_limited"] = 0
        return True
    if not admission["is_limited"]:
        admission["is_limited"], admission["limited_at"] = 1, now
    admission["refused_at"] = now
    return False


def limit_event(admission: np.void, now: int) -> LabelEvent:
    """That the finding is open, or else that it has just closed."""
    if not admission["is_limited"]:
        return LabelEvent(RECOVERED, now, "All new rows fit in --max-state-bytes again.")
    detail = (
        f"A whole window of rows does not fit in --max-state-bytes, so {admission['share']:.1%} of the new rows are "
        "held and learned, chosen by their ids. All are predicted, but entities' histories miss the reports and "
        "the repeats of the others. Raise the limit to learn from more."
    )
    return LabelEvent(STATE_LIMIT, int(admission["limited_at"]), detail)
