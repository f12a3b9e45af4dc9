"""TTL, expiry, length limits, priorities, a single active consumer, and limits on deliveries."""

import time

import pytest

from harness.amqp_wire import letters, refused

classic_kinds = pytest.mark.parametrize("kind", ["exclusive", "classic"])
quorum_only = pytest.mark.parametrize("kind", ["quorum"])


@pytest.fixture
def dead(channel, name):
    return channel.declare(f"{name}-dead", exclusive=True)


@pytest.fixture
def to_dead(dead):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead}


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("classic", {"x-message-ttl": -1}),
        ("classic", {"x-message-ttl": "1000"}),
        ("exclusive", {"x-message-ttl": 1.5}),
        ("quorum", {"x-message-ttl": -1}),
        ("classic", {"x-expires": 0}),
        ("classic", {"x-expires": "1000"}),
        ("classic", {"x-max-length": -1}),
        ("quorum", {"x-max-length": "5"}),
        ("classic", {"x-max-length-bytes": -1}),
        ("classic", {"x-overflow": "explode"}),
        ("classic", {"x-overflow": 1}),
        ("classic", {"x-dead-letter-exchange": 1}),
        ("classic", {"x-dead-letter-routing-key": "alone"}),
        ("quorum", {"x-dead-letter-routing-key": "alone"}),
        ("classic", {"x-dead-letter-strategy": "at-least-once"}),
        ("quorum", {"x-dead-letter-strategy": "sometimes"}),
        ("classic", {"x-max-priority": 256}),
        ("classic", {"x-max-priority": -1}),
        ("quorum", {"x-max-priority": 5}),
        ("classic", {"x-single-active-consumer": 1}),
        ("classic", {"x-delivery-limit": 5}),
        ("classic", {"x-max-age": "1h"}),
        ("classic", {"x-queue-type": "magic"}),
    ],
    ids=str,
)
def test_a_bad_argument_is_406(producer, declare, name, arguments):
    with refused(406, at="queue.declare"):
        declare(arguments)
    assert not producer.has(name)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("classic", {"x-queue-mode": "lazy", "x-queue-version": 2}),
        ("classic", {"x-queue-leader-locator": "balanced", "x-max-priority": 255}),
        ("quorum", {"x-queue-leader-locator": "client-local", "x-quorum-initial-group-size": 3}),
        ("quorum", {"x-message-ttl": 2**27 * 1000, "x-dead-letter-strategy": "at-most-once"}),
    ],
    ids=str,
)
def test_tuning_is_accepted(channel, declare, arguments):
    queue = declare(arguments)
    channel.send(queue, "a")
    assert channel.drain(queue) == "a"


@pytest.mark.parametrize(("ttl", "expiration"), [(80, None), (None, 80), (80, 9e5), (9e5, 80)])
def test_the_lower_of_the_two_ttls_holds(channel, declare, dead, to_dead, ttl, expiration):
    queue = declare(to_dead | ({"x-message-ttl": int(ttl)} if ttl else {}))
    began = time.monotonic()
    channel.send(queue, "a", **({"expiration": str(int(expiration))} if expiration else {}))
    assert channel.take(dead).body == b"a"
    assert time.monotonic() - began > 0.07
    assert channel.get(queue) is None


@classic_kinds
def test_an_overdue_message_behind_the_head_counts_but_is_never_delivered(channel, queue):
    channel.send(queue, "a")
    channel.send(queue, "b", expiration="10")
    channel.send(queue, "c")
    time.sleep(0.1)
    channel.await_counts(queue, 3)
    assert channel.drain(queue) == "ac"


def test_a_delivered_message_does_not_expire_but_keeps_its_deadline(
    channel, declare, dead, to_dead
):
    queue = declare(to_dead | {"x-message-ttl": 300})
    consumer = channel.qos(1).consume(queue)
    channel.fill(queue, "ab")
    held = channel.delivery()
    assert (held.body, channel.take(dead).body, channel.get(dead)) == (b"a", b"b", None)
    channel.cancel(consumer)
    channel.reject(held.tag, requeue=True)
    assert channel.get(queue) is None
    assert channel.take(dead).body == b"a"


def test_at_a_ttl_of_0_a_message_finds_a_consumer_with_room_or_dies(
    channel, producer, declare, dead, to_dead
):
    queue = declare(to_dead | {"x-message-ttl": 0})
    producer.send(queue, "a")
    assert channel.take(dead).body == b"a"
    channel.qos(1).consume(queue)
    producer.send(queue, "b")
    assert channel.delivery().body == b"b"
    producer.send(queue, "c")
    assert channel.take(dead).body == b"c"


@classic_kinds
def test_a_queue_expires_unless_it_is_used_and_publishing_is_no_use(channel, producer, declare):
    expiring = {"x-expires": 2500}
    channel.consume(consumed := declare(expiring, "-consumed"))
    uses = {
        declare(expiring, "-got"): channel.get,
        declare(expiring, "-passive"): channel.look,
        declare(expiring, "-declared"): lambda _: declare(expiring, "-declared"),
    }
    unused, deadline = declare({"x-expires": 2600}), time.monotonic() + 15
    # Only a Return can show that it has gone, since asking would be a use.
    while not producer.inbox:
        for queue, use in uses.items():
            use(queue)
        producer.offer(unused, mandatory=True)
        assert time.monotonic() < deadline
        time.sleep(0.05)
    assert [channel.has(queue) for queue in (consumed, *uses)] == [True] * 4
    channel.await_end(unused)


@pytest.mark.parametrize("limit", ["x-max-length", "x-max-length-bytes"])
def test_a_full_queue_drops_its_head_and_counts_only_ready_bodies(
    channel, producer, declare, dead, to_dead, limit
):
    queue = declare(to_dead | {limit: 2})
    producer.send(queue, "a")
    channel.take(queue)
    producer.fill(queue, "bcde", headers={"padding": "-" * 100})
    assert channel.drain(queue) == "de"
    assert letters(channel.take(dead) for _ in range(2)) == "bc"


@pytest.mark.parametrize("limit", ["x-max-length", "x-max-length-bytes"])
def test_a_limit_of_0_keeps_nothing(channel, producer, declare, limit):
    queue = declare({limit: 0})
    producer.send(queue, "a")
    assert channel.get(queue) is None


@classic_kinds
@pytest.mark.parametrize("limit", ["x-max-length", "x-max-length-bytes"])
@pytest.mark.parametrize(
    ("overflow", "died"), [("reject-publish", ""), ("reject-publish-dlx", "c")]
)
def test_a_full_queue_can_refuse(channel, producer, declare, dead, to_dead, limit, overflow, died):
    queue = declare(to_dead | {limit: 2, "x-overflow": overflow})
    assert [producer.offer(queue, letter) for letter in "abc"] == [True, True, False]
    channel.reject(channel.take(queue).tag)
    assert letters(channel.take(dead) for _ in died + "a") == died + "a"
    producer.send(queue, "d")
    assert channel.drain(queue) == "bd"


@quorum_only
def test_a_full_quorum_queue_refuses_sooner_or_later(channel, producer, declare):
    queue = declare({"x-max-length": 2, "x-overflow": "reject-publish"})
    kept = "".join(letter for letter in "abcdefgh" if producer.offer(queue, letter))
    assert kept.startswith("ab") and "h" not in kept
    assert channel.drain(queue) == kept


@classic_kinds
@pytest.mark.parametrize(("maximum", "order"), [(5, "cdfbeag"), (None, "abcdefg")])
def test_priorities(channel, producer, declare, maximum, order):
    queue = declare(maximum and {"x-max-priority": maximum})
    for letter, priority in zip("abcdefg", [0, 1, 5, 200, 1, 5, None], strict=True):
        producer.send(queue, letter, **({} if priority is None else {"priority": priority}))
    assert channel.drain(queue) == order


@quorum_only
def test_a_quorum_queue_gives_two_high_messages_for_each_other_one(channel, producer, queue):
    producer.fill(queue, "abc", priority=4)
    producer.fill(queue, "ABC", priority=5)
    producer.fill(queue, "DEF", priority=9)
    assert channel.drain(queue) == "ABaCDbEFc"


@pytest.mark.parametrize("ending", ["cancel", "close"])
def test_a_single_active_consumer_is_followed_by_the_next(producer, peer, declare, ending):
    queue = declare({"x-single-active-consumer": True})
    first, second, third = peer(), peer(), peer()
    consumers = [each.consume(queue) for each in (first, second, third)]
    producer.fill(queue, "abc")
    assert letters(first.deliveries(3)) == "abc"
    first.ack(2, multiple=True)
    if ending == "cancel":
        first.cancel(consumers[0])
    else:
        first.close()
        assert second.delivery().body == b"c"
    producer.fill(queue, "de")
    assert letters(second.deliveries(2)) == "de"
    assert third.sync() == []


@quorum_only
def test_get_from_a_quorum_queue_with_a_single_active_consumer_is_405(channel, declare):
    queue = declare({"x-single-active-consumer": True})
    with refused(405, at="basic.get"):
        channel.get(queue)


@quorum_only
@pytest.mark.parametrize("way", ["nack", "reject", "close"])
def test_a_delivery_limit_allows_one_delivery_more(channel, declare, dead, to_dead, way):
    queue, counts = declare(to_dead | {"x-delivery-limit": 2}), []
    channel.send(queue, "a")
    for _ in range(3):
        holder = channel.connection.channel()
        consumer = holder.consume(queue)
        counts.append(holder.delivery().headers.get("x-delivery-count"))
        if way == "close":
            holder.close()
        else:
            holder.cancel(consumer)
            getattr(holder, way)(1, requeue=True)
    assert counts == [None, 1, 2]
    assert channel.take(dead).headers["x-first-death-reason"] == "delivery_limit"
    assert channel.get(queue) is None


@pytest.mark.parametrize(
    ("kind", "limit", "survives"),
    [("quorum", None, False), ("quorum", -1, True), ("classic", None, True)],
)
def test_only_a_quorum_queue_has_a_default_limit_of_20(channel, declare, limit, survives):
    queue = declare(limit and {"x-delivery-limit": limit})
    channel.send(queue, "a")
    channel.qos(1).consume(queue)
    for _ in range(21):
        channel.reject(channel.delivery().tag, requeue=True)
    channel.sync()
    channel.send(queue, "b")
    assert channel.delivery().body == (b"a" if survives else b"b")


def test_a_consumer_timeout_closes_the_channel_and_returns_its_messages(channel, peer, declare):
    queue, slow = declare({"x-consumer-timeout": 100}), peer()
    slow.consume(queue)
    channel.send(queue, "a")
    slow.delivery()
    with refused(406):
        slow.delivery()
    assert channel.take(queue).redelivered
