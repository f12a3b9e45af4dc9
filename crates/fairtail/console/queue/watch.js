// Fetches a queue's state, and turns it into what its charts draw.

import { call } from "../api.js";
import { count, duration, rate } from "../format.js";
import { record } from "../parts/history.js";

/** @import { Plot } from "../parts/chart.js" */
/** @typedef {Awaited<ReturnType<typeof observe>>} Observation */

/** @param {string} figure */
const byClass = (figure) => [
  { key: `noisy-${figure}`, label: "Noisy", tone: "noisy" },
  { key: `quiet-${figure}`, label: "Quiet", tone: "quiet" },
];

/** @type {Record<"wait" | "backlog" | "throughput", Plot>} */
export const PLOTS = {
  wait: {
    title: "Wait",
    about: "From send to receive",
    format: duration,
    isTime: true,
    leastTop: 100,
    lines: byClass("wait"),
  },
  backlog: {
    title: "Backlog",
    about: "Messages waiting",
    format: count,
    leastTop: 10,
    lines: byClass("backlog"),
  },
  throughput: {
    title: "Throughput",
    about: "Messages a second",
    format: rate,
    lines: [
      { key: "throttled", label: "Throttled", tone: "bad" },
      { key: "deleted", label: "Done", tone: "good" },
      { key: "sent", label: "Sent", tone: "plain" },
    ],
  },
};

/** @param {string} name @param {AbortSignal} signal */
export async function observe(name, signal) {
  /** @type {[Queue, Census]} */
  const [queue, census] = await Promise.all([
    call("GET", ["queues", name], { signal }),
    call("GET", ["queues", name, "tenants"], { signal }),
  ]);
  const { sent, deleted, throttled, waits } = queue;
  const counters = {
    sent,
    deleted,
    throttled,
    "quiet-count": waits.quiet.count,
    "quiet-sum": waits.quiet["sum-ms"],
    "noisy-count": waits.noisy.count,
    "noisy-sum": waits.noisy["sum-ms"],
  };
  const noisy = census.top.filter((tenant) => tenant.noisy);
  const samples = record(`queue ${name}`, counters, (rateOf) => {
    /**
     * The mean alone would show nothing for tenants that are not served at all.
     * @param {string} kind @param {number[]} ages Of messages that still wait.
     */
    const wait = (kind, ages) => {
      return Math.max(
        (rateOf(`${kind}-sum`) ?? 0) / (rateOf(`${kind}-count`) || Infinity),
        ...ages,
      );
    };
    const hasNoisy = noisy.length > 0;
    return {
      "quiet-wait": wait("quiet", [census.quiet["oldest-age-ms"]]),
      "noisy-wait": hasNoisy
        ? wait(
            "noisy",
            noisy.map((tenant) => tenant["oldest-age-ms"]),
          )
        : null,
      "quiet-backlog": census.quiet.visible,
      "noisy-backlog": hasNoisy ? Math.max(0, queue.visible - census.quiet.visible) : null,
      sent: rateOf("sent"),
      deleted: rateOf("deleted"),
      throttled: rateOf("throttled"),
    };
  });
  return { queue, census, noisy, samples, latest: samples[samples.length - 1].values };
}
