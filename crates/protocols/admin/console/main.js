// Decides what the window shows: the login, or the page that the address names.

import { call, forgetToken, hasToken, logins, rights } from "./api.js";
import { byId, h, patch } from "./dom.js";
import { currentAddress } from "./links.js";
import { clusterPage } from "./pages/cluster.js";
import { comparePage } from "./pages/compare.js";
import { loginPage } from "./pages/login.js";
import { plansPage } from "./pages/plans.js";
import { queuePage } from "./pages/queue.js";
import { queuesPage } from "./pages/queues.js";
import { streamPage } from "./pages/stream.js";
import { streamsPage } from "./pages/streams.js";
import { closeDialogs } from "./parts/dialog.js";
import { show } from "./parts/page.js";
import { badge, button, emptyState, name } from "./parts/pieces.js";

/** @type {Session | null} */
let session = null;
let hasSessionEnded = false;

/** @returns {import("./parts/page.js").Page} */
function pageToShow() {
  if (!session) return { title: "Console", content: [], load: loadSession };
  if (session.login === "needed") return loginPage(hasSessionEnded, startAgain);
  const [section, ...names] = currentAddress().segments;
  if (section === "queues" && names.length === 0) return queuesPage();
  if (section === "queues" && names.length === 1) return queuePage(names[0]);
  if (section === "compare" && names.length === 2) return comparePage(names);
  if (section === "plans" && names.length === 0) return plansPage();
  if (section === "streams" && names.length === 0) return streamsPage();
  if (section === "streams" && names.length === 2) return streamPage(names[0], names[1]);
  if (section === "cluster" && names.length === 0) return clusterPage();
  const homeLink = h("a", { href: "#/queues" }, "See the queues");
  return {
    title: "Not found",
    content: h("div", { class: "card" }, emptyState("There is no such page", homeLink)),
  };
}

/** @param {AbortSignal} signal */
async function loadSession(signal) {
  session = await call("GET", ["session"], { signal });
  rights.isAdmin = session?.admin ?? false;
  hasSessionEnded = session?.login === "needed" && hasToken();
  if (session?.login !== "done") forgetToken();
  draw();
}

function startAgain() {
  session = null;
  draw();
}

function logOut() {
  forgetToken();
  startAgain();
}

function draw() {
  const section = currentAddress().segments[0]?.replace("compare", "queues");
  byId("sections").hidden = !session || session.login === "needed";
  for (const link of byId("sections").querySelectorAll("a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }
  patch(
    byId("account"),
    session && h("span", { class: "version" }, `v${session.version}`),
    session?.login === "done" && [
      name(session.user ?? ""),
      !session.admin && badge("read-only"),
      button("Log out", logOut, "small"),
    ],
  );
  closeDialogs();
  show(pageToShow());
}

logins.addEventListener("refused", startAgain);
addEventListener("hashchange", draw);
draw();
