"""No object in the store holds a usable secret."""

import hashlib
import shutil

import pytest

from harness.buckets import Directory
from harness.clients import bodies, receive, sqs_client
from harness.logins import ADMIN, MARK, OPS, cli, config_of, is_authenticated, login, user
from harness.node import Node
from harness.process import ROOT, wait_for

APP = login("app")
KEY, OTHER_KEY = "1f" * 32, "e0" * 32


def leaks(directory, *logins):
    """The files that hold a secret, or a digest against which one could be guessed."""
    digests = [hashlib.sha256((name + secret).encode()).digest() for name, secret in logins]
    files = Directory(directory)
    found = []
    for key in files.sizes():
        try:
            data = files.read(key)
        except FileNotFoundError:
            continue
        found += [key] * any(one in data for one in [MARK.encode(), *digests])
    return found


def key_flag(directory, key):
    (directory / key[:2]).write_text(key)
    return f"--secrets-key-file={directory / key[:2]}"


def add_app(node):
    cli(node, "users", "add", "app", "--allow=send:*", "--secret-stdin", stdin=APP[1])


def test_a_restore_needs_the_key_for_secrets_and_for_nothing_else(start, directory, tmp_path):
    config = config_of(tmp_path, ADMIN, user("rotated"), user("removed"))
    node = start(directory.flag, config)
    add_app(node)
    cli(node, "users", "rotate", "rotated", "--secret-stdin", stdin=f"new-{MARK}")
    cli(node, "users", "remove", "removed")
    sqs_client(node, login=OPS).create_queue(QueueName="q")
    sqs_client(node, login=APP).send_message(QueueUrl="q", MessageBody="kept")
    assert node.stop() == 0
    assert leaks(directory.path, OPS, APP) == leaks(node.data, OPS, APP) == []
    key = node.data / "secrets.key"
    assert key.stat().st_mode & 0o077 == 0
    for form in key.read_bytes().strip(), bytes.fromhex(key.read_text()):
        assert not any(form in directory.read(name) for name in directory.sizes())

    restored = start(directory.flag, "--restore", name="restored")
    assert restored.has_logged("under a key that no node has")
    assert not any(is_authenticated(restored, who) for who in (None, OPS, APP, ("app", "")))
    restored.flags.append(config)
    restored.restart()
    assert bodies(receive(sqs_client(restored, login=OPS), "q")) == ["kept"]
    assert not any(
        is_authenticated(restored, who) for who in (APP, login("rotated"), login("removed"))
    )
    config_of(tmp_path, ADMIN, user("rotated"), user("removed", secret="edited"))
    restored.restart()
    assert is_authenticated(restored, ("removed", "edited"))
    restored.flags.append(f"--secrets-key-file={key}")
    restored.restart()
    assert all(is_authenticated(restored, who) for who in (OPS, APP, ("rotated", f"new-{MARK}")))
    assert not is_authenticated(restored, login("rotated"))


def test_members_share_the_key_and_follow_a_change_of_it(cluster, tmp_path):
    first = cluster.add(config_of(tmp_path, ADMIN), key_flag(tmp_path, KEY))
    second, away = cluster.add(), cluster.add()
    add_app(second)
    assert KEY in (away.data / "secrets.key").read_text()
    wait_for(lambda: cli(first, "cluster", "status", "--json").count('"voter": true') == 3)
    away.stop()
    first.flags[-1] = key_flag(tmp_path, OTHER_KEY)
    first.restart()
    away.start()
    assert all(is_authenticated(node, who) for node in cluster.nodes for who in (OPS, APP))
    assert not first.has_logged("changed or removed since the file listed them")

    assert [node.stop() for node in cluster.nodes] == [0, 0, 0]
    flags = f"--object-store={cluster.store}", "--restore", key_flag(tmp_path, OTHER_KEY)
    with Node(tmp_path / "restored", *flags) as restored:
        assert is_authenticated(restored, OPS) and is_authenticated(restored, APP)


@pytest.mark.parametrize("source", ["the directory", "the store alone"])
def test_secrets_that_the_first_format_stored_are_encrypted_and_wiped(start, tmp_path, source):
    sample, store = ROOT / "tests/formats/1", Directory(tmp_path / "store")
    shutil.copytree(sample / "store", store.path)
    if source == "the directory":
        shutil.copytree(sample / "data", tmp_path / "node/data")
    assert leaks(store.path)
    node = start(store.flag, "--restore")
    wait_for(lambda: not leaks(tmp_path / "store") and not leaks(node.data), pause=0.05)
    node.restart()
    assert is_authenticated(node, OPS) and is_authenticated(node, login("acme"))


def test_a_key_file_that_is_wrong_is_named_and_not_quoted(tmp_path):
    (tmp_path / "key").write_text(f"{KEY}\n{MARK}\n")
    refusal = Node(tmp_path, f"--secrets-key-file={tmp_path / 'key'}").refusal()
    assert "--secrets-key-file" in refusal and "line 2" in refusal and MARK not in refusal
