// Sends an unconfirmed batch again with the same ids. See test_stream_clients.py.

import { EventEmitter, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import rabbit from "rabbitmq-stream-js-client";

const BATCH = 100;
const LOGIN = { hostname: "127.0.0.1", username: "guest", password: "guest", vhost: "/" };
const [stream, count, ...ports] = process.argv.slice(2);
let confirmed = 0;

async function publish(client) {
  const batch = new EventEmitter();
  const waiting = new Set();
  const publisher = await client.declarePublisher({ stream, publisherRef: "numbers" });
  publisher.on("publish_confirm", (error, ids) => {
    if (error) return;
    ids.forEach((id) => waiting.delete(id));
    if (waiting.size === 0) batch.emit("confirmed");
  });
  while (confirmed < Number(count)) {
    const ids = Array.from({ length: BATCH + 1 }, (_, n) => BigInt(confirmed + n)).filter(Boolean);
    ids.forEach((id) => waiting.add(id));
    await Promise.all([
      once(batch, "confirmed", { signal: AbortSignal.timeout(3000) }),
      ...ids.map((id) => publisher.send(Buffer.from(`${id}`), { publishingId: id })),
    ]);
    ids.slice(-BATCH).forEach((id) => console.log(`confirmed ${id}`));
    confirmed += BATCH;
  }
}

async function publishAll() {
  for (let attempt = 0; ; attempt++) {
    try {
      const port = Number(ports[attempt % ports.length]);
      const client = await rabbit.connect({ ...LOGIN, port });
      await publish(client);
      return client;
    } catch (error) {
      console.error(`${error}`);
      console.log("reconnecting");
      await sleep(200);
    }
  }
}

setTimeout(() => process.exit(1), 60_000);
const client = await publishAll();
await client.declareConsumer({ stream, offset: rabbit.Offset.first() }, ({ content }) => {
  console.log(`received ${content}`);
  if (`${content}` === count) process.stdout.write("", () => process.exit(0));
});
