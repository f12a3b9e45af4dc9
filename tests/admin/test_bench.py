"""`fairtail bench` on streams and on queues."""

import json
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wire
from harness.certificates import Authority
from harness.logins import ADMIN, MARK, config_of, login, user
from harness.process import built, stable_port
from harness.wire import Wire


def bench(server, *words, code=0, who=None):
    env = {"FAIRTAIL_USER": who[0], "FAIRTAIL_SECRET": who[1]} if who else {}
    command = [built("fairtail"), "bench", *words, f"--server={server}"]
    ended = subprocess.run(command, env=env, capture_output=True, text=True, timeout=90)
    assert ended.returncode == code, ended.stderr
    assert MARK not in ended.stdout + ended.stderr
    if code:
        assert len(ended.stderr.splitlines()) == 1
        return ended.stderr
    return json.loads(ended.stdout) if "--json" in words else ended.stdout


@pytest.mark.parametrize("server", ["node", "rabbitmq"])
def test_what_is_published_is_replayed(request, server, name):
    address, streams = request.getfixturevalue(server).stream_address, [f"{name}-a", f"{name}-b"]
    published = bench(address, "publish", *streams, "--connections=2", "--messages=1003", "--json")
    assert (published["messages"], published["confirm-ms"]) == (1003, None)
    replayed = bench(address, "replay", *streams, "--connections=3", "--json")
    assert (replayed["messages"], replayed["bytes"]) == (3 * 1003, 3 * 100_300)
    # Two connections have each sent a message with the number 0.
    assert "misnumbered" in bench(address, "replay", streams[0], "--numbered", code=1)
    for times in bench(address, "latency", name, "--messages=20", "--json").values():
        assert 0 < times["p50"] <= times["p99"] <= times["max"]


def test_a_rate_paces_and_times_the_confirms(node, name):
    words = ["publish", name, "--messages=50", "--batch=10", "--rate=200"]
    assert bench(node.stream_address, *words, "--json")["seconds"] >= 0.2
    lines = bench(node.stream_address, *words).splitlines()
    assert lines[0].split() == ["messages:", "50"]
    assert [line.split()[0] for line in lines[-2:]] == ["MILLISECONDS", "confirm"]


def test_a_login_a_virtual_host_and_tls(start, tmp_path):
    ca = Authority(tmp_path)
    users = config_of(tmp_path, ADMIN, user("reader", "receive:*"))
    node = start(users, "--virtual-hosts=/,lab", *ca.issue().flags)
    url, trust = f"rabbitmq-stream+tls://{node.stream_address}", f"--tls-ca={ca.cert}"
    publish = ["publish", "s", "--messages=5", trust]
    assert "login" in bench(url, *publish, code=4)
    assert "access" in bench(url, *publish, who=login("reader"), code=4)
    bench(f"{url}/lab", *publish, who=login("ops"))
    assert bench(f"{url}/lab", "replay", "s", trust, "--json", who=login("ops"))["messages"] == 5
    assert "no stream" in bench(url, "replay", "s", trust, who=login("ops"), code=3)


@pytest.mark.parametrize(
    "flag", ["--size=7", "--size=4GB", "--batch=0", "--batch=4000000000", "--rate=0", "--window=0"]
)
def test_a_bad_flag_is_named(node, name, flag):
    assert flag.partition("=")[0] in bench(node.stream_address, "publish", name, flag, code=2)


def test_a_wrong_address_is_told_apart(node):
    assert "cannot connect" in bench(f"127.0.0.1:{stable_port()}", "replay", "s", code=5)
    assert "--server" in bench("amqp://127.0.0.1", "replay", "s", code=2)


def play_server(listener, leader_port, fatal_error):
    """Agrees to everything, and follows a subscription with `fatal_error`."""
    with listener.accept()[0] as client, client.makefile("rb") as requests:
        while head := requests.read(8):
            length, key, _ = struct.unpack(">IHH", head)
            correlation = requests.read(length - 4)[:4]
            answer = struct.pack(">H", 1)
            if key == wire.METADATA:
                answer = struct.pack(">IH", 1, 7) + wire.string("127.0.0.1")
                answer += struct.pack(">II", leader_port, 1) + wire.string("s")
                answer += struct.pack(">HHI", 1, 7, 0)
            if key != wire.TUNE:
                client.sendall(wire.frame(key | 0x8000, correlation + answer))
            if key == wire.AUTHENTICATE:
                client.sendall(wire.frame(wire.TUNE, bytes(8)))
            if key == wire.SUBSCRIBE:
                client.sendall(fatal_error)


def beside_a_played_server(leader_port, fatal_error, *words, code):
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as threads:
        listener.settimeout(60)
        threads.submit(play_server, listener, leader_port, fatal_error)
        return bench(f"127.0.0.1:{listener.getsockname()[1]}", *words, code=code)


def test_it_goes_to_the_leader_that_metadata_names(node, name):
    connection = Wire(node).open()
    assert connection.create(name) == 1
    beside_a_played_server(node.stream_port, b"", "publish", name, "--messages=3", code=0)
    assert bench(node.stream_address, "replay", name, "--numbered", "--json")["messages"] == 3


@pytest.mark.parametrize(
    "deliver", [b"", bytes(20), b"\xff" * 60, bytes(33) + b"\x01" + bytes(15)], ids=len
)
def test_a_damaged_chunk_is_an_error(deliver):
    words = ["replay", "s", "--messages=1", "--direct"]
    assert "damaged" in beside_a_played_server(0, wire.frame(wire.DELIVER, deliver), *words, code=1)


@pytest.mark.parametrize("suffix", ["", ".fifo"])
def test_a_cycle_leaves_its_queues_empty(node, json_sqs, name, suffix):
    load = ["--queues=3", "--clients=4", "--tenants=7", "--messages=203", "--isolation=cells"]
    report = bench(node.sqs_address, "queue", name + suffix, *load, "--json")
    assert (report["messages"], report["bytes"], report["duplicates"]) == (203, 203_000, 0)
    assert 0 < report["send-ms"]["p50"] <= report["cycle-ms"]["max"]
    for url in (f"{name}-{n}{suffix}" for n in range(3)):
        assert json_sqs.list_queue_tags(QueueUrl=url)["Tags"] == {"fairtail:isolation": "cells"}
        left = json_sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
        assert {count for key, count in left.items() if key.startswith("Approximate")} == {"0"}


def test_a_drain_takes_what_was_sent_and_nothing_else(node, json_sqs, name):
    address, send = node.sqs_address, ["--mode=send", "--rate=200", "--duration=250ms", "--json"]
    sent = bench(address, "queue", name, *send)
    assert sent["messages"] == 50 and sent["seconds"] >= 0.2
    lines = bench(address, "queue", name, "--mode=drain", "--messages=45").splitlines()
    assert lines[0].split() == ["messages:", "45"]
    assert [line.split()[0] for line in lines[-2:]] == ["receive", "delete"]
    assert "only 5 of 6" in bench(address, "queue", name, "--mode=drain", "--messages=6", code=1)
    json_sqs.send_message(QueueUrl=name, MessageBody="an order that must not be deleted")
    assert "another's" in bench(address, "queue", name, "--mode=drain", "--clients=1", code=1)


def test_a_queue_load_signs_and_encrypts(start, tmp_path):
    ca = Authority(tmp_path)
    address = start(config_of(tmp_path, ADMIN), *ca.issue().flags).sqs_address
    load = ["queue", "jobs", "--clients=2", "--messages=20", f"--tls-ca={ca.cert}"]
    bench(address, *load, who=login("ops"))
    assert "must be signed" in bench(address, *load, code=4)
    assert "AWS_ACCESS_KEY_ID" in bench(address, *load, "--sign", code=2)
    assert "cannot reach" in bench(f"127.0.0.1:{stable_port()}", *load, code=5)
