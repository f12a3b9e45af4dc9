"""Makes every call with a botocore that speaks only Query, and prints the actions that it made."""

import json
import sys

import botocore.session

endpoint, name = sys.argv[1:]
sqs = botocore.session.get_session().create_client("sqs", endpoint_url=endpoint)
assert sqs.meta.service_model.protocol == "query"
made = set()
sqs.meta.events.register("after-call", lambda model, **_: made.add(model.name))

dead = sqs.create_queue(QueueName=f"{name}-dead")["QueueUrl"]
arn = sqs.get_queue_attributes(QueueUrl=dead, AttributeNames=["All"])["Attributes"]["QueueArn"]
redrive = json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": 1})
queue = {"QueueUrl": sqs.create_queue(QueueName=name, tags={"a": "<1>"})["QueueUrl"]}
sqs.set_queue_attributes(**queue, Attributes={"RedrivePolicy": redrive})
assert sqs.get_queue_url(QueueName=name)["QueueUrl"] == queue["QueueUrl"]
assert sqs.list_queues(QueueNamePrefix=name)["QueueUrls"] == [queue["QueueUrl"], dead]
assert sqs.list_dead_letter_source_queues(QueueUrl=dead)["queueUrls"] == [queue["QueueUrl"]]
sqs.tag_queue(**queue, Tags={"b": ""})
sqs.untag_queue(**queue, TagKeys=["a"])
assert sqs.list_queue_tags(**queue)["Tags"] == {"b": ""}
sqs.add_permission(**queue, Label="one", AWSAccountIds=["111122223333"], Actions=["*"])
sqs.remove_permission(**queue, Label="one")

attributes = {"raw": {"DataType": "Binary", "BinaryValue": b"\0\xff"}}
sqs.send_message(**queue, MessageBody="&quot;\r", MessageAttributes=attributes)
sent = sqs.send_message_batch(**queue, Entries=[{"Id": b, "MessageBody": b} for b in "bcde"])
assert [entry["Id"] for entry in sent["Successful"]] == list("bcde")
got = sqs.receive_message(**queue, MaxNumberOfMessages=10, MessageAttributeNames=["All"])[
    "Messages"
]
assert (got[0]["Body"], got[0]["MessageAttributes"]) == ("&quot;\r", attributes)
handles = [message["ReceiptHandle"] for message in got]
sqs.delete_message(**queue, ReceiptHandle=handles[0])
entries = [{"Id": "good", "ReceiptHandle": handles[1]}, {"Id": "bad", "ReceiptHandle": "x"}]
[failed] = sqs.delete_message_batch(**queue, Entries=entries)["Failed"]
assert (failed["Id"], failed["SenderFault"]) == ("bad", True)
sqs.change_message_visibility(**queue, ReceiptHandle=handles[2], VisibilityTimeout=0)
entries = [{"Id": f"{n}", "ReceiptHandle": handles[n], "VisibilityTimeout": 0} for n in (3, 4)]
sqs.change_message_visibility_batch(**queue, Entries=entries)
assert "Messages" not in sqs.receive_message(**queue)

task = sqs.start_message_move_task(SourceArn=arn, MaxNumberOfMessagesPerSecond=1)["TaskHandle"]
[listed] = sqs.list_message_move_tasks(SourceArn=arn)["Results"]
assert (listed["TaskHandle"], listed["ApproximateNumberOfMessagesToMove"]) == (task, 3)
assert sqs.cancel_message_move_task(TaskHandle=task)["ApproximateNumberOfMessagesMoved"] < 3
sqs.purge_queue(**queue)
sqs.delete_queue(**queue)
try:
    sqs.purge_queue(**queue)
except sqs.exceptions.QueueDoesNotExist:
    print(json.dumps(sorted(made)))
