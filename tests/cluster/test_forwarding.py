"""Forwarded calls that carry more than a connection between nodes holds at once."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

from harness.clients import counts, sqs_client
from harness.cluster import Cluster
from harness.leaders import create_led_queue
from harness.process import wait_for
from harness.relay import Relay
from harness.sqs import Sqs, request
from harness.wire import Wire, publish_frame

# Their responses are 80 MB, and the connection queues 64 MiB.
RECEIVES = 8
MESSAGES = 10 * RECEIVES
BODY_BYTES = 1_000_000
# The last field of a node's first frame, on its connection for calls.
FOR_CALLS = b"\x40\x02"


class CallRelay(Relay):
    """Can hold a node's responses to calls until it is healed, while the node's links stay up."""

    def __init__(self):
        super().__init__()
        self.callers = set()

    def hold_responses(self, address):
        self.cut([address], ["callers"])

    def _relay(self, dialler, address, upstream):
        with contextlib.suppress(OSError):
            if dialler.recv(4096, socket.MSG_PEEK).endswith(FOR_CALLS):
                self.callers.add(dialler)
        super()._relay(dialler, address, upstream)

    def _pump(self, source, sink, way):
        super()._pump(source, sink, (way[0], "callers") if sink in self.callers else way)


def test_receives_that_wait_for_the_connection_are_released_or_delivered_once(tmp_path):
    def await_counts(visible, in_flight):
        wait_for(lambda: counts(at_leader, "q") == (visible, in_flight, 0), pause=0.05)

    def receive(_):
        return Sqs(follower.sqs_address).receive("q", VisibilityTimeout=600)

    with CallRelay() as relay, Cluster(tmp_path, relay=relay) as cluster:
        leader = create_led_queue(cluster.grow(2), "q")
        follower = next(node for node in cluster.nodes if node is not leader)
        sqs, at_leader = Sqs(follower.sqs_address), sqs_client(leader)
        # Headroom could keep the last receive's batch short.
        sqs.call("TagQueue", QueueUrl="q", Tags={"fairtail:headroom": "off"})
        sqs.delete("q", sqs.receive("q"))
        for n in range(MESSAGES):
            sqs.call("SendMessage", QueueUrl="q", MessageBody=str(n).ljust(BODY_BYTES))

        # These consumers go while their responses are queued, or still wait for room.
        relay.hold_responses(leader.address)
        host, port = follower.sqs_address.split(":")
        consumers = [socket.create_connection((host, port)) for _ in range(RECEIVES)]
        poll = request(
            "ReceiveMessage", QueueUrl="q", MaxNumberOfMessages=10, VisibilityTimeout=600
        )
        for consumer in consumers:
            consumer.sendall(poll)
        await_counts(0, MESSAGES)
        for consumer in consumers:
            consumer.close()
        # The two receives that had no room are released without the connection's help. So is any
        # whose messages were still being read.
        wait_for(lambda: counts(at_leader, "q")[0] >= 20, pause=0.05)
        relay.heal()
        await_counts(MESSAGES, 0)

        relay.hold_responses(leader.address)
        with ThreadPoolExecutor(RECEIVES) as pool:
            responses = pool.map(receive, range(RECEIVES))
            await_counts(0, MESSAGES)
            relay.heal()
            messages = [message for response in responses for message in response]
        assert sorted(int(message["Body"].strip()) for message in messages) == list(range(MESSAGES))
        await_counts(0, MESSAGES)


def test_forwarded_writes_of_mixed_sizes_keep_their_order_over_several_windows(tmp_path):
    bodies = [(b"%d" % n).ljust(600_000 if n % 3 == 0 else 10) for n in range(120)]
    with Cluster(tmp_path) as cluster:
        nodes = cluster.grow(2).nodes
        # Whichever node leads, the other forwards.
        clients = [Wire(node).open().publishing("s") for node in nodes]
        for client in clients:
            for n, body in enumerate(bodies):
                client.send(publish_frame([body], [n]))
            assert client.confirms(len(bodies)) == list(range(len(bodies)))
        clients[0].publish([b"last"])
        assert clients[0].read_until("s", b"last") == (0, [*bodies, *bodies, b"last"])
