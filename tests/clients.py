"""boto3 and rstream as applications use them."""

import asyncio
from contextlib import contextmanager

import boto3
import pytest
import rstream
from botocore.config import Config
from botocore.exceptions import ClientError


def sqs_client(node, region="us-east-1"):
    config = Config(retries={"total_max_attempts": 1}, parameter_validation=False)
    return boto3.client("sqs", endpoint_url=node.sqs_url, region_name=region, config=config)


@contextmanager
def refused(code, status=400):
    with pytest.raises(ClientError) as caught:
        yield caught
    response = caught.value.response
    assert response["Error"]["Code"].removeprefix("AWS.SimpleQueueService.") == code
    assert response["ResponseMetadata"]["HTTPStatusCode"] == status
    assert response["Error"]["Message"]


def receive(sqs, queue, most=10, **options):
    result = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=most, **options)
    return result.get("Messages", [])


def bodies(messages):
    return [message["Body"] for message in messages]


def counts(sqs, queue):
    """Visible, in flight and delayed."""
    names = [f"ApproximateNumberOfMessages{kind}" for kind in ("", "NotVisible", "Delayed")]
    attributes = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=names)["Attributes"]
    return tuple(int(attributes[name]) for name in names)


def producer(node, **options):
    return rstream.Producer(
        "127.0.0.1", node.stream_port, username="guest", password="guest", **options
    )


def consumer(node, **options):
    return rstream.Consumer(
        "127.0.0.1", node.stream_port, username="guest", password="guest", **options
    )


async def subscribe(consumer, stream, kind=rstream.OffsetType.FIRST, offset=None):
    """Returns a queue that gets each message's offset and body."""
    messages = asyncio.Queue()
    await consumer.subscribe(
        stream,
        lambda body, context: messages.put_nowait((context.offset, body)),
        offset_specification=rstream.ConsumerOffsetSpecification(kind, offset),
    )
    return messages


async def take(messages, count):
    async with asyncio.timeout(60):
        return [await messages.get() for _ in range(count)]
