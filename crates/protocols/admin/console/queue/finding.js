// Says in a sentence who is behind a queue's backlog.

import { rights } from "../api.js";
import { h } from "../dom.js";
import { count, counted, duration } from "../format.js";
import { button, tenantName, verdict } from "../parts/pieces.js";
import { isCapped, isolationOf, openLimits, rulesOf } from "./policy.js";
import { NOTABLE_AGE_MS, oldestOf } from "./watch.js";

/** @param {import("./watch.js").Observation} observation */
export function finding({ queue, tenantStats, noisy, limited, latest }) {
  const [largest] = tenantStats.top.toSorted((a, b) => b.visible - a.visible);
  const suspect = noisy.at(0) ?? largest;

  if (!suspect?.noisy && oldestOf(tenantStats.top) < NOTABLE_AGE_MS) {
    return verdict(
      "good",
      "No tenant is noisy",
      "No message has been waiting for as long as a second.",
    );
  }

  const who = tenantName(suspect.name);
  const part = Math.min(100, Math.floor((100 * suspect.visible) / Math.max(1, queue.visible)));
  const holds = `It has ${counted(suspect.visible, "message")} waiting, ${part}% of the backlog`;
  const verb =
    rulesOf(queue.policy, suspect.name).length > 0 ? "Change its limits" : "Limit this tenant";
  const limit =
    rights.isAdmin &&
    button(verb, () => openLimits(queue, suspect.name), suspect.noisy ? "primary" : undefined);
  const others = `Quiet tenants wait ${duration(latest["quiet-wait"])}.`;
  if (limited.includes(suspect)) {
    const state = suspect.paused ? "is paused" : "is held to its limits";
    const headline = [who, " ", h("span", {}, state)];
    return verdict("quiet", headline, `${holds}. ${others}`, limit);
  }
  if (!suspect.noisy) {
    const idle =
      queue["in-flight"] === 0 && !latest.deleted ? " No consumer is working on this queue." : "";
    const headline = [
      h("span", {}, "No tenant is noisy. The largest backlog is that of"),
      " ",
      who,
    ];
    return verdict("plain", headline, `${holds}.${idle}`, limit);
  }

  const more = tenantStats["noisy-tenants"] - 1;
  const headline = [
    who,
    " ",
    h("span", {}, more > 0 ? `and ${count(more)} more are noisy` : "is noisy"),
  ];
  const blocksOthers = isolationOf(queue) === "shared" && !isCapped(queue.policy, suspect.name);
  const advice = blocksOthers ? " Under shared isolation they queue behind it." : "";

  return verdict(
    "noisy",
    headline,
    `${holds}, and ${count(suspect["in-flight"])} in flight. ${others}${advice}`,
    limit,
  );
}
