"""Stores that are misconfigured, slow or down, and disks that fill."""

import os
import subprocess
import time

import pytest

from harness import wire
from harness.clients import bodies, receive, refused, sqs_client
from harness.integrity import complaints, verify
from harness.node import Node, SmallDiskNode
from harness.process import bytes_under, free_port, wait_for
from harness.segments import has_locally
from harness.skips import unavailable
from harness.sqs import Sqs
from harness.stores import Proxy, s3_at
from harness.stream_data import BODIES, SMALL_SEGMENTS, fill, read
from harness.wire import Wire, string


@pytest.fixture
def proxy(minio):
    with Proxy(minio.address) as proxy:
        yield proxy


@pytest.fixture
def behind_proxy(start, s3, proxy):
    return start(s3.flag, "--local-cache=0", "--upload-interval=100ms", env=s3_at(proxy.address))


def test_the_check_at_start_names_the_cause(tmp_path, s3, azurite):
    def refusal(flag=s3.flag, env=s3.env, **changes):
        return Node(tmp_path, flag, env=env | changes).refusal()

    assert "does not exist" in refusal("--object-store=s3://absent/prefix")
    assert "does not exist" in refusal("--object-store=az://absent", azurite.env)
    wrong_key = refusal(AWS_SECRET_ACCESS_KEY="a-wrong-secret")
    assert "credentials" in wrong_key and "a-wrong-secret" not in wrong_key
    assert "endpoint does not answer" in refusal(AWS_ENDPOINT=f"http://127.0.0.1:{free_port()}")
    assert "AWS_ALLOW_HTTP" in refusal(AWS_ALLOW_HTTP="false")
    assert "s3://BUCKET" in refusal("--object-store=http://127.0.0.1:9000/bucket")
    (tmp_path / "file").write_text("")
    assert "cannot use the directory" in refusal(f"--object-store=file://{tmp_path}/file/store")
    google = {"GOOGLE_BEARER_TOKEN": "dummy", "GOOGLE_BASE_URL": f"http://127.0.0.1:{free_port()}"}
    assert "endpoint does not answer" in refusal(
        "--object-store=gs://bucket", google | {"GOOGLE_ALLOW_HTTP": "true"}
    )


@pytest.mark.parametrize("outage", ["down", 3_600_000])
def test_a_node_starts_and_takes_writes_without_its_store(behind_proxy, proxy, s3, outage):
    node = behind_proxy
    fill(node, messages=BODIES[:10])
    node.stop()
    proxy.set(outage)
    fill(node.start(), messages=BODIES[10:])
    assert Wire(node).open().read_until("s", BODIES[-1], wire.at_offset(10)) == (10, BODIES[10:])
    assert len(s3.fragments()) < 10 and bytes_under(node.data) > 1_500_000
    if outage != "down":
        # Requests that hang end only at their deadline.
        node.kill()
        proxy.set(0)
        node.start()
    proxy.set(0)
    wait_for(lambda: bytes_under(node.data) < 50_000)
    assert read(node) == (0, BODIES)


def test_a_slow_stream_seals_few_segments_while_the_store_is_down(
    behind_proxy, proxy, s3, tmp_path
):
    node, sent = behind_proxy, [b"message %d" % n for n in range(40)]
    client = Wire(node).open().publishing("slow-stream")
    proxy.set("down")
    for body in sent:
        client.publish([body])
        # Each is in an upload interval of its own.
        time.sleep(0.11)
    assert len(list(node.data.glob("logs/0000000001/*.segment"))) in range(1, 13)

    proxy.set(0)
    wait_for(lambda: not has_locally(node, sent[-1]) and s3.catalogue_has("slow-stream"))
    node.kill()
    with Node(tmp_path / "restored", s3.flag, "--restore", env=s3.env) as restored:
        assert read(restored, sent[-1], "slow-stream") == (0, sent)


def test_a_directory_that_is_not_mounted_is_not_written_to(start, directory, tmp_path):
    node = start(directory.flag, "--local-cache=0")
    fill(node, messages=BODIES[:10])
    wait_for(lambda: bytes_under(node.data) < 50_000)
    node.stop()
    directory.path.rename(tmp_path / "elsewhere")
    directory.path.mkdir()
    client = fill(node.start(), messages=BODIES[10:])
    wait_for(lambda: "mounted" in complaints(node))
    assert directory.sizes() == {}
    (tmp_path / "elsewhere").rename(directory.path)
    wait_for(lambda: bytes_under(node.data) < 50_000)
    assert client.read_until("s", BODIES[-1]) == (0, BODIES)


def test_what_a_crash_left_in_a_directory_is_swept(start, directory):
    node = start(directory.flag)
    fill(node)
    node.stop()
    first = directory.fragments()[0]
    orphans = [first + "#1", first.replace("-2-0.", "-1-0.")]
    for key in orphans:
        directory.write(key, b"half written")
    fill(node.start())
    wait_for(lambda: not set(orphans) & set(directory.sizes()))
    node.stop()
    assert verify(directory).returncode == 0


def test_a_cold_reader_waits_out_an_outage_and_holds_up_nothing_else(behind_proxy, proxy):
    node = behind_proxy
    fill(node)
    node.restart()
    proxy.set("down")
    client = Wire(node).open()
    assert client.subscribe("s", credit=100) == 1
    assert client.publishing("other").publish([b"x"]) == [0]
    wait_for(lambda: any("waits for" in event["message"] for event in node.events()))
    proxy.set(0)
    assert [client.chunk().bodies[0] for _ in BODIES] == BODIES


def test_a_seek_by_time_in_a_slow_store_holds_up_nothing_else(behind_proxy, proxy):
    node = behind_proxy
    fill(node)
    node.restart()
    proxy.set(3_600_000)
    client = Wire(node).open()
    seek = bytes(5) + wire.string("s") + wire.at_time(1) + bytes(6)
    client.send(wire.frame(wire.SUBSCRIBE, seek))
    assert client.publishing("other").publish([b"x"]) == [0]
    assert not client.skipped


def test_a_quiet_tenant_is_served_while_a_backlog_is_out_of_reach(behind_proxy, proxy):
    node = behind_proxy
    Sqs(node.sqs_address).call("CreateQueue", QueueName="q")
    Sqs(node.sqs_address).send("q", [("noisy", str(n)) for n in range(10)])
    node.restart()
    proxy.set("down")
    sqs = sqs_client(node)
    sqs.send_message(QueueUrl="q", MessageBody="quiet", MessageGroupId="quiet")
    assert bodies(receive(sqs, "q")) == ["quiet"]
    with refused("ServiceUnavailable", 503):
        receive(sqs, "q")
    proxy.set(0)
    messages = receive(sqs, "q", WaitTimeSeconds=20, AttributeNames=["All"])
    assert bodies(messages) == [str(n) for n in range(10)]
    assert {message["Attributes"]["ApproximateReceiveCount"] for message in messages} == {"1"}


def test_damage_in_a_backlog_fails_only_the_messages_in_it(start, directory):
    node = start(directory.flag, "--local-cache=0")
    sqs = Sqs(node.sqs_address)
    sqs.call("CreateQueue", QueueName="q")
    sent = [f"{n:070000}" for n in range(10)]
    sqs.send("q", [("tenant", body) for body in sent])
    node.stop()
    [key] = directory.fragments()
    directory.write(key, directory.read(key).replace(sent[3].encode(), sent[4].encode()))
    sqs, received = sqs_client(node.start()), []
    for n in range(10):
        if n != 3:
            received += bodies(receive(sqs, "q", 1))
            continue
        with refused("ServiceUnavailable", 503) as caught:
            receive(sqs, "q", 1)
        assert key in str(caught.value)
    assert received == sent[:3] + sent[4:]


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run("unshare -Urm true", shell=True).returncode != 0:
        unavailable("a small disk needs Linux's user and mount namespaces")
    return lambda *flags, env={}: SmallDiskNode(
        tmp_path, *flags, env=env | {"PATH": os.environ["PATH"]}
    )


def accepts(client):
    client.send(wire.publish_frame([b"x" * 500_000]))
    return client.read()[0] == wire.CONFIRM


def test_a_nearly_full_disk_refuses_writes_until_the_store_is_back(small_disk, s3, proxy):
    with small_disk(s3.flag, env=s3_at(proxy.address)) as node:
        client = Wire(node).open().publishing("s")
        proxy.set("down")
        accepted = next(n for n in range(200) if not accepts(client))
        assert accepted > 100
        with refused("ServiceUnavailable", 503) as caught:
            sqs_client(node).create_queue(
                QueueName="q", tags={str(n): "x" * 200 for n in range(3000)}
            )
        assert "nearly full" in str(caught.value)
        proxy.set(0)
        # The cache would fill the disk several times over, so it has to give way.
        for _ in range(300):
            wait_for(lambda: accepts(client))
        client.publish([b"end"])
        assert len(client.read_until("s", b"end")[1]) == accepted + 301


def test_a_queue_on_a_nearly_full_disk_can_be_drained(small_disk):
    with small_disk("--upload-interval=1h") as node:
        sqs, body = Sqs(node.sqs_address), b'{"QueueUrl":"q","MessageBody":"%0100000d"}' % 0
        sqs.call("CreateQueue", QueueName="q")
        accepted = next(n for n in range(1000) if sqs.post("SendMessage", body)[0].status != 200)
        assert "nearly full" in sqs.post("SendMessage", body)[1]["message"]
        for _ in range(accepted):
            sqs.delete("q", sqs.receive("q", 1))
        wait_for(lambda: sqs.post("SendMessage", body)[0].status == 200)


def test_a_log_that_a_full_disk_stopped_runs_again_by_itself(small_disk):
    with small_disk() as node:
        sqs = Sqs(node.sqs_address)
        sqs.call("CreateQueue", QueueName="q")
        sqs.send("q", [("tenant", "kept")])
        with pytest.raises(OSError):
            (node.inside() / "ballast").write_bytes(bytes(70_000_000))
        poll = b'{"QueueUrl":"q","VisibilityTimeout":0}'
        wait_for(lambda: "No space" in sqs.post("ReceiveMessage", poll)[1].get("message", ""))
        (node.inside() / "ballast").unlink()
        wait_for(lambda: sqs.post("ReceiveMessage", poll)[0].status == 200)
        assert bodies(sqs.receive("q")) == ["kept"]


def test_a_stream_deleted_during_an_upload_leaves_nothing_to_its_namesake(start, minio, s3):
    with Proxy(minio.address, rate=1) as proxy:
        node = start(s3.flag, "--local-cache=0", "--trash-retention=0s", env=s3_at(proxy.address))
        client = Wire(node).open().publishing("s", SMALL_SEGMENTS)
        for body in [b"x" * 100_000] + [b"x" * 900_000] * 2:
            client.publish([body])
        # The first has landed, and the others take most of a second each.
        wait_for(s3.fragments)
        assert client.code(wire.DELETE, string("s")) == 1
        fill(node, messages=BODIES[:4])
        wait_for(lambda: not has_locally(node, BODIES[0]))
        assert read(node, BODIES[3]) == (0, BODIES[:4])
        node.restart()
        wait_for(lambda: not any(key.startswith("logs/0000000001/") for key in s3.sizes()))
        assert read(node, BODIES[3]) == (0, BODIES[:4])
