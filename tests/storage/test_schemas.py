"""The schemas in proto/ change only by addition, so that old data and old peers stay readable."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness.process import ROOT

SCHEMAS = ROOT / "proto"
BASELINE = SCHEMAS / "baseline.binpb"


def buf(*arguments):
    command = [Path(sys.executable).with_name("buf"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def optional_flags(source):
    """Whether each field says `optional`."""
    built = buf("build", source, "--output=-#format=json")
    assert built.returncode == 0, built.stderr
    flags = {}

    def visit(scope, messages):
        for message in messages:
            name = f"{scope}.{message['name']}"
            for field in message.get("field", []):
                flags[f"{name}.{field['name']}"] = field.get("proto3Optional", False)
            visit(name, message.get("nestedType", []))

    for file in json.loads(built.stdout)["file"]:
        visit(file["package"], file.get("messageType", []))
    return flags


def breaking_changes(schemas):
    """One line for each, which starts with the rule that it breaks."""
    checked = buf("breaking", schemas, f"--against={BASELINE}", "--error-format=json")
    assert checked.returncode in (0, 100), checked.stderr
    found = [json.loads(line) for line in checked.stdout.splitlines()]
    # To buf, `optional` means nothing on a message field. Here it decides if a default is written.
    before, now = optional_flags(BASELINE), optional_flags(schemas)
    flipped = [name for name in before if now.get(name, before[name]) != before[name]]
    return [f"{one['type']}: {one['message']}" for one in found] + [
        f"FIELD_SAME_OPTIONAL: {name}" for name in flipped
    ]


def edited(tmp_path, file, old, new):
    schemas = shutil.copytree(SCHEMAS, tmp_path / "proto")
    text = (schemas / file).read_text()
    assert text.count(old) == 1
    (schemas / file).write_text(text.replace(old, new))
    return schemas


def test_the_schemas_have_only_grown_since_the_last_release():
    assert breaking_changes(SCHEMAS) == []


MANIFEST, CLUSTER, USERS = "tier/manifest.proto", "metadata/cluster.proto", "metadata/users.proto"
BREAKING = {
    "a removed field": (MANIFEST, "uint64 collected = 3;", "", "FIELD_NO_DELETE"),
    "a reserved field": (MANIFEST, "uint64 collected = 3;", "reserved 3;", "FIELD_NO_DELETE"),
    "a renumbered field": (MANIFEST, "collected = 3", "collected = 4", "FIELD_NO_DELETE"),
    "a reused number": (MANIFEST, "collected = 3", "attempts = 3", "FIELD_SAME_NAME"),
    "a reused reserved number": (USERS, "reserved 6;", "bool x = 6;", "RESERVED_MESSAGE_NO_DELETE"),
    "a changed type": (MANIFEST, "uint64 collected", "sint64 collected", "FIELD_SAME_TYPE"),
    "a changed message type": (MANIFEST, "Boundary end", "Revision end", "FIELD_SAME_TYPE"),
    "a lost repeat": (MANIFEST, "repeated Extent root", "Extent root", "FIELD_SAME_CARDINALITY"),
    "an optional message": (
        MANIFEST,
        "Boundary end",
        "optional Boundary end",
        "FIELD_SAME_OPTIONAL",
    ),
    "a removed enum value": (CLUSTER, "ROLE_LEAVING = 2;", "", "ENUM_VALUE_NO_DELETE"),
    "a renamed message": (
        MANIFEST,
        "message ManifestNode",
        "message X",
        "PACKAGE_MESSAGE_NO_DELETE",
    ),
}


@pytest.mark.parametrize(("file", "old", "new", "rule"), BREAKING.values(), ids=BREAKING)
def test_the_check_catches(tmp_path, file, old, new, rule):
    changes = breaking_changes(edited(tmp_path, file, old, new))
    assert any(change.startswith(f"{rule}:") for change in changes), changes


def test_the_check_allows_additions(tmp_path):
    additions = "ROLE_LEAVING = 2; ROLE_NEW = 99; } message New { optional Member member = 1;"
    schemas = edited(tmp_path, CLUSTER, "ROLE_LEAVING = 2;", additions)
    manifest = schemas / MANIFEST
    manifest.write_text(
        manifest.read_text().replace("collected = 3;", "collected = 3; bool x = 99;")
    )
    assert breaking_changes(schemas) == []


def test_the_schemas_are_formatted():
    assert buf("format", "--diff", SCHEMAS).stdout == ""


def test_no_message_escapes_the_check_by_being_written_in_rust():
    by_hand = re.compile(r"#\[prost\(|#\[derive\([^\]]*\b(Message|Oneof|Enumeration)\b")
    sources = sorted((ROOT / "crates").rglob("*.rs"))
    assert sources and [path for path in sources if by_hand.search(path.read_text())] == []
