"""Where users come from, how they change, and what a change does to open connections."""

import json
import shutil
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import rstream
from botocore.exceptions import ClientError

from harness import wire
from harness.clients import (
    attributes_of,
    counts,
    receive,
    redrive_to,
    refused,
    sqs_client,
    subscribe,
    take,
)
from harness.logins import ADMIN, MARK, OPS, api, cli, config_of, is_authenticated, login, user
from harness.node import Node
from harness.process import wait_for
from harness.wire import Wire, sized, string


def listed(node):
    users = json.loads(cli(node, "users", "list", "--json"))["users"]
    return {one.pop("name"): one for one in users}


def assert_revoked(connection):
    key, content = connection.rest()[-1]
    assert (key, content[4:6]) == (wire.CLOSE, struct.pack(">H", 16))


def test_a_change_at_one_node_is_in_force_on_all_when_answered(cluster, tmp_path):
    first = cluster.add(config_of(tmp_path, ADMIN))
    nodes = [first, cluster.add(), cluster.add()]
    assert not any(is_authenticated(node, None) for node in nodes)
    sqs_client(nodes[2], login=OPS).create_queue(QueueName="jobs")
    old = ("app", cli(nodes[1], "users", "add", "app", "--allow=receive:jobs,send:jobs"))
    connections = [Wire(node, login=old).open() for node in nodes]

    new = ("app", cli(nodes[2], "users", "rotate", "app"))
    assert [(is_authenticated(node, old), is_authenticated(node, new)) for node in nodes] == [
        (False, True)
    ] * 3
    for connection in connections:
        assert_revoked(connection)

    connections = [Wire(node, login=new).open() for node in nodes]
    clients = [sqs_client(node, login=new) for node in nodes]
    assert not any(receive(sqs, "jobs") for sqs in clients)
    with ThreadPoolExecutor() as pool:
        polls = [pool.submit(receive, sqs, "jobs", WaitTimeSeconds=20) for sqs in clients]
        time.sleep(0.3)  # A poll that comes later is refused as well.
        cli(first, "users", "set", "app", "--allow=send:jobs")
        for poll in polls:
            with refused("AccessDenied", 403):
                poll.result()
    for connection in connections:
        assert_revoked(connection)

    cli(nodes[1], "users", "remove", "app")
    for sqs in clients:
        with refused("InvalidClientTokenId", 403):
            sqs.send_message(QueueUrl="jobs", MessageBody="b")
    assert json.loads(cli(nodes[2], "cluster", "status", "--json"))["majority"]
    assert "FAIRTAIL_SECRET" in cli(first, "cluster", "status", who=None, code=4)
    assert not any(
        secret in node.log.read_text() for node in nodes for secret in (MARK, old[1], new[1])
    )


def test_a_restart_takes_the_files_edits_and_undoes_nothing_else(start, tmp_path):
    names = ["rotated", "revoked", "dropped", "edited"]
    store = f"--object-store=file://{tmp_path}/store"
    node = start(config_of(tmp_path, ADMIN, *(user(name, "send:a") for name in names)), store)
    rotated, added, edited = (("rotated", f"2{MARK}"), login("added"), ("edited", f"3{MARK}"))
    cli(node, "users", "rotate", "rotated", "--secret-stdin", stdin=rotated[1] + "\r\n")
    cli(node, "users", "remove", "revoked")
    cli(node, "users", "add", "added", "--secret-stdin", "--tenant=t", stdin=added[1])
    kept = [user("rotated", "send:b"), user("revoked", "send:b")]
    config_of(tmp_path, ADMIN, *kept, user("edited", secret=edited[1]))

    def check():
        assert all(is_authenticated(node, who) for who in (rotated, added, edited))
        assert not any(is_authenticated(node, login(name)) for name in names)
        assert listed(node)["rotated"]["allow"] == ["send:b"]

    node.kill()
    node.start()
    check()
    assert node.has_logged("changed or removed since the file listed them")
    key = shutil.copy(node.data / "secrets.key", tmp_path)
    for flags in (node.flags, [store]):
        node.stop()
        shutil.rmtree(node.data)
        node.flags = [*flags, "--restore", f"--secrets-key-file={key}"]
        node.start()
        check()
    assert node.data.stat().st_mode & 0o077 == 0


def test_only_the_file_can_remove_the_last_admin(start, tmp_path):
    node = start(config_of(tmp_path, ADMIN))
    assert "admin" in cli(node, "users", "remove", "ops", code=1)
    assert "admin" in cli(node, "users", "set", "ops", "--allow-nothing", code=1)
    assert "tenant" in cli(node, "users", "set", "ops", "--tenant=t", code=1)
    node.stop()
    config_of(tmp_path)
    assert is_authenticated(node.start(), None)


def test_the_first_user_closes_an_open_node(start):
    node = start()
    guest, sqs = Wire(node).open(), sqs_client(node)
    for name in "abc":
        sqs.create_queue(QueueName=name)
    pages = [
        api(node, None, "GET", f"/api/v1/queues?limit=2&after={after}").text for after in ("", "b")
    ]
    assert [
        ([queue["name"] for queue in page["queues"]], page["next"])
        for page in map(json.loads, pages)
    ] == [(["a", "b"], "b"), (["c"], None)]
    for headers, status in [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "site.example", "Origin": "http://site.example"}, 403),
        ({"Origin": "http://site.example"}, 403),
    ]:
        assert api(node, None, "GET", "/api/v1/users", headers=headers).status == status
    assert "admin" in cli(node, "users", "add", "app", "--allow=send:a", who=None, code=1)
    cli(node, "users", "add", "ops", "--allow=admin", "--secret-stdin", who=None, stdin=OPS[1])
    assert_revoked(guest)
    with pytest.raises(ClientError, match="InvalidClientTokenId"):
        sqs.list_queues()
    node.kill()
    assert not is_authenticated(node.start(), None)
    assert cli(node, "users", "list").splitlines()[1].split() == ["ops", "-", "-", "admin", "-"]


def test_an_old_secret_lasts_its_grace_and_a_connection_can_take_the_new_one(start, tmp_path):
    node, old = start(config_of(tmp_path, ADMIN, user("app", "send:a"))), login("app")
    stale, updated = Wire(node, login=old).open(), Wire(node, login=old).open()
    new = ("app", cli(node, "users", "rotate", "app", "--grace=1h"))
    assert is_authenticated(node, old) and is_authenticated(node, new) and stale.declare("a") == 2
    sqs_client(node, login=old).list_queues()
    assert (
        updated.code(wire.AUTHENTICATE, string("PLAIN") + sized(f"\0app\0{new[1]}".encode())) == 1
    )
    cli(node, "users", "set", "app", "--allow=send:a,manage:a")
    assert updated.create("a") == 1
    began = time.monotonic()
    cli(node, "users", "rotate", "app", "--grace=2s")
    assert_revoked(stale)
    assert_revoked(updated)
    assert time.monotonic() - began >= 1.9 and not is_authenticated(node, new)


def test_a_permission_holds_in_one_virtual_host(start, tmp_path):
    users = [user("plain", "manage:*"), user("billing", "manage@bill*:s?")]
    node = start(config_of(tmp_path, *users), "--virtual-hosts=/,billing")
    codes = [
        Wire(node, login=login(who["name"])).open(host).create("s1")
        for who in users
        for host in ("/", "billing")
    ]
    assert codes == [1, 16, 16, 1]
    assert Wire(node, login=login("plain")).open().create("s" * 1024) == 1
    with refused("AccessDenied", 403):
        sqs_client(node, login=login("billing")).create_queue(QueueName="s1")


def test_a_publish_rate_slows_all_of_a_users_connections_and_drops_none(start, tmp_path):
    slow = user("slow", "send:s", "manage:s", **{"publish-rate": 200})
    node = start(config_of(tmp_path, slow))

    def publish(_):
        client = Wire(node, login=login("slow")).open(heartbeat=1).publishing("s")
        # It is silent for longer than three heartbeats.
        assert sorted(client.publish([b"b"] * 500)) == list(range(500))
        assert client.locate("s").code == 1

    began = time.monotonic()
    with ThreadPoolExecutor() as pool:
        list(pool.map(publish, range(2)))
    assert time.monotonic() - began >= (1000 - 200) / 200 - 0.01


async def test_rstream_with_the_least_permissions(start, tmp_path):
    node = start(config_of(tmp_path, ADMIN, user("w", "send:s"), user("r", "receive:s")))
    assert Wire(node, login=OPS).open().create("s") == 1

    def connect(kind, name):
        return kind("127.0.0.1", node.stream_port, username=name, password=login(name)[1])

    async with (
        connect(rstream.Producer, "w") as producer,
        connect(rstream.Consumer, "r") as consumer,
    ):
        await producer.send_wait("s", b"b")
        assert await take(await subscribe(consumer, "s"), 1) == [(0, b"b")]


NAMED = '[[users]]\nname = "a"\n'
WHOLE = f'{NAMED}secret = "{MARK}"\n'


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{NAMED}secret = {MARK}", ["line 3", "quote"]),
        (f'{NAMED}secret = "{MARK}', ["line 3"]),
        (f'{NAMED}secret = ["{MARK}"]', ["line 3", "secret is a string"]),
        (f"{NAMED}secret = 4242", ["line 3", "secret is a string"]),
        (f"{NAMED}secret = {'4242' * 6}", ["line 3", "secret is a string"]),
        (f'{NAMED}password = "{MARK}"', ["line 3", "unknown", "secret"]),
        (f'users = "{MARK}"', ["line 1", "[[users]]"]),
        (f'[users]\nsecret = "{MARK}"', ["line 1", "[[users]]"]),
        (NAMED, ["line 1", "secret is missing"]),
        (f'{WHOLE}allow = ["send:a", "{MARK}"]', ["line 4", "entry 2"]),
        (f'{WHOLE}allow = "admin"', ["line 4", "list"]),
        (f"{WHOLE}tenant = nan", ["line 4", "tenant"]),
        (f"{WHOLE}publish-rate = 0", ["line 4", "publish-rate"]),
        (f'{WHOLE}tenant = "t"\nallow = ["admin"]', ["line 1", "every tenant"]),
        (WHOLE * 2, ["line 4", "twice"]),
    ],
)
def test_a_bad_user_gets_its_line_and_no_secret(tmp_path, text, words):
    (tmp_path / "bad.toml").write_text(text)
    line = (
        Node(tmp_path, f"--config={tmp_path}/bad.toml")
        .refusal()
        .removeprefix(f"fairtail: {tmp_path}")
    )
    assert all(word in line for word in ["bad.toml", *words]), line
    assert MARK not in line and "4242" not in line


def test_a_bad_request_about_a_user_changes_nothing_and_quotes_nothing(start, tmp_path):
    node = start(config_of(tmp_path, ADMIN))
    before = listed(node)
    for method, path, body, status in [
        ("POST", "", MARK, 400),
        ("POST", "", {MARK: 1}, 400),
        ("POST", "", user("a", MARK), 400),
        ("POST", "", user("a/b"), 400),
        ("POST", "", user("ops", "admin", secret="another"), 409),
        ("PATCH", "/ops", {"secret": MARK}, 400),
        ("PATCH", "/absent", {"tenant": None}, 404),
        ("PUT", "/ops/secret", {"secret": MARK, "grace-seconds": -1}, 400),
        ("PUT", "/ops/secret", {"secret": ""}, 400),
        ("DELETE", "/absent", None, 404),
    ]:
        assert api(node, OPS, method, f"/api/v1/users{path}", body).status == status
    assert listed(node) == before


def test_a_move_task_sends_nothing_back_to_a_queue_that_its_user_may_not_use(start, tmp_path):
    node = start(config_of(tmp_path, ADMIN, user("mover", "manage:dead", "manage:mine")))
    ops, mover = sqs_client(node, login=OPS), sqs_client(node, login=login("mover"))
    ops.create_queue(QueueName="dead")
    ops.create_queue(QueueName="mine", Attributes=redrive_to(ops, "dead"))
    ops.create_queue(QueueName="far", tags={"fairtail:max-age": "1ms", "fairtail:shed-to": "dead"})
    for _ in range(3):
        ops.send_message(QueueUrl="far", MessageBody="late")
    wait_for(lambda: counts(ops, "dead") == (3, 0, 0) and counts(ops, "far") == (0, 0, 0))
    ops.untag_queue(QueueUrl="far", TagKeys=["fairtail:max-age"])
    source = {"SourceArn": attributes_of(ops, "dead")["QueueArn"]}
    for sqs, status, back in (mover, "FAILED", 0), (ops, "COMPLETED", 3):
        sqs.start_message_move_task(**source)
        wait_for(
            lambda s=status: ops.list_message_move_tasks(**source)["Results"][0]["Status"] == s
        )
        wait_for(lambda b=back: counts(ops, "dead") == (3 - b, 0, 0))
        assert counts(ops, "far") == (back, 0, 0)


def test_lifting_a_publish_rate_frees_a_connection_that_waits(start, tmp_path):
    node = start(config_of(tmp_path, ADMIN, user("slow", "admin", **{"publish-rate": 1})))
    client = Wire(node, login=login("slow")).open().publishing("s")
    client.send(wire.publish_frame([b"b"] * 1000))
    assert client.confirms(1) == [0]
    cli(node, "users", "set", "slow", "--no-publish-rate")
    assert len(client.confirms(999)) == 999
