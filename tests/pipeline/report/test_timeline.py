from driftline.pipeline.report.timeline import MAX_POINTS, Timeline
from tests.pipeline.status_examples import event, status


def test_a_long_run_is_thinned_and_keeps_its_shape():
    timeline = Timeline("adl")
    for batch in range(1, 5_001):  # all right up to label 250,000, then all wrong
        confusion = ((min(batch, 2_500) * 100, max(batch - 2_500, 0) * 100), (0, 0))
        events = [event("warning", batch * 100)] + [event("drift", 250_050)] * (batch == 2_501)
        timeline.record(status(confusion), events)

    assert MAX_POINTS / 2 <= len(timeline.points) <= MAX_POINTS
    assert timeline.points[-1].labels == 500_000
    assert len(timeline.marks("warning")) <= MAX_POINTS
    assert timeline.marks("drift") == [250_050]
    curves = timeline.curves()
    assert set(curves.model[curves.labels <= 250_000]) == {1}
    assert set(curves.model[curves.labels > 250_000 + 2 * curves.window]) == {0}
    assert (set(curves.majority), set(curves.last_label)) == ({0.5}, {0.25})


def test_a_loaded_model_starts_at_zero():
    timeline = Timeline("adl")
    timeline.record(status(model_version=9_100), [event("drift", 9_040)])
    assert (timeline.points[0].labels, timeline.marks("drift")) == (100, [40])
