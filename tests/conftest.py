import os
import shutil
import uuid

import pytest
from clients import sqs_client

from harness.node import Node
from harness.process import DUMMY_KEYS

os.environ.update(DUMMY_KEYS)


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    """One node for the tests that neither restart it nor need flags."""
    with Node(tmp_path_factory.mktemp("shared")) as node:
        yield node


@pytest.fixture
def start(tmp_path):
    """Starts nodes of the test's own."""
    nodes = []

    def start(*flags, name="node", env=None):
        nodes.append(Node(tmp_path / name, *flags, env=env).start())
        return nodes[-1]

    yield start
    for node in nodes:
        node.kill()
    shutil.rmtree(tmp_path)


@pytest.fixture(scope="session")
def sqs(node):
    return sqs_client(node)


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex}"


@pytest.fixture
def queue(sqs, name):
    return sqs.create_queue(QueueName=name)["QueueUrl"]
