"""Streams through the admin API and `fairtail streams`."""

import asyncio
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from rstream import AMQPMessage, CompressionType, Properties, amqp_decoder

from harness.admin_streams import ask, streams
from harness.clients import consumer, producer, subscribe, take
from harness.logins import ADMIN, OPS, api, config_of
from harness.process import built, wait_for
from harness.wire import QUERY_OFFSET, UNSUBSCRIBE, Wire, at_offset, sized, sub_batch

HOSTILE = "a/../b?c=%2F#<i>\x1b[2J\x9b\u202e\n é"
STEERS_A_TERMINAL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


def create(node, name, arguments=None, **options):
    return ask(node, "POST", body={"name": name, "arguments": arguments or {}}, **options)


def publish(node, name, *bodies):
    ask(node, "POST", name, "/messages", {"messages": [{"body": body} for body in bodies]})


def read(node, name, start, **query):
    return ask(node, "GET", name, "/messages", query={"from": start} | query)


def offsets(page):
    return [message["offset"] for message in page["messages"]]


def fields(rows, *keys):
    return [tuple(row[key] for key in keys) for row in rows]


def tail(node, name, *flags):
    """Each line's offset and text."""
    lines = streams(node, "tail", name, *flags).splitlines()
    return [(int(offset), text) for offset, _, text in (line.split("  ", 2) for line in lines)]


def running(node, *words, **pipes):
    command = [built("fairtail"), "streams", *words, f"--admin={node.admin_url}"]
    return subprocess.Popen(command, env={}, stdout=subprocess.PIPE, text=True, **pipes)


def test_a_stream_is_created_shown_and_deleted(node, name):
    arguments = {"max-age": "7D", "max-length-bytes": 10**9}
    assert create(node, name, arguments)["created"]
    assert not create(node, name, arguments)["created"]
    assert "other arguments" in create(node, name, status=409)["error"]
    with closing(Wire(node).open()) as wire:
        wire.publishing(name, {"max-age": "7D", "max-length-bytes": str(10**9)})
        wire.publish([b"a", b"b", b"c"])
    shown = ask(node, "GET", name)
    assert fields([shown], "messages", "first-offset", "next-offset") == [(3, 0, 3)]
    assert shown["retention"] == {"max-age": "604800s", "max-length-bytes": 10**9}
    assert (shown["leader"], shown["replicas"]) == (node.id, [node.id])
    [listed] = ask(node, "GET", query={"prefix": name})["streams"]
    assert listed.items() <= shown.items() and listed["local-bytes"] > 0
    assert ask(node, "DELETE", name) == {}
    for method, part in ("GET", ""), ("DELETE", ""), ("GET", "/messages"):
        assert ask(node, method, name, part, status=404) == {"error": "there is no such stream"}


def test_the_list_has_pages_virtual_hosts_and_the_stores_figures(start, directory):
    node = start("--virtual-hosts=/,a/b", f"--object-store={directory.url}")
    made = [(host, name) for host in ("/", "a/b") for name in ("a", "b1", "b2", HOSTILE)]
    for host, name in made:
        create(node, name, {"stream-max-segment-size-bytes": 4096}, query={"virtual-host": host})

    def listed(**query):
        page = ask(node, "GET", query=query | {"limit": 1})
        rest = listed(**query | {"after": page["next"]}) if page["next"] else []
        return fields(page["streams"], "virtual-host", "name") + rest

    assert sorted(listed()) == sorted(made)
    assert listed(prefix="b", **{"virtual-host": "a/b"}) == [("a/b", "b1"), ("a/b", "b2")]
    assert listed(prefix="amq") == listed(**{"virtual-host": "absent"}) == []
    assert ask(node, "GET", query={"prefix": "b", "limit": 1})["total"] == 4

    publish(node, "b1", "x" * 5000)
    wait_for(lambda: ask(node, "GET", "b1")["stored-bytes"] > 5000, pause=0.02)
    page = ask(node, "GET", query={"prefix": "b1", "virtual-host": "/"})
    assert page["has-store"] and page["streams"][0]["upload-backlog-bytes"] == 0
    assert ask(node, "GET", "b1", query={"virtual-host": "a/b"})["messages"] == 0


@pytest.mark.parametrize(
    ("method", "part", "query", "body", "cause"),
    [
        ("POST", None, {}, {"name": ""}, "1 to 1024 bytes"),
        ("POST", None, {}, {"name": "amq.1/a/b"}, "does not start with amq."),
        ("POST", None, {}, {"name": "a", "arguments": {"max-age": "7d"}}, "such as 7D"),
        ("POST", None, {}, {"name": "a", "arguments": {"maxage": "7D"}}, "known ones are max-age"),
        ("POST", None, {}, {"name": "a", "arguments": {"max-age": []}}, "arguments.max-age"),
        ("POST", None, {"virtual-host": "absent"}, {"name": "a"}, "--virtual-hosts"),
        ("GET", None, {"limit": 0}, None, "from 1 to 1000"),
        ("GET", "/messages", {"limit": 1001}, None, "from 1 to 1000"),
        ("GET", "/messages", {"from": -1}, None, "from is first, next, an offset"),
        ("GET", "/messages", {"wait": 21}, None, "from 0 to 20"),
        ("POST", "/messages", {}, {"messages": []}, "from 1 to 1000"),
        (
            "POST",
            "/messages",
            {},
            {"messages": [{"body": "a"}, {"body": "!", "encoding": "base64"}]},
            "messages[1].body is not base64",
        ),
    ],
)
def test_a_bad_request_is_told_its_cause(node, name, method, part, query, body, cause):
    create(node, name)
    assert cause in ask(node, method, part and name, part, body, 400, query=query)["error"]
    assert ask(node, "GET", name)["messages"] == 0


def test_consumers_are_shown_with_their_lag(start, tmp_path):
    node = start(config_of(tmp_path, ADMIN))
    writer, slow, sifting, first, second = (Wire(node, login=OPS).open() for _ in range(5))
    writer.publishing("s")
    for number in range(5):
        writer.publish_entry(sized(b"x"), number, value="red")

    def shown():
        rows = ask(node, "GET", "s", who=OPS)["consumers"]
        return fields(rows, "name", "active", "offset", "lag")

    assert slow.subscribe("s", credit=2, properties={"name": HOSTILE}) == 1
    assert sifting.subscribe("s", properties={"filter.0": "blue"}) == 1
    first.join("s", credit=0).answer(first.role(), at_offset(1))
    second.join("s")
    others = [(HOSTILE, True, 1, 3), (None, True, 4, 0)]
    wait_for(lambda: shown() == [("g", True, 0, 4), *others, ("g", False, None, 0)])
    rows = ask(node, "GET", "s", who=OPS)["consumers"]
    assert {(row["user"], row["node"]) for row in rows} == {("ops", node.id)}
    assert len({row["address"] for row in rows}) == 4
    text = streams(node, "show", "s", who=OPS)
    assert re.search(r"127\.0\.0\.1:\d+ +\d+ +ops +g +yes +0 +4\n", text)
    assert "\\u{1b}[2J" in text and not STEERS_A_TERMINAL.search(text)

    assert sifting.code(UNSUBSCRIBE, b"\0") == 1
    for wire in first, second:
        wire.close()
    slow.credit()
    wait_for(lambda: shown() == [(HOSTILE, True, 2, 2)])


def test_only_the_laggiest_are_listed(node, name):
    with closing(Wire(node).open().publishing(name)) as wire:
        wire.publish([b"x"] * 200)
        for n in range(120):
            wire.store_offset(name, f"c{n}", 119 - n)
            assert wire.subscribe(name, at_offset(120 - n), credit=0, subscription=n) == 1
        wire.store_offset(name, "ahead", 2**64 - 1)
        assert wire.number(QUERY_OFFSET, name, "ahead")[0] == 1
        lags = list(range(199, 99, -1))
        wait_for(lambda: [row["lag"] for row in ask(node, "GET", name)["consumers"]] == lags)
        shown = ask(node, "GET", name)
        assert "and 21 more" in streams(node, "show", name)
    assert (shown["consumers-total"], shown["stored-offsets-total"]) == (120, 121)
    assert shown["stored-offsets"][0] == {"name": "c119", "offset": 0, "lag": 199, "dropped": 0}
    assert [row["lag"] for row in shown["stored-offsets"]] == lags


def test_a_read_starts_anywhere_waits_and_is_bounded(node, name):
    create(node, name)
    assert read(node, name, "last") == {"messages": [], "next-offset": 0, "end-offset": 0}
    publish(node, name, *"abcd")
    publish(node, name, *"efgh")
    starts = {"first": [0, 1, 2], 3: [3, 4, 5], "last": [5, 6, 7], "next": [], 2**64 - 1: []}
    for start, expected in starts.items():
        page = read(node, name, start, limit=3)
        assert offsets(page) == expected
        assert page["next-offset"] == (expected or [7])[-1] + 1
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(read, node, name, 8, wait=20)
        with pytest.raises(TimeoutError):
            waiting.result(0.3)
        publish(node, name, "i")
        assert fields(waiting.result()["messages"], "offset", "body") == [(8, "i")]
    with closing(Wire(node).open().publishing(name)) as wire:
        for _ in range(3):
            wire.publish([b"x" * 600_000])
    assert offsets(read(node, name, 9)) == [9, 10]
    assert [offset for offset, _ in tail(node, name, "-n4")] == [8, 9, 10, 11]


async def test_a_read_goes_on_past_retention_and_cuts_a_huge_body(start):
    node = start("--max-stream-frame=2MiB")
    create(node, "s", {"stream-max-segment-size-bytes": 4096, "max-length-bytes": 1})
    publish(node, "s", "x" * 5000)
    async with producer(node) as publisher:
        await publisher.send_wait("s", ("€" * 400_000).encode(), timeout=60)
    wait_for(lambda: ask(node, "GET", "s")["first-offset"] == 1, pause=0.02)
    [message] = read(node, "s", 0)["messages"]
    assert fields([message], "offset", "cut", "body-bytes") == [(1, True, 1_200_000)]
    assert message["body"] == "€" * (2**20 // 3)


async def test_a_client_decodes_what_is_published(node, name):
    streams(node, "create", name)
    assert streams(node, "publish", name, "é", "x" * 300) == "published 2 messages"
    lines = ["", *(f"line {n}" for n in range(2500))]
    printed = streams(node, "publish", name, "--json", stdin="\r\n".join(lines))
    assert json.loads(printed) == {"published": len(lines)}
    streams(node, "publish", name, "--raw", b"\xff plain")
    expected = [text.encode() for text in ("é", "x" * 300, *lines)]
    async with consumer(node) as reader:
        *wrapped, (_, raw) = await take(await subscribe(reader, name), len(expected) + 1)
    assert [amqp_decoder(message).body for _, message in wrapped] == expected
    assert raw == b"\xff plain"
    assert len(tail(node, name, "--from=first")) == len(expected) + 1
    assert tail(node, name, "--from=3", "-n2") == [(3, "line 0"), (4, "line 1")]
    assert [offset for offset, _ in tail(node, name)] == list(range(2494, 2504))


async def test_tail_shows_what_clients_publish(node, name):
    async def holds(count):
        await asyncio.to_thread(wait_for, lambda: ask(node, "GET", name)["messages"] == count)

    rich = {"properties": Properties(message_id=7), "application_properties": {"a": 1.5}}
    async with producer(node) as publisher:
        await publisher.create_stream(name)
        singles = AMQPMessage(body=b"data", **rich), AMQPMessage(value="value"), b"raw", b"\xff\x1b"
        for message in (*singles, AMQPMessage(body=HOSTILE.encode())):
            await publisher.send_wait(name, message)
        await publisher.send_sub_entry(name, [AMQPMessage(body=b"in"), b"it"], CompressionType.No)
        await holds(7)
        await publisher.send_sub_entry(name, [b"a", b"b", b"c"], CompressionType.Gzip)
        await holds(10)
    with closing(Wire(node).open().publishing(name)) as wire:
        wire.publish_entry(sub_batch(2, b"\0\0\0\x09short"))
        wire.publish([b"end"])
    assert tail(node, name, "--from=first") == [
        (0, "data"),
        (1, "value"),
        (2, "raw"),
        (3, r"\xff\x1b"),
        (4, r"a/../b?c=%2F#<i>\u{1b}[2J\u{9b}\u{202e}\n é"),
        (5, "in"),
        (6, "it"),
        (7, "[3 messages, compressed with gzip]"),
        (10, "[2 messages, in a malformed batch]"),
        (12, "end"),
    ]
    assert offsets(read(node, name, 6, limit=1)) + offsets(read(node, name, 8)) == [6, 7, 10, 12]
    printed = streams(node, "tail", name, "--json", "--from=3", "-n2")
    assert not STEERS_A_TERMINAL.search(printed)
    assert fields(map(json.loads, printed.splitlines()), "format", "encoding", "body") == [
        ("raw", "base64", "/xs="),
        ("amqp", "text", HOSTILE),
    ]


def test_tail_follows_a_pipe_across_a_restart_until_the_stream_is_deleted(cluster, name):
    node = cluster.add()
    create(node, name)
    publish(node, name, "older", "old")
    follower = running(node, "tail", name, "-f", "-n1")
    with ExitStack() as stack:
        stack.callback(follower.kill)
        assert follower.stdout.readline().endswith("  old\n")
        node.restart()
        writer = running(node, "publish", name, stdin=subprocess.PIPE)
        stack.callback(writer.kill)
        for line in "one\n", "two\n":
            writer.stdin.write(line)
            writer.stdin.flush()
            assert follower.stdout.readline().endswith(f"  {line}")
        assert writer.communicate(timeout=60)[0] == "published 2 messages\n"
        ask(node, "DELETE", name)
        assert (follower.communicate(timeout=60)[0], follower.returncode) == ("", 3)


@pytest.mark.parametrize("stream", [HOSTILE, ".."])
def test_the_commands_manage_a_stream_of_any_name(node, stream):
    def retention(*flags):
        return " ".join(streams(node, "retention", stream, *flags).split())

    printed = [streams(node, "create", stream, "--max-age=7D"), streams(node, "list")]
    assert "--yes" in streams(node, "retention", stream, "--max-age=1s", stdin="", code=2)
    assert retention("--max-length-bytes=5GB", "--yes") == "max age: 7D max length: 5.0 GB"
    assert retention("--no-max-age") == retention() == "max age: no limit max length: 5.0 GB"
    printed += [streams(node, "show", stream), streams(node, "show", stream, "--json")]
    assert json.loads(printed[-1])["name"] == stream
    listed = json.loads(streams(node, "list", "--json", f"--prefix={stream}"))
    assert fields(listed["streams"], "name", "messages") == [(stream, 0)]
    printed.append(streams(node, "delete", stream, stdin="", code=2))
    assert "--yes" in printed[-1]
    printed.append(streams(node, "delete", stream, "--yes"))
    assert not STEERS_A_TERMINAL.search("".join(printed))
    for command in "show", "tail", "retention", "publish":
        assert "no such stream" in streams(node, command, stream, stdin="", code=3)


def test_a_command_says_what_is_wrong(node, name):
    assert "such as 7D" in streams(node, "create", name, "--max-age=week", code=2)
    create(node, name)
    assert "first, next, an offset" in streams(node, "tail", name, "--from=start", code=2)
    largest = "x" * (45 * 1024)
    refusal = streams(node, "publish", name, stdin=f"a\n{largest}\n{largest}xxxx\nb\n", code=2)
    assert "message 3 has over" in refusal and "the first 2 were published" in refusal
    assert tail(node, name) == [(0, "a"), (1, largest)]


def test_any_node_answers_for_the_cluster(cluster):
    nodes = {node.id: node for node in cluster.grow(3).nodes}
    create(cluster.nodes[0], "wide")
    create(cluster.nodes[0], "lone", {"initial-cluster-size": 1})
    cluster.settle()
    leader, victim = (nodes[ask(cluster.nodes[0], "GET", s)["leader"]] for s in ("wide", "lone"))
    [other] = set(nodes.values()) - {leader, victim}
    wires = [Wire(node).open() for node in nodes.values()]
    for node, wire in zip(nodes.values(), wires, strict=True):
        publish(node, "lone", str(node.id))
        assert wire.subscribe("lone", credit=0) == 1
    assert [int(body) for _, body in tail(other, "lone")] == list(nodes)
    wires[-1].credit()
    lags = list(zip(nodes, (3, 3, 2), strict=True))
    wait_for(lambda: fields(ask(other, "GET", "lone")["consumers"], "node", "lag") == lags)

    def listed(node):
        page = ask(node, "GET")
        return fields(page["streams"], "name", "messages"), page["unreached-nodes"]

    publish(victim, "wide", "a")
    assert all(listed(node) == ([("lone", 3), ("wide", 1)], []) for node in nodes.values())
    wait_for(lambda: cluster.status(other)["catching-up"] == [])

    cluster.lose(victim)
    publish(other, "wide", "b")
    assert listed(other) == ([("lone", None), ("wide", 2)], [victim.id])
    [behind] = wait_for(lambda: cluster.status(other)["catching-up"])
    assert fields([behind], "kind", "name", "node") == [("stream", "wide", victim.id)]
    assert behind["behind-entries"] > 0
    shown = ask(other, "GET", "lone")
    assert fields([shown], "leader", "replicas", "consumers-total") == [(None, [victim.id], 2)]

    victim.start()
    wait_for(lambda: cluster.status(other)["catching-up-total"] == 0)
    wait_for(lambda: listed(other) == ([("lone", 3), ("wide", 2)], []))


def test_the_list_has_a_stream_with_no_leader_and_elects_none(start):
    node = start()
    create(node, "s")
    publish(node, "s", "a")
    node.restart()

    def leaders():
        return json.loads(api(node, None, "GET", "/api/v1/cluster").text)["nodes"][0]["leaders"]

    for _ in range(3):
        wait_for(lambda: fields(ask(node, "GET")["streams"], "messages") == [(1,)])
        assert leaders() == 0
    assert ask(node, "GET", "s")["leader"] == node.id
    wait_for(lambda: leaders() == 1)
