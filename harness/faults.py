"""Faults for a cluster. Each lasts while its generator is suspended, and is then healed."""

import signal
import time
from collections.abc import Iterator

from harness.cluster import Cluster, Member
from harness.process import wait_for
from harness.stores import Proxy


def kill(cluster: Cluster, victim: Member, store: Proxy) -> Iterator[None]:
    victim.kill()
    yield
    victim.start()


def kill_others(cluster: Cluster, spared: Member | None, store: Proxy) -> Iterator[None]:
    victims = [node for node in cluster.nodes if node is not spared]
    for node in victims:
        node.process.kill()
    for node in victims:
        node.kill()
    cluster.start_all()
    yield


def kill_all(cluster: Cluster, victim: Member, store: Proxy) -> Iterator[None]:
    return kill_others(cluster, None, store)


def pause(cluster: Cluster, victim: Member, store: Proxy) -> Iterator[None]:
    victim.interrupt(signal.SIGSTOP)
    yield
    victim.process.send_signal(signal.SIGCONT)


def isolate(cluster: Cluster, victim: Member, store: Proxy) -> Iterator[None]:
    assert cluster.relay
    cluster.relay.isolate(victim.address)
    yield
    cluster.relay.heal()


def mute(cluster: Cluster, victim: Member, store: Proxy) -> Iterator[None]:
    assert cluster.relay
    cluster.relay.cut([victim.address], [node.address for node in cluster.nodes])
    yield
    cluster.relay.heal()


def partition_one_link(cluster: Cluster, victim: Member, store: Proxy) -> Iterator[None]:
    assert cluster.relay
    other = cluster.nodes[cluster.nodes.index(victim) - 1]
    cluster.relay.cut([other.address], [victim.address])
    yield
    cluster.relay.heal()


def wipe(cluster: Cluster, victim: Member, store: Proxy) -> Iterator[None]:
    cluster.wipe(victim)
    yield
    victim.start()
    # Until it has been rebuilt, another fault would take a majority.
    wait_for(lambda: len(cluster.status(victim)["nodes"]) == len(cluster.nodes), 60, 0.1)


def store_outage(cluster: Cluster, victim: Member, store: Proxy) -> Iterator[None]:
    store.set("down")
    time.sleep(1)
    victim.kill()
    yield
    store.set(0)
    victim.start()


FAULTS = [kill, kill_all, pause, isolate, mute, partition_one_link, wipe, store_outage]
