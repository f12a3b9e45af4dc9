"""`fairtail streams import`, from a real RabbitMQ."""

import signal
import subprocess
import time

import pytest

from harness import wire
from harness.admin_streams import streams
from harness.process import built, free_port, wait_for
from harness.wire import QUERY_OFFSET, SEQUENCE, Wire


@pytest.fixture
def importing(rabbitmq, node, name):
    def start(*flags, source=rabbitmq.stream_address, kind="streams"):
        command = [
            built("fairtail"),
            kind,
            "import",
            name,
            f"--from={source}",
            f"--to={node.stream_address}",
        ]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        started.append(subprocess.Popen([*command, *flags], text=True, **pipes))
        return started[-1]

    started = []
    yield start
    for process in started:
        process.kill()
        process.wait()


def outcome(process):
    output = process.communicate(timeout=60)[0]
    return process.returncode, output


def copied(node, name):
    return Wire(node).open().stats(name).get("last_chunk_id", -1)


def messages(server, name, count, start=wire.FIRST, after=-1, **properties):
    """Each one's offset, timestamp and body."""
    reader, found = Wire(server).open(), []
    assert reader.subscribe(name, start, properties=properties) == 1
    while len(found) < count:
        chunk = reader.chunk()
        numbered = enumerate(chunk.bodies, chunk.offset)
        found += [(offset, chunk.time, body) for offset, body in numbered if offset > after]
        reader.credit()
    reader.close()
    return found


def with_region(region):
    """An AMQP message with that application property."""
    pairs = b"\x02\xa1\x06region\xa1%c%s" % (len(region), region)
    return b"\0\x53\x74\xc1%c%s\0\x53\x75\xa0\x01x" % (len(pairs), pairs)


def test_a_copy_goes_on_after_a_kill_and_follows_until_the_cut_over(
    rabbitmq, node, name, importing
):
    source, sent = Wire(rabbitmq).open().publishing(name), []

    def publish(count):
        for _ in range(count // 100):
            sent.extend(b"%01000d" % n for n in range(len(sent), len(sent) + 100))
            source.publish(sent[-100:])
            # RabbitMQ's own record takes an offset, which leaves a gap.
            source.store_offset(name, "reader", 1)

    publish(20_000)
    first = importing("--follow")
    wait_for(lambda: copied(node, name) > 0)
    first.kill()
    publish(1000)
    second = importing("--follow")
    wait_for(lambda: copied(node, name) > 20_000)
    publish(1000)
    second.send_signal(signal.SIGINT)
    assert outcome(second)[0] == 0
    copy = messages(node, name, len(sent))
    assert [body for _, _, body in copy] == sent
    assert copy == messages(rabbitmq, name, len(sent)) and copy[-1][0] > len(sent)
    assert outcome(importing())[1].startswith("copied 0 messages")


def test_an_empty_stream_one_message_and_a_sub_batch(rabbitmq, node, name, importing):
    source, batch = Wire(rabbitmq).open().publishing(name), wire.sub_batch(3, b"packed", codec=1)
    flags = ["--argument=max-age=7D", f"--as={name}-copy"]
    assert outcome(importing(*flags)) == (0, "copied 0 messages, up to the source's offset 0\n")
    source.publish([b"first"])
    assert [outcome(importing(*flags))[0] for _ in range(2)] == [0, 0]
    source.publish_entry(batch)
    assert outcome(importing(*flags))[0] == 0
    target = Wire(node).open()
    assert target.create(f"{name}-copy", {"max-age": "7D"}) == 5
    target.subscribe(f"{name}-copy", properties={"filter.0": "whatever they had"})
    assert [target.chunk().data, target.chunk().data] == [wire.sized(b"first"), batch]
    assert target.has_none(wire.DELIVER)


def test_a_failure_names_its_cause_and_no_password(rabbitmq, node, name, importing):
    for source, exit_code, cause in [
        (rabbitmq.stream_address, 1, "there is no stream"),
        (f"guest:hunter2@{rabbitmq.stream_address}", 1, 'the login of "guest" was refused'),
        (
            f"amqp://guest:hunter2@{rabbitmq.stream_address}",
            2,
            "write --from as rabbitmq-stream://",
        ),
        (f"127.0.0.1:{free_port()}", 1, "cannot connect"),
        (node.stream_address, 2, "the same stream"),
    ]:
        code, output = outcome(importing(source=source))
        assert code == exit_code and cause in output and "hunter2" not in output
    assert Wire(node).open().locate(name).code == 2


def test_a_consumer_that_is_far_behind_and_a_named_publisher_go_on_in_the_copy(
    rabbitmq, node, name, importing
):
    source = Wire(rabbitmq).open().publishing(name, name="writer")
    for n in range(1, 3001, 100):
        source.publish([b"%d" % k for k in range(n, n + 100)], range(n, n + 100))
        source.store_offset(name, "other", n)
    original = messages(rabbitmq, name, 3000)
    flags = "--consumer=slow", "--consumer=absent", "--publisher=writer"
    running = importing("--follow", *flags)
    wait_for(lambda: copied(node, name) >= original[-100][0])
    source.store_offset(name, "slow", original[449][0])
    wait_for(lambda: source.number(QUERY_OFFSET, name, "slow") == (1, original[449][0]))
    running.send_signal(signal.SIGINT)
    code, output = outcome(running)
    assert code == 0 and 'no stored offset of "absent"' in output

    target = Wire(node).open().publishing(name, name="writer")
    assert target.number(SEQUENCE, name, "writer") == (1, 3000)
    target.publish([b"3000", b"3001"], [3000, 3001])
    stored = target.number(QUERY_OFFSET, name, "slow")[1]
    rest = messages(node, name, 2551, wire.at_offset(stored + 1), after=stored)
    assert [body for _, _, body in rest] == [b"%d" % n for n in range(451, 3002)]

    # Another run carries a consumer over that moves later, and sends none back.
    target.store_offset(name, "slow", stored + 7)
    assert outcome(importing("--consumer=slow", "--consumer=other"))[0] == 0
    assert target.number(QUERY_OFFSET, name, "slow") == (1, stored + 7)
    assert target.number(QUERY_OFFSET, name, "other") == (1, 2901)


def test_no_offset_is_carried_into_a_copy_that_is_numbered_otherwise(
    rabbitmq, node, name, importing
):
    source, target = Wire(rabbitmq).open().publishing(name), Wire(node).open().publishing(name)
    source.publish([b"same"] * 5)
    source.store_offset(name, "reader", 2)
    wait_for(lambda: source.number(QUERY_OFFSET, name, "reader")[0] == 1)
    target.publish([b"same"])
    code, output = outcome(importing("--consumer=reader"))
    assert code == 1 and "does not have the source's offsets" in output
    assert target.number(QUERY_OFFSET, name, "reader")[0] == 19


def test_seeking_by_time_and_retention_work_on_imported_history(rabbitmq, node, name, importing):
    source = Wire(rabbitmq).open().publishing(name)
    for body in b"a", b"b", b"c":
        source.publish([body * 5000])
        time.sleep(1.5)
    assert outcome(importing("--argument=stream-max-segment-size-bytes=4096"))[0] == 0
    original = messages(rabbitmq, name, 3)
    assert messages(node, name, 2, wire.at_time(original[1][1] - 1)) == original[1:]
    assert "which is 3 messages" in streams(node, "retention", name, "--max-age=1s", code=2)


def test_a_super_stream_is_imported_with_its_keys_and_filters(rabbitmq, node, name, importing):
    partitions, keys = [f"{name}-eu", f"{name}-other"], ["eu", "rest of the world"]
    assert Wire(rabbitmq).open().create_super(name, partitions, keys) == 1
    for partition in partitions:
        source = Wire(rabbitmq).open()
        assert source.declare(partition) == 1
        for region in b"north", b"south", b"north":
            source.publish([with_region(region)])
    code, output = outcome(importing(kind="super-streams"))
    assert code == 1 and "--binding-keys" in output
    flags = "--binding-keys=rest of the world", "--filter-property=region"
    assert [outcome(importing(*flags, kind="super-streams"))[0] for _ in range(2)] == [0, 0]
    target = Wire(node).open()
    assert target.routes(name) == partitions
    for partition, key in zip(partitions, keys, strict=True):
        assert target.routes(name, key) == [partition]
        north = messages(node, partition, 2, **{"filter.0": "north"})
        assert north == messages(rabbitmq, partition, 3)[::2]
