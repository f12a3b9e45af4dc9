"""Clients ask a node for more memory or descriptors than its process may have.

The cap on memory is RLIMIT_DATA, which needs no privilege: past it an allocation fails, and the
node aborts. Unbounded, each flood of slow clients would take more than the cap."""

import contextlib
import http.client
import resource
import select
import shutil
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import wire
from harness.node import Node
from harness.process import bytes_under, descriptors, memory_megabytes, wait_for
from harness.sqs import Sqs, request
from harness.wire import Wire

MEMORY_CAP = 900 << 20
LARGE = 900_000


class CappedNode(Node):
    files = 4096

    def command(self):
        script = f'ulimit -d {MEMORY_CAP >> 10} && ulimit -n {self.files} && exec "$@"'
        return ["/bin/sh", "-c", script, "sh", *super().command()]


@pytest.fixture
def capped(tmp_path):
    """Starts a node that has acknowledged some messages, and must have them in the end."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    node = CappedNode(tmp_path, "--max-client-memory=64MiB", "--handshake-timeout=10m")

    def capped(*flags, files=node.files):
        node.files, node.flags = files, [*node.flags, *flags]
        node.start()
        node.sqs, node.client = Sqs(node.sqs_address), Wire(node).open().publishing("kept")
        node.sqs.call("CreateQueue", QueueName="kept")
        write(node, "before")
        return node

    try:
        yield capped
        assert node.is_running(), node.log.read_text()[-1000:]
        wait_for(lambda: connections(node) == 2, pause=0.05)
        write(node, "after".ljust(LARGE))
        _, stored = Wire(node).open().read_until("kept", b"after".ljust(LARGE))
        received = [message["Body"].encode() for message in Sqs(node.sqs_address).receive("kept")]
        for bodies in (stored, received):
            assert sorted(map(bytes.strip, bodies)) == [b"after", b"before", b"during"]
    finally:
        node.kill()
        shutil.rmtree(tmp_path)


def connections(node):
    """None while the admin port has no place left."""
    with contextlib.suppress(OSError, http.client.HTTPException):
        return node.metric("connections")


def write(node, body):
    node.sqs.send("kept", [("tenant", body)])
    node.client.publish([body.encode()])


@pytest.fixture
def crowd(capped):
    """Connections that are closed at the end of the test. The kernel buffers little for each."""
    with contextlib.ExitStack() as stack:

        def connect(port):
            client = stack.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 4096)
            client.settimeout(60)
            client.connect(("127.0.0.1", port))
            return client

        yield connect


@pytest.fixture
def wires(crowd):
    with contextlib.ExitStack() as stack:

        def open_one(node):
            client = Wire(node, connection=crowd(node.stream_port))
            return stack.enter_context(contextlib.closing(client)).open()

        yield open_one


def await_evictions(node, most_left):
    wait_for(lambda: node.metric("connections") <= most_left, 60, pause=0.05)
    assert node.has_logged("too slow")


def test_receivers_that_never_read_are_closed_and_their_messages_stay(capped, crowd):
    node = capped()
    node.sqs.call("CreateQueue", QueueName="large")
    for n in range(10):
        node.sqs.send("large", [("tenant", str(n) * LARGE)])
    members = {"MaxNumberOfMessages": 10, "VisibilityTimeout": 0, "WaitTimeSeconds": 20}
    # A reply may have one message, and the node rightly keeps a connection whose replies have all
    # gone into the kernel. What it takes varies with its state, so ask for more than its limit.
    kernel_takes = int(Path("/proc/sys/net/ipv4/tcp_wmem").read_text().split()[2])
    polls = request("ReceiveMessage", QueueUrl="large", **members) * (kernel_takes // LARGE + 2)
    receivers = [crowd(node.sqs_port) for _ in range(150)]
    for receiver in receivers:
        receiver.sendall(polls)
    for receiver in receivers:
        assert receiver.recv(12) == b"HTTP/1.1 200"
    await_evictions(node, most_left=40)
    write(node, "during")
    left = []
    while messages := node.sqs.receive("large"):
        left += [message["Body"][0] for message in messages]
    assert sorted(left) == list("0123456789")


def test_consumers_that_never_read_are_closed_and_others_are_served(capped, wires):
    node, bodies = capped(), [b"%0*d" % (LARGE, n) for n in range(20)]
    with contextlib.closing(Wire(node).open().publishing("large")) as reader:
        for body in bodies:
            reader.publish([body])
        content = wire.string("large") + wire.FIRST + struct.pack(">HI", 100, 0)
        subscribes = [wire.frame(wire.SUBSCRIBE, bytes([0] * 4 + [n]) + content) for n in range(4)]
        for consumer in [wires(node) for _ in range(300)]:
            consumer.send(b"".join(subscribes))
        await_evictions(node, most_left=45)
        write(node, "during")
        assert reader.read_until("large", bodies[-1]) == (0, bodies)


def test_consumers_that_read_slowly_wait_their_turn_and_are_not_closed(capped, wires):
    node, bodies = capped(), [b"%0*d" % (LARGE, n) for n in range(2)]
    with contextlib.closing(Wire(node).open().publishing("large")) as publisher:
        for body in bodies:
            publisher.publish([body])
    content = bytes(5) + wire.string("large") + wire.FIRST + struct.pack(">HI", 100, 0)
    left, readable = {}, select.poll()
    for consumer in [wires(node) for _ in range(80)]:
        consumer.send(wire.frame(wire.SUBSCRIBE, content))
        left[consumer.socket.fileno()] = consumer.socket, LARGE * len(bodies)
        readable.register(consumer.socket, select.POLLIN)
    slow_until = time.monotonic() + 10
    while left:
        assert (ready := readable.poll(60_000))
        # At about 60 kB/s each, a full send buffer takes many seconds to drain.
        time.sleep(0.03 if time.monotonic() < slow_until else 0)
        for number, _ in ready:
            client, wanted = left.pop(number)
            assert (taken := len(client.recv(1 << 16))), "it was closed"
            if wanted > taken:
                left[number] = client, wanted - taken
            else:
                readable.unregister(client)
    write(node, "during")


def test_publishers_that_never_finish_a_frame_are_closed(capped, wires):
    node, frame = capped(), wire.publish_frame([bytes(LARGE)])
    for _ in range(1000):
        wires(node).send(frame[:600_000])
    await_evictions(node, most_left=55)
    write(node, "during")


def test_senders_that_never_finish_a_body_are_held_back(capped, crowd):
    node, most = capped(), request("SendMessage", QueueUrl="kept", MessageBody="x" * 8_000_000)[:-1]
    left, writable = {}, select.poll()
    for sender in [crowd(node.sqs_port) for _ in range(300)]:
        left[sender.fileno()] = sender, memoryview(most)
        writable.register(sender, select.POLLOUT)
    # A pause of the node is no bound, so it must have taken some bodies nearly whole first.
    while ready := writable.poll(500 if any(not rest for _, rest in left.values()) else 60_000):
        for number, _ in ready:
            sender, rest = left[number]
            try:
                rest = rest[sender.send(rest) :]
            except ConnectionError:
                rest = b""
            left[number] = sender, rest
            if not rest:
                writable.unregister(sender)
    assert 150 < sum(bool(rest) for _, rest in left.values()) < 300
    write(node, "during")


def test_oversized_requests_are_refused(capped):
    node, megabyte = capped(), b"100000\r\n" + bytes(1 << 20) + b"\r\n"
    post = b"POST / HTTP/1.1\r\nHost: localhost\r\n"

    def status_of(data):
        with socket.create_connection(("127.0.0.1", node.sqs_port), 60) as client:
            with contextlib.suppress(ConnectionError):
                client.sendall(data)
            return int(client.recv(12).split()[1])

    def close_code_of(length):
        with contextlib.closing(Wire(node).open()) as client:
            client.send(struct.pack(">I", length) + bytes(1000))
            return int.from_bytes(client.expect(wire.CLOSE)[4:6])

    endless = post + b"Transfer-Encoding: chunked\r\n\r\n" + megabyte * 9
    announced = post + b"Content-Length: 1000000000000\r\n\r\n"
    with ThreadPoolExecutor(32) as pool:
        statuses = pool.map(status_of, [endless, announced, post + b"X: " + b"x" * 200_000] * 30)
        codes = pool.map(close_code_of, [2**20 + 1, 2**32 - 1] * 30)
        write(node, "during")
        assert (list(statuses), set(codes)) == ([413, 413, 431] * 30, {14})


@pytest.mark.parametrize(("files", "places"), [(256, 128), (4096, 3072)])
def test_connections_past_the_limit_on_files_are_closed_and_logs_go_on(
    capped, crowd, files, places
):
    node = capped(files=files)
    closed, admin_port = select.poll(), int(node.admin_url.rpartition(":")[2])
    ports = [node.sqs_port, node.stream_port] * (files // 2) + [admin_port] * 300
    for port in ports:
        closed.register(crowd(port), select.POLLIN)
    admitted = places - 2 + (files - places) // 8
    wait_for(lambda: len(closed.poll(0)) == len(ports) - admitted, pause=0.02)
    # With 256 files, these are more busy logs than descriptors are left.
    for n in range(130):
        node.sqs.call("CreateQueue", QueueName=f"q{n}")
    for n in range(130):
        node.sqs.send(f"q{n}", [("tenant", "body")])
    write(node, "during")
    assert node.has_logged("refusing connections") and not node.has_logged("has stopped")


@pytest.mark.parametrize("has_store", [False, True])
def test_logs_that_found_no_descriptor_run_again_by_themselves(capped, tmp_path, has_store):
    node = capped(
        *[f"--object-store=file://{tmp_path}/store", "--upload-interval=100ms"] * has_store
    )
    with contextlib.closing(Wire(node).open().publishing("old")) as reader:
        bodies = [b"%0*d" % (LARGE, n) for n in range(8)]
        for body in bodies:
            reader.publish([body])
        node.sqs.call("CreateQueue", QueueName="new")
        assert reader.subscribe("old", credit=0) == 1
        limits = resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, (0, node.files))

        reader.credit(100)
        # A file that is open can be written on, until its segment is full.
        send = b'{"QueueUrl": "new", "MessageBody": "%0*d"}' % (LARGE, 0)
        taken = next(n for n in range(99) if node.sqs.post("SendMessage", send)[0].status != 200)
        assert "Too many open files" in node.sqs.post("SendMessage", send)[1]["message"]
        assert node.sqs.post("CreateQueue", b'{"QueueName": "late"}')[0].status >= 500
        wait_for(lambda: node.has_logged("a consumer waits"))

        resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, limits)
        assert [reader.chunk().bodies[0] for _ in bodies] == bodies
    wait_for(lambda: node.sqs.post("SendMessage", send)[0].status == 200)
    assert all(node.sqs.receive("new", 1) for _ in range(taken + 1))
    wait_for(lambda: node.sqs.post("CreateQueue", b'{"QueueName": "late"}')[0].status == 200)

    def do_all_run():
        last = {
            e["log"]: e["message"] for e in node.events() if e["message"].startswith("the log ")
        }
        return "the log has stopped" not in last.values()

    wait_for(do_all_run)
    node.client.close()
    node.client = Wire(node).open().publishing("kept")
    write(node, "during")


def test_a_thousand_consumers_of_old_data_leave_nothing_behind(cluster):
    cluster.flags = ("--upload-interval=200ms", "--local-cache=0")
    cluster.grow(3)
    with contextlib.closing(Wire(cluster.nodes[0]).open()) as client:
        client.publishing("old", {"stream-max-segment-size-bytes": "1000000"})
        for _ in range(200):
            client.publish([bytes(100_000)])
        leader = cluster.at_port(client.locate("old").leader)
    node = next(node for node in cluster.nodes if node is not leader)
    wait_for(lambda: bytes_under(node.data) < 3_000_000, pause=0.05)
    pid, tasks = node.process.pid, node.metric("tasks")
    files = descriptors(pid)

    def come_and_go(times):
        for n in range(times):
            with contextlib.closing(Wire(node).open()) as client:
                assert client.subscribe("old", wire.at_offset(n % 190), credit=5) == 1
                # By the third chunk, it reads ahead.
                assert [client.chunk().offset - n % 190 for _ in range(3)] == [0, 1, 2]

    come_and_go(200)
    memory = memory_megabytes(pid)
    come_and_go(400)
    leader.restart()
    come_and_go(400)
    wait_for(
        lambda: node.metric("tasks") <= tasks + 5 and descriptors(pid) <= files + 5, pause=0.05
    )
    # Each of them had read over 1 MB ahead.
    assert memory_megabytes(pid) < memory + 150


def test_consumers_all_over_the_store_share_one_budget_for_reading_ahead(start, directory):
    node, consumers, apart = start(directory.flag, "--local-cache=0"), 50, 10
    publisher = Wire(node).open().publishing("old")
    for _ in range(consumers * apart):
        publisher.publish([bytes(LARGE)])
    node.restart()
    wait_for(lambda: bytes_under(node.data) < 3_000_000, pause=0.05)
    clients = [Wire(node).open() for _ in range(consumers)]
    for n, client in enumerate(clients):
        assert client.subscribe("old", wire.at_offset(n * apart), credit=0) == 1
    for step in range(4):
        for client in clients:
            client.credit()
        offsets = [client.chunk().offset for client in clients]
        assert offsets == list(range(step, consumers * apart, apart))
    # Each alone would read ahead past where the next began: 450 MB in all.
    assert memory_megabytes(node.process.pid, "VmHWM") < 350
