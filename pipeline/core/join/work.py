"""What the join's kernels take and give in one call."""

from typing import NamedTuple

import numpy as np

from driftline.models.numeric.arrays import Ints, Records
from driftline.pipeline.core.join.index import JoinIndex
from driftline.pipeline.core.join.rules import Rules
from driftline.pipeline.core.join.stream_time import StreamClock
from driftline.pipeline.core.status import LABEL_OUTCOMES, ROW_OUTCOMES

JOINED, DEFAULTED, EXPIRED, EVICTED, REPEATED, UNSAMPLED, IGNORED = range(len(ROW_OUTCOMES))
(
    LABEL_JOINED,
    LABEL_DUPLICATE,
    LABEL_CONFLICT,
    LABEL_UNMATCHED,
    LABEL_UNSAMPLED,
    LABEL_CORRECTED,
    LABEL_IGNORED,
) = range(len(LABEL_OUTCOMES))

# Why a kernel returns. After any but the first it is called again, if there are more messages.
(
    AT_LIMIT,
    AT_END,  # of the messages
    CHECK_IS_DUE,  # of the reports
    TIME_FELL,
    COLD_MAY_BE_DUE,
    NEEDS_OLDEST_ROWS,  # for a cap to evict
    NEEDS_OLDEST_LABELS,
    ADMISSION_CHANGED,  # its finding opened or closed
    GO_ON,  # only between kernels
) = range(9)

# `value` is a row's size in bytes, or a label's class.
MESSAGE = np.dtype(
    [("is_label", "?"), ("id", "u8"), ("time", "i8"), ("value", "i8"), ("wall_time", "i8")], align=True
)
# One of `Updates`. `row` is a position among the batch's rows, or ~slot for a row from an earlier batch. `at` is the
# event time that caused it.
UPDATE = np.dtype(
    [
        ("id", "u8"),
        *((name, "i8") for name in ("row", "number", "after", "time", "stream_time", "at")),
        *((name, "i8") for name in ("outcome", "label", "previous", "label_time")),
        *((name, "?") for name in ("is_default", "is_learned", "is_scored")),
    ],
    align=True,
)
COUNTS = np.dtype(
    [
        ("rows", "i8", len(ROW_OUTCOMES)),
        ("labels", "i8", len(LABEL_OUTCOMES)),
        ("predictions", "i8"),
        ("pending_bytes", "i8"),
        ("early", "i8"),  # how many entries have entered that queue
        ("settled", "i8"),
        # A SETTLED entry whose window starts earlier, or whose number is lower, is as good as forgotten.
        ("remembered_start", "i8"),
        ("remembered_number", "i8"),
        ("evicted_arrival", "i8"),  # of the latest row that a cap dropped
    ]
)
PROGRESS = np.dtype(
    [
        *((name, "i8") for name in ("messages", "rows", "labels", "updates", "delays", "reports", "bytes")),
        ("has_ticked", "i8"),  # whether stream time has already counted the next message
        ("expiries", "i8"),  # since then
    ]
)


class CallLimits(NamedTuple):
    max_bytes: int  # for the rows that it predicts or updates
    extra_row_bytes: int  # what an earlier row may have grown by, now that there are more classes
    max_rows: int  # it stops right after predicting this many
    until: int  # windows end as if stream time were at least this


class Work(NamedTuple):
    """`counts`, `progress`, `pace`, `cold` and `admission` each hold a single record."""

    ids: JoinIndex
    clock: StreamClock
    rules: Rules
    limits: CallLimits
    counts: Records
    progress: Records
    pace: Records  # see reports.py
    cold: Records  # see store/table.py
    admission: Records
    updates: Records
    delays: Ints  # per label joined, the milliseconds since its row
    ages: Ints  # per report, the stream time since its row
    label_outcomes: Ints
    slots: Ints  # per row of the batch, the slot in which it still waits, or NONE
    arrivals: Ints  # per row of the batch, the stream time at which it began to wait, or MIN_STREAM_TIME
    times: Ints  # per row of the batch, its time, corrected if that leapt into the future
