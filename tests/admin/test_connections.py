"""Listing and closing connections, and what the log says of logins."""

import json
from contextlib import ExitStack, closing

import pytest
from botocore.exceptions import ClientError

from harness import wire
from harness.clients import sqs_client
from harness.logins import ADMIN, MARK, OPS, api, cli, config_of, login, user
from harness.process import wait_for
from harness.sqs import Sqs
from harness.wire import Wire


def connections(node, *flags, who=None):
    return json.loads(cli(node, "connections", "list", *flags, "--json", who=who))["connections"]


def logged(node, message):
    return [event for event in node.events() if event["message"] == message]


def test_any_node_lists_and_closes_a_connection_to_another(cluster):
    here, there = cluster.grow(2).nodes
    client = Wire(there, name="billing\x1b[2J").open().publishing("s", name="writer")
    assert client.subscribe("s", properties={"name": "reader"}) == 1
    bystander = Wire(there).open()
    [shown] = connections(here, "--stream=s")
    address = "{}:{}".format(*client.socket.getsockname())
    assert (shown["node"], shown["name"], shown["address"]) == (there.id, "billing\x1b[2J", address)
    assert shown["publishers"] == [{"stream": "s", "name": "writer"}]
    assert shown["consumers"] == [{"stream": "s", "name": "reader"}]
    for kind, name in ("list", address), ("publishers", "writer"), ("consumers", "reader"):
        table = cli(here, "connections", kind, who=None)
        assert name in table and "billing" in table and "\x1b" not in table
    assert client.code(wire.UNSUBSCRIBE, b"\0") == 1
    assert connections(here, "--stream=s")[0]["consumers"] == []

    cli(here, "connections", "close", shown["id"], who=None)
    # The Java client would not reconnect after a Close.
    assert wire.CLOSE not in dict(client.rest())
    client.close()
    [closed] = wait_for(lambda: logged(there, "a stream connection has closed"))
    assert closed["client"] == address and "operator" in closed["reason"]
    wait_for(lambda: len(connections(here)) == 1)
    for gone in shown["id"], "9-1", "nonsense":
        assert "no such connection" in cli(here, "connections", "close", gone, who=None, code=3)
    assert bystander.create("other") == 1

    sqs = Sqs(there.sqs_address)
    sqs.call("ListQueues")
    [shown] = [one for one in connections(here) if one["protocol"] == "sqs"]
    cli(here, "connections", "close", shown["id"], who=None)
    wait_for(lambda: len(connections(here)) == 1)


def test_pages_hold_every_connection_once(cluster):
    nodes = cluster.grow(3).nodes
    with ExitStack() as stack:
        for n in range(21):
            stack.enter_context(closing(Wire(nodes[n % 3], name=str(n)).open()))
        for limit in 1, 5, 7, 21:
            names, after = [], ""
            while after is not None:
                page = json.loads(
                    api(nodes[1], None, "GET", f"/api/v1/connections?limit={limit}{after}").text
                )
                names += [int(one["name"]) for one in page["connections"]]
                after = page["next"] and f"&after={page['next']}"
            assert sorted(names) == list(range(21)) and page["total"] == 21


def test_failed_logins_and_closed_connections_are_logged_without_secrets(start, tmp_path):
    node = start(config_of(tmp_path, ADMIN, user("app", "send:*")))
    wrong, swapped = ("app", f"wrong {MARK}"), (MARK, "app")
    assert Wire(node, login=wrong).authenticate() == 8
    for who in wrong, swapped:
        with pytest.raises(ClientError):
            sqs_client(node, login=who).list_queues()
        assert api(node, who, "GET", "/api/v1/queues").status == 401
    assert api(node, None, "POST", "/api/v1/session", {"user": "app", "secret": "x"}).status == 401
    failures = logged(node, "a login has failed")
    assert [(event["protocol"], event["user"]) for event in failures] == [
        ("stream", "app"),
        ("sqs", "app"),
        ("admin", "app"),
        ("sqs", "(unknown)"),
        ("admin", "(unknown)"),
        ("admin", "app"),
    ]
    assert all(event["client"].startswith("127.0.0.1:") for event in failures)

    with closing(Wire(node, login=login("app")).open()):
        assert len(connections(node, "--of-user=app", who=OPS)) == 1
        assert connections(node, "--of-user=ops", who=OPS) == []
    assert wait_for(lambda: logged(node, "a stream connection has closed"))[0]["user"] == "app"

    for _ in range(1000):
        api(node, wrong, "GET", "/api/v1/session")
    assert len(logged(node, "a login has failed")) < 500
    wait_for(lambda: node.metric("failed_logins_total") == 1006)
    assert MARK not in node.log.read_text()
