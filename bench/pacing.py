"""What pacing costs when jobs take no time: backlogs are drained with it off and on."""

import uuid
from collections.abc import Sequence
from functools import partial

from bench import compare
from bench.compare import OS, Rate, Stage, measure
from harness.load import report_of, start_bench
from harness.node import Node
from harness.sqs import Sqs

# Many short turns, since the speed of a shared machine drifts.
MESSAGES, ROUNDS = 50_000, 31


def drain(nodes: Sequence[Node], tenants: int, headroom: str) -> Rate:
    sqs, queue = Sqs(nodes[0].sqs_address), uuid.uuid4().hex
    sqs.call("CreateQueue", QueueName=queue, tags={"fairtail:headroom": headroom})
    load = partial(start_bench, "queue", queue, server=nodes[0].sqs_address, clients=16)
    report_of(load(mode="send", messages=MESSAGES, tenants=tenants, size=100))
    rate = measure(nodes, lambda: report_of(load(mode="drain", messages=MESSAGES)))
    sqs.call("DeleteQueue", QueueUrl=queue)
    return rate


def main() -> None:
    compare.heading("work", "headroom", "messages a CPU second", "ratio", "messages a second")
    with Stage(ROUNDS) as stage:
        nodes = stage.node(OS)
        for tenants in 1, 3:
            runs = {value: partial(drain, nodes, tenants, value) for value in ("off", "auto")}
            stage.compare(f"tenants: {tenants}", dict(runs))


if __name__ == "__main__":
    main()
