"""Sends an unconfirmed batch again with the same ids. See test_stream_clients.py."""

import asyncio
import itertools
import sys
from contextlib import aclosing

import rbfly.streams as rbs

BATCH = 100


async def publish(stream, count, ports):
    """Returns the client that worked last."""
    confirmed = 0
    for port in itertools.cycle(ports):
        client = rbs.streams_client(f"rabbitmq-stream://guest:guest@127.0.0.1:{port}")
        try:
            # The client resends by itself, but to one node, and 30 s after a refused connection.
            async with (
                asyncio.timeout(3) as patience,
                client.publisher(stream, name="numbers", cls=rbs.PublisherBatchFast) as publisher,
            ):
                while confirmed < count:
                    patience.reschedule(asyncio.get_running_loop().time() + 3)
                    numbers = range(max(confirmed, 1), confirmed + BATCH + 1)
                    for n in numbers:
                        publisher.batch(rbs.stream_message_ctx(n, publish_id=n))
                    await publisher.flush()
                    print(*(f"confirmed {n}" for n in numbers[-BATCH:]), sep="\n", flush=True)
                    confirmed += BATCH
            return client
        except Exception as error:
            print(repr(error), file=sys.stderr)
            print("reconnecting", flush=True)
            await client.disconnect()
            await asyncio.sleep(0.2)


async def main(stream, count, *ports):
    client = await publish(stream, int(count), ports)
    async with aclosing(client.subscribe(stream, offset=rbs.Offset.FIRST)) as numbers:
        async for n in numbers:
            print("received", n)
            if n == int(count):
                break
    await client.disconnect()


asyncio.run(asyncio.wait_for(main(*sys.argv[1:]), 60))
