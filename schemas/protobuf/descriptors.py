"""Turns .proto text into descriptors with protoc, and knows the files that a schema may import unasked."""

import subprocess
import sys
from base64 import b64decode
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

Files = dict[str, FileDescriptorProto]  # by name, and each after those that it imports

# The modules of the files that Confluent's serializers import without registering them.
_BUILT_IN = {
    "google.protobuf": "any api descriptor duration empty field_mask struct timestamp type wrappers",
    "google.type": "calendar_period color date datetime dayofweek decimal expr fraction interval latlng money "
    "month phone_number postal_address quaternion timeofday",
    "confluent_kafka.schema_registry.confluent": "meta type.decimal types.decimal type.variant",
}
_COMPILE_SECONDS = 60


@cache
def built_in_files() -> Files:
    files: Files = {}

    def add(file: FileDescriptor) -> None:
        for dependency in file.dependencies:
            add(dependency)
        files.setdefault(file.name, FileDescriptorProto.FromString(file.serialized_pb))

    for package, names in _BUILT_IN.items():
        for name in names.split():
            add(import_module(f"{package}.{name}_pb2").DESCRIPTOR)
    return files


def from_file(path: Path) -> Files:
    """A .proto file or a descriptor set. The schema itself is the last of the result."""
    if path.suffix == ".proto":
        # An import is relative to the root of its project, which may be any folder above the file.
        return _compile(path.name, path.resolve().parents, built_in_files())
    try:
        files = {file.name: file for file in FileDescriptorSet.FromString(path.read_bytes()).file}
    except DecodeError:
        files = {}
    if not files:
        raise ValueError("not an Avro schema or a Protobuf descriptor set")
    return files


def from_texts(texts: Mapping[str, str]) -> Files:
    """A registry's schemas by the names they are imported as. Each is .proto text, or a descriptor in base64."""
    files: Files = {}
    for name, text in texts.items():
        try:
            files[name] = FileDescriptorProto.FromString(b64decode(text, validate=True))
        except (DecodeError, ValueError):
            with TemporaryDirectory() as folder:  # under a name of ours: the registry's could be any path
                Path(folder, "_.proto").write_text(text, encoding="utf-8")
                files[name] = _compile("_.proto", [Path(folder)], built_in_files() | files)["_.proto"]
        files[name].name = name
    return files


def _compile(name: str, folders: Sequence[Path], known: Files) -> Files:
    with TemporaryDirectory() as scratch:
        given, result = Path(scratch, "known.pb"), Path(scratch, "result.pb")
        given.write_bytes(FileDescriptorSet(file=known.values()).SerializeToString())
        flags = [f"--descriptor_set_in={given}", f"--descriptor_set_out={result}", "--include_imports"]
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", *flags, *(f"-I{one}" for one in folders)]
        command.append(str(folders[0] / name))
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=_COMPILE_SECONDS)
        if done.returncode:
            raise ValueError(f"not a Protobuf schema ({' '.join(done.stderr.split())[:400].rstrip('.')})")
        return {file.name: file for file in FileDescriptorSet.FromString(result.read_bytes()).file}
