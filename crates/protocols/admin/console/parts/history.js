// What this tab has seen lately, for the charts. The node keeps no history.

/** @typedef {Record<string, number>} Counters */
/** @typedef {{at: number, counters: Counters, values: Record<string, number | null>}} Sample */

/** A chart shows the shortest of these that holds its samples. */
export const SPANS_MS = [30_000, 60_000, 120_000, 180_000, 300_000];
/** Samples further apart than this are not joined. */
export const GAP_MS = 10_000;
const SMOOTHING_MS = 3000;
const MAX_SUBJECTS = 16;

/** Least recently used first. @type {Map<string, Sample[]>} */
const histories = new Map();

/**
 * Adds a sample, and returns all of the subject's.
 * @param {string} subject
 * @param {Counters} counters Monotonic, except when a new leader resets them.
 * @param {(rateOf: (counter: string) => number | null) => Sample["values"]} valuesOf Rates are per second.
 */
export function record(subject, counters, valuesOf) {
  const at = Date.now();
  const samples = (histories.get(subject) ?? []).filter((sample) => {
    return sample.at < at && at - sample.at <= Math.max(...SPANS_MS);
  });
  const recent = samples.filter((sample) => at - sample.at <= GAP_MS);
  const base = recent.findLast((sample) => at - sample.at >= SMOOTHING_MS) ?? recent.at(0);
  const values = valuesOf((counter) => {
    if (!base || !(counters[counter] >= base.counters[counter])) return null;
    return (1000 * (counters[counter] - base.counters[counter])) / (at - base.at);
  });
  samples.push({ at, counters, values });
  histories.delete(subject);
  histories.set(subject, samples);
  if (histories.size > MAX_SUBJECTS) histories.delete([...histories.keys()][0]);
  return samples;
}
