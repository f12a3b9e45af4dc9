"""A member says that it is ready only when the next one may be restarted."""

from harness.buckets import Directory
from harness.logins import exchange
from harness.process import wait_for
from harness.wire import Wire


def test_a_restarted_member_is_not_ready_until_its_replicas_have_caught_up(cluster):
    store = Directory(cluster.directory / "store")
    writer, _, restarted = cluster.grow(3).nodes
    client = Wire(writer).open().publishing("s", {"queue-leader-locator": "client-local"})
    client.publish([b"first"])
    cluster.lose(restarted)
    # With no store to take it from, the replica must be sent every record.
    with store.unclaimed():
        for body in [b"x" * 1_000_000] * 200 + [b"the last one"]:
            client.publish([body])

        restarted.start()
        wait_for(lambda: exchange(restarted.admin_url, "GET", "/readyz").status == 200, 60)
        newest = max(restarted.data.glob("logs/0000000001/*.segment"))
        assert b"the last one" in newest.read_bytes()
        assert restarted.metric("ready") == 1
