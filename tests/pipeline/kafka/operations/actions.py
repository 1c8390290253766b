"""What an operator does to a running stream. Each action leaves it running, with more input to process."""

import re
import time

from driftline.models.files import load_models
from driftline.models.storage.container import pack
from driftline.pipeline.kafka.topics.names import partition_count
from tests.pipeline.kafka.operations.stream import DECISIONS
from tests.support import eventually


def _stop(stream):
    """For a repair, which is now and then made after the offsets have expired."""
    stream.stop()
    if stream.draw.random() < 0.4:
        stream.rig.expire_offsets()


def _resume(stream):
    stream.wave()
    stream.start()


def _exported(stream, name="now.model"):
    stream.rig.command("model", "export", path := stream.rig.logs / name)
    return load_models(path)


def _expect_version(stream, version):
    """Of a stream that has stopped with every label learned."""
    partitions = stream.status()
    assert stream.version(partitions) == version
    stream.unjoined_steps = version - sum(one["labels"]["joined"] for one in partitions)
    stream.check_replica_of_stopped_stream()


def kill(stream):
    for _ in range(stream.draw.randint(1, 4)):
        stream.wave(rows=60)
        time.sleep(stream.draw.random() / 10)
    victim = stream.instances[number := stream.draw.randrange(len(stream.instances))]
    victim.kill()
    victim.join()
    stream.wave()
    stream.instances[number] = stream.start_one(number)


def restart_with_other_flags(stream):
    stream.wave()
    stream.stop()
    stream.is_terse = stream.draw.random() < 0.5
    if not stream.is_terse:
        stream.decision, stream.history = stream.draw.choice(DECISIONS), stream.draw.choice(["7d", "9d", ""])
    _resume(stream)


def switch_mode(stream):
    """To a shared model, which is the one switch that there is."""
    stream.stop()
    if not stream.is_shared:
        first = _exported(stream)[0].version
        stream.unjoined_steps = first - sum(one["labels"]["joined"] for one in stream.status())
        stream.layout = ["--shared-model", *(one for one in stream.layout if one != "--separate-models")]
    stream.is_terse = False
    _resume(stream)


def _start_over(stream):
    stream.check_replica_of_stopped_stream()
    if stream.draw.random() < 0.4:
        stream.rig.expire_offsets()
    stream.unjoined_steps, stream.is_terse = 0, False


def reset(stream):
    _stop(stream)
    _reset(stream)


def _reset(stream):
    stream.rig.command("reset", "--yes")
    _start_over(stream)
    stream.audience.counts.clear()
    stream.earlier_rows, stream.earlier_labels = set(), set()
    stream.reads_ref = stream.draw.random() < 0.3
    stream.recovered = set(stream.traffic.unreadable) if stream.reads_ref else set()
    _resume(stream)


def reset_keeping_offsets(stream):
    stream.wave(with_labels=False)  # so that it stops with rows that are copied and not yet read
    _stop(stream)
    predicted = sum(one["predictions"] for one in stream.status()) + len(stream.earlier_rows)
    eventually(lambda: stream.audience.listen() or len(stream.audience.counts) >= predicted)
    stream.earlier_rows, stream.earlier_labels = set(stream.audience.counts), set(stream.traffic.labels)
    stream.rig.command("reset", "--yes", "--keep-offsets")
    _start_over(stream)
    _resume(stream)


def lose_the_state(stream):
    """It must not start afresh by itself."""
    _stop(stream)
    rig = stream.rig
    count = partition_count(rig.cluster, rig.topics.state)
    stream.close_clients()
    rig.delete("state")
    rig.create("state", count, cleanup_policy="compact")
    stream.is_terse = False
    refused = stream.start_one(0)
    refused.join(120)
    refused.kill()
    assert refused.exitcode == 1 and "is gone" in refused.log(), refused.log()
    _reset(stream)


def restore(stream):
    backup = _exported(stream, "backup.model")
    stream.wave()
    stream.settle()
    _stop(stream)
    stream.rig.command("model", "restore", stream.rig.logs / "backup.model", "--yes")
    assert [pack(one.snapshot()) for one in _exported(stream)] == [pack(one.snapshot()) for one in backup]
    _expect_version(stream, sum(one.version for one in backup))
    _resume(stream)


def rewind(stream):
    """Of the last wave's labels, or of any earlier stretch, to which the history may not reach."""
    traffic, first = stream.traffic, stream.traffic.now + 1
    stream.wave()
    stream.settle()
    _stop(stream)
    is_recent, before = stream.draw.random() < 0.6, _exported(stream)
    if not is_recent:
        first = stream.draw.choice(sorted(traffic.labels.values()))
    last = min(first + 10_000, traffic.now - 1)
    output = stream.rig.command(
        "model", "rewind", "--yes", "--ignore-labels", f"{first}..{last}", status=(0, 2)
    )
    if "is rewound" not in output:
        assert not (is_recent and stream.history), output
        assert ("does not reach back" if stream.history else "history") in output, output
        assert [pack(one.snapshot()) for one in _exported(stream)] == [pack(one.snapshot()) for one in before]
        return _resume(stream)
    left_out = sum(map(int, re.findall(r"leave out (\d+)", output)))
    version = sum(one.version for one in _exported(stream))
    if stream.mode.default_label is None and is_recent:
        bad = {id for id, time in traffic.labels.items() if first <= time <= last} - stream.earlier_rows
        assert (left_out, version) == (len(bad), sum(one.version for one in before) - len(bad)), output
    _expect_version(stream, version)
    return _resume(stream)


def promote(stream):
    """Both models have learned the same labels, unless one was restored or began later."""
    is_stopped = stream.draw.random() < 0.5
    if is_stopped:
        _stop(stream)
    before = stream.status()
    name = before[0]["challengers"][0]["name"]
    stream.rig.command("model", "promote", name, "--yes")
    after = stream.status()
    assert {one["model_name"] for one in after} == {name}
    stream.unjoined_steps += stream.version(after) - stream.version(before)
    if is_stopped:
        stream.check_replica_of_stopped_stream()
        stream.rig.expire_offsets()
        _resume(stream)
        stream.settle()
        assert {one["model_name"] for one in stream.status()} == {name}
    stream.wave()


def redrive(stream):
    """With the mapping that reads every row. It is run twice, and the offsets may expire in between."""
    stream.stop()
    stream.reads_ref, stream.recovered = True, set(stream.traffic.unreadable)
    stream.start()
    stream.rig.command("redrive", "--format", "json")
    stream.settle()
    _stop(stream)
    assert "Sent 0 " in stream.rig.command("redrive", "--format", "json")
    stream.reads_ref = stream.draw.random() < 0.3
    _resume(stream)


def add_partitions(stream):
    is_direct = not stream.has_copies() and len(stream.status()) > 1
    if is_direct:  # the keys move, so that a label that is still to come would miss its row
        stream.traffic.all_labels()
        stream.settle()
    _stop(stream)
    stream.rig.add_partition("features", "labels")
    if is_direct:
        stream.rig.add_partition("state", "models", "outcomes")
    stream.traffic.add_partition()
    _resume(stream)


def expire_offsets(stream):
    stream.wave()
    stream.stop()
    stream.rig.expire_offsets()
    _resume(stream)


ACTIONS = [
    *(
        kill,
        kill,
        restart_with_other_flags,
        restart_with_other_flags,
        switch_mode,
        reset,
        reset_keeping_offsets,
    ),
    *(lose_the_state, restore, rewind, rewind, promote, redrive, add_partitions, expire_offsets),
]
