// The dialogs that pause and resume one tenant.

import { call } from "../api.js";
import { h } from "../dom.js";
import { openForm } from "../parts/dialog.js";
import { Field, select } from "../parts/form.js";
import { tenantName } from "../parts/pieces.js";

/** @param {Tenant} tenant */
export const isPaused = (tenant) => tenant.paused || tenant["sends-paused"];

/** @param {Queue} queue */
function queuesField(queue) {
  /** @type {[string, string][]} */
  const choices = [
    [queue.name, "this queue"],
    ["*", "every queue"],
  ];
  return new Field("Where", "Every queue includes those created later.", select(choices));
}

/** @param {Queue} queue @param {string} tenant */
export function openPause(queue, tenant) {
  /** @type {[string, string][]} */
  const choices = [
    ["delivery", "delivery"],
    ["sends", "sends"],
    ["both", "delivery and sends"],
  ];
  const hint = "Paused messages wait, until they expire. Paused sends are refused.";
  const [what, where] = [new Field("What", hint, select(choices)), queuesField(queue)];
  openForm({
    title: ["Pause ", tenantName(tenant)],
    content: h("div", { class: "fields" }, what.element, where.element),
    action: "Pause",
    async submit() {
      const chosen = what.control.value;
      await call("POST", ["queues", where.control.value, "tenant", "pause"], {
        query: { tenant },
        body: { delivery: chosen !== "sends", sends: chosen !== "delivery" },
      });
      return ["Paused ", tenantName(tenant)];
    },
  });
}

/** @param {Queue} queue @param {string} tenant */
export function openResume(queue, tenant) {
  const where = queuesField(queue);
  openForm({
    title: ["Resume ", tenantName(tenant)],
    content: where.element,
    action: "Resume",
    async submit() {
      const path = ["queues", where.control.value, "tenant", "resume"];
      await call("POST", path, { query: { tenant }, body: {} });
      return ["Resumed ", tenantName(tenant)];
    },
  });
}
