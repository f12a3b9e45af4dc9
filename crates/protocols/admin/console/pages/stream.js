// One stream: where its data is, and how far behind its consumers are.

import { call } from "../api.js";
import { h, patch } from "../dom.js";
import { UNKNOWN, count, duration, rate, size } from "../format.js";
import { streamLink } from "../links.js";
import { Chart } from "../parts/chart.js";
import { record } from "../parts/history.js";
import { badge, card, emptyState, inline, meter, muted, name, tile } from "../parts/pieces.js";
import { Table } from "../parts/table.js";

/** @type {import("../parts/chart.js").Plot[]} */
const PLOTS = [
  {
    title: "Throughput",
    about: "Messages a second",
    format: rate,
    lines: [{ key: "published", label: "Published", tone: "quiet" }],
  },
  {
    title: "Consumer lag",
    about: "Messages behind",
    format: count,
    minAxisTop: 10,
    lines: [{ key: "lag", label: "Slowest active", tone: "noisy" }],
  },
];

/** @type {import("../parts/table.js").Column<StoredOffset>[]} */
const OFFSET_COLUMNS = [
  { title: "Name", cell: (stored) => name(stored.name) },
  { title: "Offset", style: "figure", cell: (stored) => count(stored.offset) },
  { title: "Lag", style: "figure", cell: (stored) => count(stored.lag) },
];

/** @type {import("../parts/table.js").Column<Consumer & {key: string}>[]} */
const CONSUMER_COLUMNS = [
  {
    title: "Name",
    cell: (consumer) =>
      inline(
        consumer.name ? name(consumer.name) : muted("unnamed"),
        !consumer.active && badge("standby"),
      ),
  },
  { title: "Address", cell: (consumer) => name(consumer.address) },
  { title: "User", style: "optional", cell: (consumer) => name(consumer.user ?? UNKNOWN) },
  { title: "Node", style: "word optional", cell: (consumer) => `${consumer.node}` },
  { title: "Offset", style: "figure", cell: (consumer) => count(consumer.offset) },
  {
    title: "Lag",
    style: "figure",
    cell: (consumer) => count(consumer.active ? consumer.lag : null),
  },
];

/** @param {string} host @param {string} streamName @returns {import("../parts/page.js").Page} */
export function streamPage(host, streamName) {
  const tiles = h("dl", { class: "card tiles" });
  const storage = h("div", { class: "storage" });
  const charts = PLOTS.map((plot) => new Chart(plot));
  const consumers = new Table(CONSUMER_COLUMNS, (consumer) => consumer.key);
  const offsets = new Table(OFFSET_COLUMNS, (stored) => stored.name);
  const [consumersShown, offsetsShown] = [muted(), muted()];
  return {
    title: streamName,
    parent: ["Streams", "#/streams"],
    beside: h("div", { class: "beside" }, inline(host !== "/" && badge(name(host)))),
    content: [
      tiles,
      h(
        "div",
        { class: "columns" },
        card("Storage", muted("A segment is uploaded once sealed"), storage),
        charts.map(({ element }) => element),
      ),
      card("Consumers", consumersShown, consumers.element),
      card("Stored offsets", offsetsShown, offsets.element),
    ],
    refreshMs: 1000,
    async load(signal) {
      /** @type {Stream} */
      const stream = await call("GET", ["streams", streamName], {
        query: { "virtual-host": host },
        signal,
      });
      const lags = stream.consumers.filter(({ active }) => active).map(({ lag }) => lag);
      const samples = record(
        streamLink(host, streamName),
        { published: stream["next-offset"] ?? 0 },
        (rateOf) => ({
          published: rateOf("published"),
          lag: lags.length > 0 ? Math.max(...lags) : null,
        }),
      );
      patch(tiles, figures(stream));
      patch(storage, storageBars(stream));
      for (const chart of charts) chart.update(samples);
      consumers.update(
        keyed(stream.consumers),
        emptyState("No consumers", "No client is subscribed to this stream."),
      );
      offsets.update(
        stream["stored-offsets"],
        emptyState("No stored offsets", "No consumer has stored its place."),
      );
      patch(consumersShown, partOf(stream.consumers.length, stream["consumers-total"]));
      patch(offsetsShown, partOf(stream["stored-offsets"].length, stream["stored-offsets-total"]));
    },
  };
}

/** @param {number} shown @param {number} total */
const partOf = (shown, total) =>
  shown < total && `The ${count(shown)} furthest behind, of ${count(total)}`;

/** One connection may subscribe many times under one name. @param {Consumer[]} consumers */
function keyed(consumers) {
  const seen = new Map();
  return consumers.map((consumer) => {
    const who = `${consumer.node} ${consumer.address} ${consumer.name}`;
    seen.set(who, (seen.get(who) ?? 0) + 1);
    return { ...consumer, key: `${who} ${seen.get(who)}` };
  });
}

/** @param {Stream} stream */
function figures(stream) {
  const { "max-age": age, "max-length-bytes": bytes } = stream.retention;
  const limits = [
    age && (/^\d+s$/.test(age) ? duration(1000 * parseInt(age)) : age),
    bytes && size(bytes),
  ];
  return [
    tile("Messages", count(stream.messages)),
    tile("First offset", count(stream["first-offset"])),
    tile("Next offset", count(stream["next-offset"])),
    tile("Retention", limits.filter(Boolean).join(", ") || "unlimited"),
    tile("Leader", stream.leader === null ? "none" : `node ${stream.leader}`),
    tile("Replicas on nodes", stream.replicas.join(", ")),
  ];
}

/** @param {Stream} stream */
function storageBars(stream) {
  const largest = Math.max(stream["local-bytes"] ?? 0, stream["stored-bytes"] ?? 0);
  /** @param {string} label @param {number | null} bytes @param {import("../parts/pieces.js").Tone} tone */
  const bar = (label, bytes, tone) => tile(label, meter(size(bytes), bytes ?? 0, largest, tone));
  const local = bar("Local", stream["local-bytes"], "quiet");
  if (!stream["has-store"]) {
    return [
      h("dl", {}, local),
      h("p", { class: "muted" }, "There is no object store, so everything stays on local disk."),
    ];
  }
  return h(
    "dl",
    {},
    local,
    bar("In the store", stream["stored-bytes"], "good"),
    bar("To upload", stream["upload-backlog-bytes"], "noisy"),
    tile("Upload lag", duration(stream["upload-lag-ms"])),
  );
}
