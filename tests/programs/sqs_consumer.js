// Sends with the AWS SDK, which checks each digest, and consumes with sqs-consumer. Prints what it saw.
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { SQS } from "@aws-sdk/client-sqs";
import { Consumer } from "sqs-consumer";

const [endpoint, QueueName] = process.argv.slice(2);
const region = "us-east-1";
const sqs = new SQS({ endpoint, region });
const { QueueUrl } = await sqs.createQueue({ QueueName });
const MessageAttributes = { size: { DataType: "Number.int", StringValue: "7" } };
const bodies = ["plain", "fails once", "slow", "é <&> \r\n 😀"];
await sqs.sendMessageBatch({
  QueueUrl,
  Entries: bodies.map((MessageBody, n) => ({ Id: `${n}`, MessageBody, MessageAttributes })),
});

const handled = [];
const errors = [];
const consumer = Consumer.create({
  queueUrl: QueueUrl,
  region,
  visibilityTimeout: 2,
  heartbeatInterval: 1,
  terminateVisibilityTimeout: true,
  messageSystemAttributeNames: ["ApproximateReceiveCount"],
  messageAttributeNames: ["All"],
  async handleMessage(message) {
    const receives = Number(message.Attributes.ApproximateReceiveCount);
    if (message.Body === "fails once" && receives === 1) throw new Error("a job failed");
    if (message.Body === "slow") await sleep(3500);
    handled.push([message.Body, receives, message.MessageAttributes.size.StringValue]);
    return message;
  },
});
consumer.on("error", (error) => errors.push(error.message));
consumer.start();
for (let done = 0; done < bodies.length; done++) await once(consumer, "message_processed");

// The long poll that a stop aborts must take no message.
await sleep(300);
consumer.stop({ abort: true });
await sleep(300);
await sqs.sendMessage({ QueueUrl, MessageBody: "after the stop" });
const { Messages } = await sqs.receiveMessage({ QueueUrl, MaxNumberOfMessages: 10 });
const absent = await sqs.getQueueUrl({ QueueName: "absent" }).catch((error) => error.name);
console.log(JSON.stringify({ handled, errors, left: Messages.map(({ Body }) => Body), absent }));
