// All streams, and where their data is.

import { call } from "../api.js";
import { h } from "../dom.js";
import { UNKNOWN, count, duration, size } from "../format.js";
import { remember, streamLink } from "../links.js";
import { refresh } from "../parts/page.js";
import { Pager } from "../parts/pager.js";
import { badge, inline, muted, name } from "../parts/pieces.js";
import { Table } from "../parts/table.js";

/** @returns {import("../parts/page.js").Page} */
export function streamsPage() {
  let isNewQuery = false;
  let hasStore = false;
  /** @param {string} figure */
  const ofStore = (figure) => (hasStore ? figure : muted(UNKNOWN));
  /** @type {Table<StreamRow>} */
  const table = new Table(
    [
      { title: "Stream", cell: summaryOf },
      { title: "Messages", style: "figure", cell: (stream) => count(stream.messages) },
      { title: "Local", style: "figure", cell: (stream) => size(stream["local-bytes"]) },
      {
        title: "In the store",
        style: "figure",
        cell: (stream) => ofStore(size(stream["stored-bytes"])),
      },
      {
        title: "To upload",
        style: "figure optional",
        cell: (stream) => ofStore(size(stream["upload-backlog-bytes"])),
      },
      {
        title: "Upload lag",
        style: "figure optional",
        cell: (stream) => ofStore(duration(stream["upload-lag-ms"])),
      },
    ],
    (stream) => streamLink(stream["virtual-host"], stream.name),
  );
  const pager = new Pager("stream", () => {
    remember({ prefix: pager.filter.value });
    isNewQuery = true;
    refresh();
  });
  const noStore = badge("no object store");
  return {
    title: "Streams",
    beside: h("div", { class: "beside" }, inline(noStore), pager.filter),
    content: h("div", { class: "card" }, table.element, pager.footer),
    async load(signal) {
      /** @type {Listing & {streams: StreamRow[], "has-store": boolean}} */
      const listing = await call("GET", ["streams"], { query: pager.query(true), signal });
      noStore.hidden = hasStore = listing["has-store"];
      if (isNewQuery) table.release();
      isNewQuery = false;
      const advice = "Create one with any RabbitMQ Stream client, and it will show here.";
      table.update(pager.take(listing, listing.streams, true), pager.emptyState(advice));
    },
  };
}

/** @param {StreamRow} stream */
function summaryOf({ name: streamName, "virtual-host": host, messages }) {
  const link = h("a", { href: streamLink(host, streamName) }, name(streamName));
  return inline(
    link,
    host !== "/" && badge(name(host)),
    messages === null && badge("no answer", "bad"),
  );
}
