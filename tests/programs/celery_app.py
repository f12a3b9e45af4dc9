"""A Celery application whose tasks note each run in a file."""

import os
import time

from celery import Celery

login = f"{os.environ['AWS_ACCESS_KEY_ID']}:{os.environ['AWS_SECRET_ACCESS_KEY']}"
app = Celery(broker=f"sqs://{login}@{os.environ['SQS_ADDRESS']}")
app.conf.broker_transport_options = {
    "is_secure": False,
    "region": "us-east-1",
    "queue_name_prefix": os.environ["QUEUE_PREFIX"],
}
app.conf.task_acks_late = True


@app.task(bind=True, name="job", max_retries=5)
def job(self, label, failures=0):
    with open(os.environ["RUNS"], "a") as runs:
        print(label, time.time(), file=runs)
    if self.request.retries < failures:
        raise self.retry(countdown=1)


if __name__ == "__main__":
    for n in range(20):
        job.delay(f"plain-{n}")
    job.delay("retried", failures=2)
    job.apply_async(["later"], countdown=3)
