// The cluster: its nodes, who leads, and which replicas are behind.

import { call } from "../api.js";
import { h, patch } from "../dom.js";
import { UNKNOWN, count, counted, size } from "../format.js";
import { queueLink, streamLink } from "../links.js";
import { record } from "../parts/history.js";
import { badge, card, emptyState, inline, muted, name, tile, verdict } from "../parts/pieces.js";
import { Table } from "../parts/table.js";

/** @type {import("../parts/table.js").Column<LaggingReplica>[]} */
const REPLICA_COLUMNS = [
  { title: "Name", cell: (replica) => h("a", { href: linkOf(replica) }, name(replica.name)) },
  { title: "Kind", style: "word", cell: (replica) => replica.kind },
  { title: "On node", style: "word", cell: (replica) => `${replica.node}` },
  {
    title: "Entries behind",
    style: "figure wide",
    cell: (replica) => count(replica["behind-entries"]),
  },
];

/** @returns {import("../parts/page.js").Page} */
export function clusterPage() {
  /** @type {Cluster} */
  let cluster;
  /** @type {Map<number, NodeTraffic & {rate: number | null}>} */
  let traffic = new Map();
  const found = h("div");
  const tiles = h("dl", { class: "card tiles" });
  /** @type {Table<Member>} */
  const nodes = new Table(
    [
      { title: "Node", style: "badges", cell: (node) => summaryOf(cluster, node) },
      {
        title: "State",
        style: "word",
        cell: (node) => badge(node.state, node.state === "up" ? "good" : "bad"),
      },
      {
        title: "Role",
        style: "word optional",
        cell: (node) => (node.role === "active" ? node.role : badge(node.role, "noisy")),
      },
      {
        title: "Address",
        style: "optional",
        cell: (node) => (node.address ? name(node.address) : muted(UNKNOWN)),
      },
      {
        title: "Zone",
        style: "word optional",
        cell: (node) => (node.zone ? name(node.zone) : muted(UNKNOWN)),
      },
      { title: "Replicas", style: "figure", cell: (node) => count(node.replicas) },
      { title: "Leaders", style: "figure", cell: (node) => count(node.leaders) },
      {
        title: "Consumers",
        style: "figure optional",
        cell: (node) => count(traffic.get(node.id)?.consumers ?? null),
      },
      {
        title: "Delivering",
        style: "figure",
        cell: (node) => {
          const rate = traffic.get(node.id)?.rate ?? null;
          return rate === null ? UNKNOWN : `${size(rate)}/s`;
        },
      },
    ],
    (node) => `${node.id}`,
  );
  const replicas = new Table(REPLICA_COLUMNS, (replica) => `${replica.node} ${linkOf(replica)}`);
  const replicasShown = muted();
  return {
    title: "Cluster",
    content: [
      found,
      tiles,
      card("Nodes", muted("An idle queue or stream may have no leader"), nodes.element),
      card("Replicas catching up", replicasShown, replicas.element),
    ],
    async load(signal) {
      [cluster, traffic] = await Promise.all([
        call("GET", ["cluster"], { signal }),
        call("GET", ["cluster", "traffic"], { signal }).then(withRates),
      ]);
      const { "catching-up": lagging, "catching-up-total": totalLagging } = cluster;
      const up = cluster.nodes.filter(({ state }) => state === "up").length;
      patch(found, finding(cluster, cluster.nodes.length - up));
      patch(
        tiles,
        tile("Nodes up", `${up} of ${cluster.nodes.length}`),
        tile("Queues and streams", count(cluster.logs)),
        tile("Short of a replica", count(cluster.degraded), cluster.degraded > 0 ? "bad" : "plain"),
        tile("Moving", count(cluster.moving)),
        tile("Catching up", count(totalLagging)),
      );
      nodes.update(cluster.nodes, null);
      replicas.update(lagging, emptyState("None", "No replica is known to be behind its leader."));
      patch(
        replicasShown,
        lagging.length < totalLagging && `${count(lagging.length)} of ${count(totalLagging)}`,
      );
    },
  };
}

/** @param {{nodes: NodeTraffic[]}} traffic */
function withRates({ nodes }) {
  const counters = Object.fromEntries(nodes.map((node) => [node.id, node["delivered-bytes"]]));
  const samples = record("cluster", counters, (rateOf) => {
    return Object.fromEntries(nodes.map(({ id }) => [id, rateOf(`${id}`)]));
  });
  const rates = samples[samples.length - 1].values;
  return new Map(nodes.map((node) => [node.id, { ...node, rate: rates[node.id] }]));
}

/** @param {LaggingReplica} replica */
function linkOf({ kind, name, "virtual-host": host }) {
  return kind === "queue" ? queueLink(name) : streamLink(host ?? "/", name);
}

/** @param {Cluster} cluster @param {Member} node */
function summaryOf(cluster, { id }) {
  const leads = id === cluster["catalogue-leader"];
  return inline(
    h("b", {}, `${id}`),
    id === cluster.node && badge("this node"),
    leads && badge("catalogue leader", "quiet"),
  );
}

/** @param {Cluster} cluster @param {number} down */
function finding(cluster, down) {
  if (cluster.fenced) {
    const detail =
      "A restore has taken its object store, so it refuses writes. What it holds can still be read. Move clients to the restored cluster.";
    return verdict("bad", "This cluster is fenced", detail);
  }
  if (!cluster.majority) {
    const detail =
      "Nothing can be created or deleted until more nodes are back. What it shows here may be out of date.";
    return verdict("bad", "This node does not reach a majority", detail);
  }
  if (down > 0) {
    const detail = `A majority is up. Queues and streams short of a replica: ${count(cluster.degraded)}.`;
    return verdict("noisy", `${counted(down, "node")} out of reach`, detail);
  }
  if (cluster.degraded > 0) {
    const advice =
      cluster.moving > 0 ? "Replicas are moving." : "Add a node, or resume a drained one.";
    const detail = `Queues and streams short of a replica: ${count(cluster.degraded)}. ${advice}`;
    return verdict("noisy", "Too few replicas", detail);
  }
  if (cluster.nodes.length === 1)
    return verdict("good", "The node is up", "It runs alone, so it holds the only replicas.");
  const isSettling = cluster.moving > 0 || cluster["catching-up-total"] > 0;
  return verdict(
    "good",
    "All nodes are up",
    isSettling ? "Some replicas are moving or catching up." : "Every replica is in place.",
  );
}
