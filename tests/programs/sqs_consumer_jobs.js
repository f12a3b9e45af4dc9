// The sqs-consumer fleet of the headroom benchmark. Each job notes itself in a file.
import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { SQSClient } from "@aws-sdk/client-sqs";
import { Consumer } from "sqs-consumer";

const { SQS_ADDRESS, QUEUE, RUNS, WORKERS } = process.env;
const batchSize = 10;

async function handleMessage(message) {
  const [tenant, seconds, sent] = JSON.parse(message.Body);
  appendFileSync(RUNS, `${tenant} ${sent} ${Date.now() / 1000} ${seconds}\n`);
  await sleep(1000 * seconds);
  return message;
}

appendFileSync(RUNS, "ready\n");
for (let n = 0; n < WORKERS / batchSize; n++) {
  const sqs = new SQSClient({ region: "us-east-1", endpoint: `http://${SQS_ADDRESS}` });
  const queueUrl = `http://${SQS_ADDRESS}/000000000000/${QUEUE}`;
  Consumer.create({ sqs, queueUrl, batchSize, handleMessage }).start();
}
