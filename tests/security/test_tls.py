"""TLS on every port, with clients that verify the certificate."""

import asyncio
import json
import signal
import socket
import ssl
import subprocess
from contextlib import closing, suppress
from http.client import HTTPSConnection

import boto3
import pytest

from harness.certificates import RSA, Authority, Pair, openssl
from harness.clients import bodies, consumer, counts, producer, receive, sqs_client, subscribe, take
from harness.node import Node
from harness.process import DUMMY_KEYS, built, wait_for
from harness.wire import Wire

# So whatever closes a connection, it is not this limit.
PATIENT = "--handshake-timeout=1h"
PORTS = ["sqs", "stream", "admin"]
BOM = b"\xef\xbb\xbf"


@pytest.fixture(scope="module")
def ca(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("ca"))


@pytest.fixture(scope="module")
def other_ca(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("other-ca"))


@pytest.fixture(scope="module")
def pair(ca):
    return ca.issue()


@pytest.fixture(scope="module")
def secure(tmp_path_factory, pair):
    with Node(tmp_path_factory.mktemp("secure"), *pair.flags, PATIENT) as node:
        yield node


def port_of(node, port):
    address = {"sqs": node.sqs_address, "stream": node.stream_address, "admin": node.admin_url}
    return int(address[port].rpartition(":")[2])


def dial(port):
    return socket.create_connection(("127.0.0.1", port), timeout=60)


def dial_tls(port, ca):
    return ca.context().wrap_socket(dial(port), server_hostname="127.0.0.1")


def serial_at(node, port, ca):
    with dial_tls(port_of(node, port), ca) as connection:
        return int(connection.getpeercert()["serialNumber"], 16)


def until_closed(connection):
    """All that the node sends. It raises if the node keeps the connection open."""
    received = b""
    with suppress(ConnectionError, ssl.SSLEOFError):
        while more := connection.recv(65536):
            received += more
    return received


def https_sqs(node, ca):
    return boto3.client("sqs", endpoint_url=f"https://{node.sqs_address}", verify=str(ca.cert))


def receive_request(**fields):
    body = json.dumps(fields)
    head = "POST / HTTP/1.1\r\nHost: here\r\nX-Amz-Target: AmazonSQS.ReceiveMessage\r\n"
    head += f"Content-Type: application/x-amz-json-1.0\r\nContent-Length: {len(body)}\r\n\r\n"
    return (head + body).encode()


def fairtail(*words, **env):
    command = [built("fairtail"), *words]
    return subprocess.run(command, env=DUMMY_KEYS | env, capture_output=True, text=True, timeout=60)


def causes(node, message):
    return [event["cause"] for event in node.events() if event["message"] == message]


def test_boto3_gets_https_urls_and_large_messages(secure, ca, name):
    sqs, body = https_sqs(secure, ca), "0123456789" * 100_000
    queue = sqs.create_queue(QueueName=name)["QueueUrl"]
    assert queue == f"https://{secure.sqs_address}/000000000000/{name}"
    sqs.send_message(QueueUrl=queue, MessageBody=body)
    assert bodies(receive(sqs, queue, VisibilityTimeout=3600)) == [body]
    sqs.close()
    again = https_sqs(secure, ca)
    assert receive(again, queue) == [], "a lease outlives its connection"
    wait_for(lambda: counts(again, queue) == (0, 1, 0))


def test_a_response_that_was_not_sent_whole_releases_its_messages(secure, ca, name):
    sqs = https_sqs(secure, ca)
    sqs.create_queue(QueueName=name)
    for _ in range(10):
        # Each quote takes two bytes in JSON, so that the response fits in no socket's buffer.
        sqs.send_message(QueueUrl=name, MessageBody='"' * 500_000)
    with dial_tls(port_of(secure, "sqs"), ca) as reader:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        reader.sendall(
            receive_request(QueueUrl=name, MaxNumberOfMessages=10, VisibilityTimeout=3600)
        )
        assert reader.recv(12) == b"HTTP/1.1 200"
        wait_for(lambda: counts(sqs, name)[1] > 0)
    wait_for(lambda: counts(sqs, name) == (10, 0, 0))


def test_a_closed_connection_ends_a_long_poll(secure, ca, name):
    https_sqs(secure, ca).create_queue(QueueName=name)
    with dial_tls(port_of(secure, "sqs"), ca) as poller:
        poller.sendall(receive_request(QueueUrl=name, WaitTimeSeconds=20))
        # Below TLS, as when a process dies.
        socket.socket.shutdown(poller, socket.SHUT_WR)
        assert b"200 OK" not in until_closed(poller)


async def test_rstream_dials_what_is_advertised_and_reads_what_it_wrote(secure, ca, name):
    sent, confirmed = [b"%d" % n * 2000 for n in range(500)], asyncio.Queue()
    tls = {"ssl_context": ca.context()}
    async with producer(secure, **tls) as publisher, consumer(secure, **tls) as reader:
        await publisher.create_stream(name)
        for start in range(0, len(sent), 100):
            batch = sent[start : start + 100]
            await publisher.send_batch(name, batch, on_publish_confirm=confirmed.put_nowait)
        assert all(status.is_confirmed for status in await take(confirmed, len(sent)))
        assert await take(await subscribe(reader, name), len(sent)) == list(enumerate(sent))


def test_a_stream_is_imported_to_and_from_a_tls_port(secure, node, ca, name):
    tls, trust = f"rabbitmq-stream+tls://{secure.stream_address}", f"--tls-ca={ca.cert}"
    with closing(Wire(node).open()) as client:
        assert client.create(name) == client.declare(name) == 1
        client.publish([b"one", b"two"])
    there = ["streams", "import", name, f"--from={node.stream_address}", f"--to={tls}"]
    back = ["streams", "import", name, f"--from={tls}", f"--to={node.stream_address}"]
    assert "--tls-ca" in fairtail(*there).stderr
    assert "copied 2 messages" in fairtail(*there, trust).stdout
    assert "copied 2 messages" in fairtail(*back, f"--as={name}-back", trust).stdout


def test_the_cli_verifies_the_admin_port(secure, ca, other_ca):
    port = port_of(secure, "admin")
    status, admin = ["cluster", "status", "--json"], f"--admin=https://127.0.0.1:{port}"
    trust = f"--tls-ca={ca.cert}"
    for answer in [
        fairtail(*status, admin, trust),
        fairtail(*status, f"--admin=127.0.0.1:{port}", trust),
        fairtail(*status, admin, SSL_CERT_FILE=str(ca.cert)),
    ]:
        assert json.loads(answer.stdout)["majority"], answer.stderr
    assert fairtail("users", "list", admin, FAIRTAIL_TLS_CA=str(ca.cert)).returncode == 0
    for flags, cause in [
        ([admin, f"--tls-ca={other_ca.cert}"], "UnknownIssuer"),
        ([f"--admin=https://localhost:{port}", trust], "not valid for name"),
        ([f"--admin=127.0.0.1:{port}"], "https://"),
    ]:
        answer = fairtail(*status, *flags)
        assert answer.returncode == 5 and cause in answer.stderr, answer.stderr


def test_only_the_chosen_ports_speak_tls(start, ca, pair, tmp_path, name):
    config = tmp_path / "fairtail.toml"
    config.write_text(f'tls-cert = "{pair.cert}"\ntls_ports = ["stream", "admin"]')
    node = start(f"--config={config}", env={"FAIRTAIL_TLS_KEY": str(pair.key)})
    assert serial_at(node, "stream", ca) == serial_at(node, "admin", ca) == pair.serial
    assert sqs_client(node).create_queue(QueueName=name)["QueueUrl"].startswith("http://")


@pytest.mark.parametrize("port", PORTS)
def test_junk_is_closed_and_silence_holds_up_nobody(secure, ca, pair, port):
    with dial(port_of(secure, port)):
        for junk in [b"GET /healthz HTTP/1.1\r\n\r\n", b"\0\0\0\x0c\0\x11\0\x01", b"\x16" * 999]:
            with dial(port_of(secure, port)) as connection:
                connection.sendall(junk)
                assert until_closed(connection)[:1] in (b"", b"\x15"), "at most an alert"
        assert serial_at(secure, port, ca) == pair.serial


def test_a_stall_in_or_after_the_handshake_times_out(start, ca, pair):
    node, stalled = start(*pair.flags, "--handshake-timeout=500ms"), []
    for port in [port_of(node, port) for port in PORTS]:
        stalled += [dial(port), dial(port)]
        # On a slow machine the limit may pass sooner.
        with suppress(OSError):
            stalled[-1].sendall(b"\x16\x03\x01\x02\x00\x01")
            stalled.append(dial_tls(port, ca))
            stalled[-1].sendall(b"GET")
    for connection in stalled:
        with connection:
            assert until_closed(connection) == b""


def test_a_handshake_holds_a_place_among_the_connections(start, ca, pair):
    node = start(*pair.flags, PATIENT, "--max-connections=1")

    def is_served():
        with suppress(OSError):
            return serial_at(node, "sqs", ca)

    with dial(port_of(node, "sqs")):
        assert not is_served()
    wait_for(is_served, pause=0.02)


def test_a_reload_serves_the_new_certificate_and_leaves_connections_alone(start, ca, tmp_path):
    first, second, third = ca.issue(), ca.issue(), ca.issue()
    live = Pair(tmp_path / "live/tls.crt", tmp_path / "live/tls.key")

    def mount(name, cert, key):
        """As Kubernetes does: one link is swapped."""
        (tmp_path / name).mkdir()
        (tmp_path / name / "tls.crt").write_bytes(cert)
        (tmp_path / name / "tls.key").write_bytes(key)
        (tmp_path / "next").symlink_to(name)
        (tmp_path / "next").rename(tmp_path / "live")

    def is_healthy():
        old.request("GET", "/healthz")
        with old.getresponse() as response:
            response.read()
            return response.status == 200

    def has_complained(words):
        return any(words in cause for cause in causes(node, "keeping the old TLS certificates"))

    mount("first", first.cert.read_bytes(), first.key.read_bytes())
    node = start(*live.flags, PATIENT)
    old = HTTPSConnection("127.0.0.1", port_of(node, "admin"), context=ca.context(), timeout=60)
    assert is_healthy()

    mount("second", second.cert.read_bytes(), second.key.read_bytes())
    wait_for(lambda: serial_at(node, "sqs", ca) == second.serial, pause=0.05)
    assert [serial_at(node, port, ca) for port in PORTS] == [second.serial] * 3
    node.process.send_signal(signal.SIGHUP)
    wait_for(lambda: node.has_logged("have not changed"))

    cert, key = third.cert.read_bytes(), third.key.read_bytes()
    for cause, files in [
        ("does not match", (cert, second.key.read_bytes())),
        ("cut short", (cert[:300], key)),
    ]:
        mount(cause, *files)
        node.process.send_signal(signal.SIGHUP)
        wait_for(lambda cause=cause: has_complained(cause))
        assert serial_at(node, "sqs", ca) == second.serial
    live.cert.write_bytes(cert)
    node.process.send_signal(signal.SIGHUP)
    wait_for(lambda: serial_at(node, "sqs", ca) == third.serial, pause=0.05)

    with closing(old):
        assert is_healthy()
        assert int(old.sock.getpeercert()["serialNumber"], 16) == first.serial


@pytest.mark.parametrize("form", ["RSA", "EC"])
def test_a_chain_and_an_older_form_of_key_from_windows(start, ca, tmp_path, form):
    intermediate = Authority(tmp_path, parent=ca)
    leaf = intermediate.issue(kind=RSA) if form == "RSA" else intermediate.issue()
    key = openssl("pkey", "-traditional", "-in", leaf.key)
    assert f"BEGIN {form} PRIVATE KEY".encode() in key
    parts = [key, leaf.cert.read_bytes(), intermediate.cert.read_bytes()]
    both = tmp_path / "both.pem"
    both.write_bytes(b"".join(BOM + part.replace(b"\n", b"\r\n") for part in parts))
    assert serial_at(start(*Pair(both, both).flags), "sqs", ca) == leaf.serial


def test_bad_files_are_named_and_never_quoted(ca, other_ca, pair, tmp_path):
    cert, key, bad = pair.cert.read_bytes(), pair.key.read_bytes(), tmp_path / "bad.pem"
    locked = openssl("pkey", "-in", pair.key, "-aes128", "-passout", "pass:secret")
    for flag, content, cause in [
        ("cert", None, "No such file"),
        ("cert", b"", "no certificate in it"),
        ("cert", key, "no certificate in it"),
        ("cert", cert.decode().encode("utf-16"), "UTF-8"),
        ("cert", cert + cert[:8], "cut short"),
        ("cert", key.replace(b"PRIVATE KEY", b"CERTIFICATE"), "no usable X.509"),
        ("cert", cert * 10_000, "larger than"),
        ("key", cert, "no private key in it"),
        ("key", key[:150], "cut short"),
        ("key", key.replace(b"\n", b" ")[:150], "damaged"),
        ("key", cert.replace(b"CERTIFICATE", b"PRIVATE KEY"), "unusable"),
        ("key", locked, "passphrase"),
        ("key", ca.issue().key.read_bytes(), "does not match"),
        ("ca", key, "no certificate in it"),
        ("ca", other_ca.cert.read_bytes(), "other nodes would refuse it"),
    ]:
        if content is not None:
            bad.write_bytes(content)
        files = {"cert": pair.cert, "key": pair.key, flag: bad}
        refusal = Node(tmp_path, *(f"--tls-{name}={at}" for name, at in files.items())).refusal()
        assert f'--tls-{flag} "{bad}"' in refusal and cause in refusal, refusal
        assert key.decode().splitlines()[1] not in refusal
    refusal = Node(tmp_path, pair.flags[0], "--tls-key", key.decode()).refusal()
    assert refusal == "fairtail: --tls-key takes the name of a file, not what is in it"


def test_flags_that_would_leave_a_port_unprotected_are_refused(ca, pair, tmp_path):
    trust = f"--tls-ca={ca.cert}"
    for flags, advice in [
        (pair.flags[:1], "add --tls-key"),
        (pair.flags[1:], "add --tls-cert"),
        ([trust], "add --tls-cert"),
        (["--tls-ports=sqs"], "add --tls-cert"),
        ([*pair.flags, "--tls-ports=cluster"], "add --tls-ca"),
        ([*pair.flags, trust, "--tls-ports=sqs"], "add cluster to --tls-ports"),
        ([*ca.issue(usage="serverAuth").flags, trust], "allow client authentication"),
        # Both end before that address is bound. The second has got past the need for a secret.
        ([*pair.flags, "--cluster-listen=0.0.0.0:0"], "add --cluster-secret or --tls-ca"),
        ([*pair.flags, "--cluster-listen=0.0.0.0:0", trust], "in --cluster-advertise"),
    ]:
        assert advice in Node(tmp_path, *flags).refusal()


def test_a_cluster_under_mutual_tls_carries_messages_and_refuses_strangers(
    cluster, ca, other_ca, tmp_path, name
):
    mutual = ["--tls-ports=cluster", f"--tls-ca={ca.cert}"]
    members = [cluster.add(*ca.issue().flags, *mutual) for _ in range(3)]
    cluster.settle()
    clients, body = [sqs_client(node) for node in members], "x" * 500_000
    clients[0].create_queue(QueueName=name)
    for n, sqs in enumerate(clients):
        sqs.send_message(QueueUrl=name, MessageBody=f"{n}{body}")
        received = receive(clients[n - 1], name, WaitTimeSeconds=20, VisibilityTimeout=3600)
        assert bodies(received) == [f"{n}{body}"]

    def is_asked_for_a_certificate():
        try:
            with dial_tls(int(members[0].address.rpartition(":")[2]), ca) as connection:
                connection.recv(1)
        except OSError as error:
            return "CERTIFICATE_REQUIRED" in str(error)

    wait_for(is_asked_for_a_certificate, pause=0.05)

    both = tmp_path / "both.crt"
    both.write_bytes(ca.cert.read_bytes() + other_ca.cert.read_bytes())
    foreign = [*other_ca.issue().flags, "--tls-ports=cluster"]
    strangers = [
        (cluster.prepare(*foreign, f"--tls-ca={both}"), "received fatal alert: UnknownCA"),
        (cluster.prepare(*foreign, f"--tls-ca={other_ca.cert}"), "UnknownIssuer"),
        (cluster.prepare(), ""),
    ]
    for stranger, reason in strangers:
        cluster.nodes.append(stranger.launch())
        wait_for(
            lambda node=stranger, reason=reason: any(
                reason in cause for cause in causes(node, "cannot join the cluster yet")
            ),
            pause=0.02,
        )
    assert len(cluster.status(members[0])["nodes"]) == 3
