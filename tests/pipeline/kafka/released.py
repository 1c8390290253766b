"""Streams that a release served, and was killed on. A fixture is never written again.

Each is a zip of topics as [partition, offset, key, value] and any headers, from `serve` with kalman-adl on Apache
Kafka, and its name ends in the release's format. The release stopped cleanly partway through generated rows with
late labels, and on its next run was killed with SIGKILL after a few commits. So the state has a snapshot, waiting
rows and a changelog to redo, and under `--repartition` there are copies that no task has read.

`facts.json` has the accuracy and the log loss of the predictions that the release itself then went on to make.
In all but `killed-1` and `repartitioned-1` it also has the flags, and the ids that those figures cover.
"""

import json
import zipfile
import zlib
from base64 import b64decode
from collections import defaultdict
from pathlib import Path

from driftline.models.storage.container import pack, unpack
from driftline.pipeline.kafka.client.offsets import topic_ids
from driftline.pipeline.kafka.topics.names import Topics, ensure_topic

FIXTURES = Path(__file__).parent / "fixtures"


def install(rig, name):
    """Put a fixture's topics on the broker as the rig's stream, and give its facts. The group has no offsets."""
    with zipfile.ZipFile(FIXTURES / f"{name}.zip") as archive:
        topics = {Path(file).stem: json.loads(archive.read(file)) for file in archive.namelist()}
    facts, stream = topics.pop("facts"), rig.topics.stream
    counts = {suffix: 1 + max(record[0] for record in records) for suffix, records in topics.items()}
    counts |= dict.fromkeys(("events", "dead-letters"), counts["state"]) | facts.get("partitions", {})
    for suffix, count in counts.items():
        config = {"cleanup.policy": "compact"} if suffix in ("state", "models") else {}
        ensure_topic(rig.cluster, f"{stream}.{suffix}", partitions=count, create=True, config=config)

    for records in topics.values():
        for record in records:
            record[2:4] = map(_bytes, record[2:4])
    old_ids = facts.get("topic_ids") or _ids_in_manifest(topics["state"])
    new_ids = topic_ids(rig.cluster, [f"{stream}.{suffix}" for suffix in old_ids])
    names = {facts["stream"]: stream} | {
        old: new_ids[f"{stream}.{suffix}"] for suffix, old in old_ids.items()
    }
    _rename_in_state(topics["state"], names)
    _produce(rig, topics)
    rig.format, rig.topics = "avro", Topics.of(stream, create=False)
    return facts | {"predicted": {record[2].decode() for record in topics["predictions"]}}


def _bytes(text):
    return None if text is None else b64decode(text)


def _ids_in_manifest(records):
    manifest = next(value for _, _, key, value in records if key == b"manifest")
    return {topic.split(".")[1]: one for topic, one in unpack(manifest)["progress"]["topic_ids"].items()}


def _rename_in_state(records, names):
    """The names and ids of the topics are all that differs on this broker."""

    def renamed(node):
        if isinstance(node, dict):
            return {renamed(key): renamed(value) for key, value in node.items()}
        if isinstance(node, list):
            return list(map(renamed, node))
        for old, new in names.items() if isinstance(node, str) else ():
            node = node.replace(old, new)
        return node

    def repacked(blob):
        return pack(renamed(unpack(blob))) if any(old.encode() in blob for old in names) else blob

    changelogs = {
        unpack(value).get("changelog", {}).get("series") for _, _, key, value in records if key == b"manifest"
    }
    for record in records:
        key, value = record[2].decode(), record[3]
        if key != "manifest" and key.split("/")[0] not in changelogs:
            continue
        if value[0] == 1:  # small changelog records are parts of one deflate stream, which this one starts
            inflater, deflater = zlib.decompressobj(), zlib.compressobj()
        if value[0] in (1, 2):
            plain = repacked(inflater.decompress(value[1:]))
            record[3] = value[:1] + deflater.compress(plain) + deflater.flush(zlib.Z_SYNC_FLUSH)
        else:
            record[3] = repacked(value)


def _produce(rig, topics):
    """The offsets that the state names must hold. A gap is a transaction's marker, so each ends one here too."""
    transactions = defaultdict(list)
    for suffix, records in topics.items():
        counts = defaultdict(int)
        for partition, offset, *message in records:
            markers = 0 if suffix in ("state", "predictions") else offset - counts[partition]
            transactions[markers].append((f"{rig.topics.stream}.{suffix}", partition, *message))
            counts[partition] += 1
    producer = rig.cluster.producer({"transactional.id": f"{rig.group}.fixture", "retry.backoff.ms": 5})
    producer.init_transactions(60)
    for _, messages in sorted(transactions.items()):
        producer.begin_transaction()
        for topic, partition, key, value, *headers in messages:
            headers = [(name, _bytes(text)) for some in headers for name, text in some]
            producer.produce(topic, value, key, partition, headers=headers)
        producer.commit_transaction(60)
