// The plans that tenants can be assigned, and the tenants that are paused.

import { call, rights } from "../api.js";
import { h } from "../dom.js";
import { count, legible } from "../format.js";
import { openForm } from "../parts/dialog.js";
import { Field, select, textInput } from "../parts/form.js";
import { button, card, emptyState, inline, muted, name, tenantName } from "../parts/pieces.js";
import { Table } from "../parts/table.js";
import { RULES } from "../queue/policy.js";

const MAX_PAUSED_SHOWN = 100;

/** @returns {import("../parts/page.js").Page} */
export function plansPage() {
  /** @type {Plan[]} */
  let plans = [];
  /** @type {Table<Plan>} */
  const planTable = new Table(
    [
      { title: "Plan", cell: (plan) => name(plan.name) },
      { title: "Limits", cell: (plan) => name(limitsOf(plan)) },
      { title: "Tenants", style: "figure", cell: (plan) => count(plan.tenants) },
      {
        title: "Actions",
        style: "actions",
        cell: (plan) =>
          rights.isAdmin &&
          button("Edit", () => openPlan(plan), "small", `Edit ${legible(plan.name)}`),
      },
    ],
    (plan) => plan.name,
  );
  /** @type {Table<Pause>} */
  const pauseTable = new Table(
    [
      { title: "Tenant", cell: (pause) => tenantName(pause.tenant) },
      { title: "Queues", cell: (pause) => name(pause.queues) },
      { title: "State", cell: (pause) => `${pause.what} ${pause.paused ? "paused" : "resumed"}` },
    ],
    (pause) => `${pause.tenant} ${pause.queues} ${pause.what}`,
  );
  const more = h("footer", {}, muted("The command fairtail tenants pauses lists the rest."));
  const actions = inline(
    button("Assign a tenant", () => openAssign(plans)),
    button("New plan", () => openPlan(null)),
  );
  return {
    title: "Plans",
    beside: h("div", { class: "beside" }, inline(), rights.isAdmin && actions),
    content: [
      h("div", { class: "card" }, planTable.element),
      card("Paused tenants", null, pauseTable.element, more),
    ],
    async load(signal) {
      const [planList, pauseList] = await Promise.all([
        call("GET", ["plans"], { signal }),
        call("GET", ["pauses"], { query: { limit: `${MAX_PAUSED_SHOWN}` }, signal }),
      ]);
      plans = planList.plans;
      const advice = "A plan gives its tenants the same limits on every queue.";
      planTable.update(plans, emptyState("No plans", advice));
      pauseTable.update(pauseList.pauses, h("footer", {}, muted("No tenant is paused.")));
      more.hidden = pauseList.next === null;
    },
  };
}

/** @param {Plan} plan */
function limitsOf(plan) {
  return Object.entries(plan.policy)
    .map(([key, value]) => `${key} ${value}`)
    .join(", ");
}

/** A plan can span many queues, so the command line sets `max-age`: it says what would be dropped. */
const PLAN_RULES = RULES.filter(([key]) => key !== "max-age");

/** @param {Plan | null} plan */
function openPlan(plan) {
  const planName = new Field("Name", "Such as gold.", textInput({ required: true }));
  const fields = PLAN_RULES.map(([key, , hint]) => {
    return { key, field: new Field(key, hint, textInput({ value: plan?.policy[key] })) };
  });
  openForm({
    title: plan ? ["Plan ", name(plan.name)] : "New plan",
    content: [
      h("p", {}, "A change applies at once. An empty field follows each queue’s policy."),
      h(
        "div",
        { class: "fields" },
        !plan && planName.element,
        fields.map(({ field }) => field.element),
      ),
    ],
    action: "Save",
    async submit() {
      const edits = fields
        .map(({ key, field }) => /** @type {const} */ ([key, field.control.value.trim() || null]))
        .filter(([key, value]) => value !== (plan?.policy[key] ?? null));
      const saved = plan?.name ?? planName.control.value.trim();
      await call("PATCH", ["plans", saved], { body: Object.fromEntries(edits) });
      return ["Saved the plan ", name(saved)];
    },
  });
}

/** @param {Plan[]} plans */
function openAssign(plans) {
  /** @type {[string, string][]} */
  const choices = plans.map((plan) => [plan.name, plan.name]);
  const tenant = new Field("Tenant", "Its exact name.", textInput({ required: true }));
  const plan = new Field("Plan", "It holds on every queue.", select([...choices, ["", "no plan"]]));
  openForm({
    title: "Assign a tenant",
    content: h("div", { class: "fields" }, tenant.element, plan.element),
    action: "Assign",
    async submit() {
      const assigned = tenant.control.value.trim();
      await call("PATCH", ["assignments"], { body: { [assigned]: plan.control.value || null } });
      return ["Saved the plan of ", name(assigned)];
    },
  });
}
