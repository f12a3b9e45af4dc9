"""Unmodified stream clients, each in a process of its own, while the leader is killed.

A program takes `STREAM COUNT PORT...` and publishes 1 to COUNT under a name, in batches. It prints
"confirmed N" for each, and "reconnecting" when it turns to the next port. Then it reads from the
first offset up to COUNT, and prints "received N" for each.

Each batch begins with the last confirmed message again. So wherever the kill lands, the next leader
is sent a duplicate, and a confirmed batch that it lost is not filled in.
"""

import subprocess
import sys
from contextlib import closing

import pytest

from harness.installs import PROGRAMS, RUST_PROGRAM, cargo, javascript_options, output_of
from harness.wire import Wire

# The first to use the Rust client builds it.
pytestmark = pytest.mark.timeout(900)
# The second half of the "confirmed" lines overfills a pipe, so no program can outrun the kill.
COUNT = 20_000
PROGRAM_OF = {
    "rstream": lambda: ([sys.executable, PROGRAMS / "rstream_app.py"], {}),
    "rbfly": lambda: ([sys.executable, PROGRAMS / "rbfly_app.py"], {}),
    "javascript": lambda: (["node", "stream_app.js"], javascript_options()),
    "rust": lambda: ([cargo("build")], {}),
}


def leader_and_others(cluster, stream):
    with closing(Wire(cluster.nodes[0]).open()) as wire:
        assert wire.create(stream) == 1
        cluster.settle()
        leader = cluster.at_port(wire.locate(stream).leader)
    return leader, [node for node in cluster.nodes if node is not leader]


def check_once_each(client, stream, nodes, victim):
    """Kills the victim halfway, and returns the lines since. An only node is started again."""
    command, options = PROGRAM_OF[client]()
    command += [stream, str(COUNT), *(str(node.stream_port) for node in nodes)]
    lines, halfway = [], f"confirmed {COUNT // 2}"
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, pipesize=4096, **options
    ) as program:
        try:
            for line in program.stdout:
                lines.append(line.strip())
                if lines[-1] == halfway:
                    victim.kill()
                elif lines[-1] == "reconnecting" and nodes == [victim] and not victim.is_running():
                    victim.start()
            assert program.wait() == 0
        finally:
            program.kill()
    for verb in ("confirmed", "received"):
        numbers = [int(line.split()[1]) for line in lines if line.startswith(verb)]
        assert numbers == list(range(1, COUNT + 1)), verb
    return lines[lines.index(halfway) :]


@pytest.mark.parametrize("client", PROGRAM_OF)
def test_each_message_is_there_once_after_the_only_node_is_killed(cluster, client, name):
    node, _ = leader_and_others(cluster.grow(1), name)
    assert "reconnecting" in check_once_each(client, name, [node], node)


@pytest.mark.parametrize("client", PROGRAM_OF)
def test_each_message_is_there_once_after_the_leader_of_three_is_killed(cluster, client, name):
    leader, others = leader_and_others(cluster.grow(3), name)
    assert "reconnecting" in check_once_each(client, name, [leader, *others], leader)


def test_rbfly_publishes_through_another_node_while_the_leader_is_killed(cluster, name):
    """It stays on the node that it is given, so its own connection need not break."""
    leader, others = leader_and_others(cluster.grow(3), name)
    check_once_each("rbfly", name, others[:1], leader)


def test_the_rust_program_passes_its_formatter_and_linter():
    output_of(["cargo", "fmt", "--check"], cwd=RUST_PROGRAM)
    cargo("clippy", "--", "-D", "warnings")
