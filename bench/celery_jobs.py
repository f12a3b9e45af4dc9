"""The Celery application of the headroom benchmark. Each job notes itself in a file."""

import os
import time

from celery import Celery  # type: ignore[import-not-found]

app = Celery(broker=f"sqs://key:secret@{os.environ['SQS_ADDRESS']}")
app.conf.broker_transport_options = {"is_secure": False, "region": "us-east-1"}
app.conf.task_default_queue = os.environ["QUEUE"]
if os.environ["TUNED"]:
    # Otherwise jobs wait inside the worker, and it sleeps for a second whenever it is full.
    app.conf.task_acks_late = True
    app.conf.worker_prefetch_multiplier = 1
    app.conf.broker_transport_options["polling_interval"] = 0.01


def job(tenant: str, seconds: float, sent: float) -> None:
    with open(os.environ["RUNS"], "a") as runs:
        print(tenant, sent, time.monotonic(), seconds, file=runs)
    time.sleep(seconds)


app.task(name="job")(job)
