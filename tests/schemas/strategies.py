from hypothesis import strategies as st

from driftline.schemas.records.times import TIMES

ids = st.text(min_size=1, max_size=6) | st.just("r" * 200)
times = st.integers(TIMES.start, TIMES.stop - 1)
longs = st.integers(-(2**63), 2**63 - 1)
names = st.sampled_from(["a", "b", "0", "é", "", "a.b", "id", "n" * 70]) | st.text(max_size=4)
values = st.none() | st.floats() | longs | st.booleans() | st.text(max_size=4)
rows = st.dictionaries(names, values, max_size=6) | st.lists(st.none() | st.floats(), max_size=6)
labels = (
    st.text(min_size=1, max_size=4) | longs | st.floats(allow_nan=False, allow_infinity=False) | st.booleans()
)

records = {
    "features": st.fixed_dictionaries({"id": ids, "features": rows}, optional={"event_time": times}),
    "labels": st.fixed_dictionaries({"id": ids, "label": labels}, optional={"event_time": times}),
}

_splices = st.binary(max_size=3) | st.sampled_from(
    [b"\x00", b"\x01", b"\x02", b"\xff" * 9 + b"\x01", b"\xfe\xff\x7f"]
)


@st.composite
def damaged(draw, messages):
    """A message with a few bytes changed, added or lost."""
    message = draw(messages)
    for _ in range(draw(st.integers(0, 2))):
        at = len(message) - draw(st.integers(0, len(message)))
        message = message[:at] + draw(_splices) + message[at + draw(st.integers(0, 2)) :]
    return message
