// The dialogs that show, delete and redrive one tenant's messages, or one message.

import { ApiError, call } from "../api.js";
import { h, patch } from "../dom.js";
import { causeOf, counted, legible, legibleLines, size } from "../format.js";
import { closeDialogs, openDialog, openForm } from "../parts/dialog.js";
import { Field, textInput } from "../parts/form.js";
import { badge, button, emptyState, muted, name, tenantName } from "../parts/pieces.js";

const PEEK_LIMIT = 20;
const STATES = {
  visible: "waiting",
  "in-flight": "in flight",
  delayed: "delayed",
  "backing-off": "backing off",
};

/** @param {Queue} queue @param {string} tenant */
export function openPeek(queue, tenant) {
  const list = h("div", { class: "content", tabindex: 0, role: "group", "aria-label": "Messages" });
  const note = muted(`${PEEK_LIMIT} at a time, oldest first. Peeking changes nothing.`);
  /** @type {string | null} */
  let nextPage = null;
  const next = button("Next", () => nextPage && load(nextPage));
  next.hidden = true;
  const [refresh, close] = [button("Refresh", () => load("0")), button("Close", closeDialogs)];
  const footer = h("footer", {}, note, refresh, next, close);
  patch(list, h("p", { class: "empty loading" }, "Loading…"));
  openDialog(["Messages of ", tenantName(tenant)], [list, footer], "large");
  load("0");

  /** @param {string} after */
  async function load(after) {
    try {
      const query = { tenant, after, limit: `${PEEK_LIMIT}` };
      /** @type {{messages: Message[], next: string | null}} */
      const page = await call("GET", ["queues", queue.name, "tenant", "messages"], { query });
      const { messages } = page;
      nextPage = page.next;
      next.hidden = nextPage === null;
      const none = emptyState("No messages", "This tenant has nothing in this queue.");
      patch(list, messages.length > 0 ? messages.map((one) => summaryOf(queue, one)) : none);
    } catch (error) {
      patch(list, emptyState("Cannot peek", causeOf(error)));
    }
  }
}

/** @param {Queue} queue */
export function openFind(queue) {
  const id = new Field("MessageId", "As its send returned it.", textInput({ required: true }));
  const found = h("div", { role: "status" });
  openForm({
    title: "Find a message",
    content: [id.element, found],
    action: "Find",
    style: "large",
    async submit() {
      const query = { id: id.control.value.trim(), after: "0" };
      patch(found);
      // A long search takes several requests, and ends when the dialog is closed.
      while (found.isConnected) {
        const { message, next } = await call("GET", ["queues", queue.name, "message"], { query });
        if (message) {
          patch(found, summaryOf(queue, message));
          break;
        }
        query.after = next;
      }
      return null;
    },
  });
}

/** @param {Queue} queue @param {Message} message @param {"Delete" | "Redrive"} action */
function openMessageAction(queue, message, action) {
  const path = ["queues", queue.name, "message"];
  const query = { id: message.id, after: `${message.offset}` };
  const isDelete = action === "Delete";
  closeDialogs();
  openForm({
    title: `${action} a message`,
    content: h(
      "p",
      {},
      h("code", {}, message.id),
      isDelete ? " is deleted for good." : " goes back to the queue that it came from.",
    ),
    action,
    style: isDelete ? "danger" : undefined,
    async submit() {
      if (isDelete) await call("DELETE", path, { query });
      else await call("POST", [...path, "redrive"], { query, body: {} });
      return isDelete ? "Deleted the message" : "Moving the message";
    },
  });
}

/** @param {Queue} queue @param {Message} message */
function summaryOf(queue, message) {
  /** @param {"Delete" | "Redrive"} verb */
  const action = (verb) =>
    button(verb, () => openMessageAction(queue, message, verb), "small", `${verb} ${message.id}`);
  const canRedrive = queue["dead-letter-sources"].length > 0 && message.state === "visible";
  const isCut = new TextEncoder().encode(message.body).length < message["body-bytes"];
  const facts = [
    new Date(message["sent-at-ms"]).toLocaleString(),
    counted(message.receives, "receive"),
    size(message["body-bytes"]) + (isCut ? ", cut short here" : ""),
  ];
  const state = badge(STATES[message.state], message.state === "in-flight" ? "quiet" : "plain");
  const attributes = Object.entries(message.attributes).map(([key, { type, value }]) => [
    h("dt", {}, legible(key), " ", muted(legible(type))),
    h("dd", {}, legible(value)),
  ]);
  return h(
    "article",
    { class: "message", "data-key": message.id },
    h(
      "header",
      {},
      state,
      muted(facts.join(" · ")),
      h("code", {}, message.id),
      canRedrive && action("Redrive"),
      action("Delete"),
    ),
    h("pre", {}, legibleLines(message.body)),
    attributes.length > 0 && h("dl", {}, attributes),
  );
}

/** @param {Queue} queue @param {string} tenant */
export function openPurge(queue, tenant) {
  const warning = [
    "This deletes every message of this tenant in ",
    name(queue.name),
    ". It cannot be undone.",
  ];
  openForm({
    title: ["Purge ", tenantName(tenant)],
    content: h("p", {}, warning, " Other tenants’ messages stay."),
    action: "Purge",
    style: "danger",
    async submit() {
      const { purged } = await call("DELETE", ["queues", queue.name, "tenant", "messages"], {
        query: { tenant },
      });
      return [`Purged ${counted(purged, "message")} of `, tenantName(tenant)];
    },
  });
}

/** The dead-letter queue that a redrive from this queue's page empties, if any. @param {Queue} queue */
export const deadLettersOf = (queue) =>
  queue["dead-letter-sources"].length > 0 ? queue.name : queue["dead-letter-queue"];

/** @param {string} deadLetters @param {string} tenant */
export function openRedrive(deadLetters, tenant) {
  const hint = "Left empty, each message goes back to the queue that it came from.";
  const target = new Field("To queue", hint, textInput({ placeholder: "where each came from" }));
  openForm({
    title: ["Redrive ", tenantName(tenant)],
    content: [
      h("p", {}, "This moves the tenant’s dead letters out of ", name(deadLetters), "."),
      target.element,
    ],
    action: "Redrive",
    async submit() {
      const body = { to: target.control.value.trim() || undefined };
      const path = ["queues", deadLetters, "tenant", "redrive"];
      try {
        const task = await call("POST", path, { query: { tenant }, body });
        return [`Moving ${counted(task["to-move"], "message")} of `, tenantName(tenant)];
      } catch (error) {
        if (!(error instanceof ApiError && error.message.includes("`to`"))) throw error;
        target.refuse(causeOf(error).replace("`to`", "this field"));
      }
    },
  });
}
