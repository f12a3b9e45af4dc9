"""Sends an unconfirmed batch again with the same ids. See test_stream_clients.py."""

import asyncio
import itertools
import sys

import rstream
from rstream.recovery import BackOffRecoveryStrategy

BATCH = 100
LOGIN = {"username": "guest", "password": "guest"}


async def send(producer, stream, numbers):
    statuses = asyncio.Queue()
    batch = [rstream.RawMessage(str(n).encode(), publishing_id=n) for n in numbers]
    await producer.send_batch(stream, batch, "numbers", statuses.put_nowait)
    for _ in numbers:
        if not (status := await statuses.get()).is_confirmed:
            raise ConnectionError(status)


async def publish(stream, count, ports):
    """Returns the port that worked last."""
    confirmed = 0
    # The client's own recovery knows only the node that it first dialled.
    recovery = BackOffRecoveryStrategy(enable=False)
    for port in itertools.cycle(ports):
        producer = rstream.Producer("127.0.0.1", port, recovery_strategy=recovery, **LOGIN)
        try:
            while confirmed < count:
                numbers = range(max(confirmed, 1), confirmed + BATCH + 1)
                await asyncio.wait_for(send(producer, stream, numbers), 3)
                print(*(f"confirmed {n}" for n in numbers[-BATCH:]), sep="\n", flush=True)
                confirmed += BATCH
            return port
        except Exception as error:
            print(repr(error), file=sys.stderr)
            print("reconnecting", flush=True)
            await asyncio.sleep(0.2)
        finally:
            await producer.close()


async def main(stream, count, *ports):
    port = await publish(stream, int(count), map(int, ports))
    bodies = asyncio.Queue()
    async with rstream.Consumer("127.0.0.1", port, **LOGIN) as consumer:
        first = rstream.ConsumerOffsetSpecification(rstream.OffsetType.FIRST)
        await consumer.subscribe(
            stream, lambda body, _: bodies.put_nowait(body.decode()), offset_specification=first
        )
        body = None
        while body != count:
            print("received", body := await bodies.get())


asyncio.run(asyncio.wait_for(main(*sys.argv[1:]), 60))
