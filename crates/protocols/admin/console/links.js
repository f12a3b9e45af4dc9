// The addresses of pages.

/** @param {string} name */
export const queueLink = (name) => `#/queues/${encodeURIComponent(name)}`;

/** @param {string} virtualHost @param {string} name */
export const streamLink = (virtualHost, name) =>
  `#/streams/${encodeURIComponent(virtualHost)}/${encodeURIComponent(name)}`;

/** @param {string} one @param {string} other */
export const compareLink = (one, other) =>
  `#/compare/${encodeURIComponent(one)}/${encodeURIComponent(other)}`;

/** The address's segments and its parameters. An invalid address has no segments. */
export function currentAddress() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const parameters = new URLSearchParams(query);
  try {
    return { segments: (path || "queues").split("/").map(decodeURIComponent), parameters };
  } catch {
    return { segments: [], parameters };
  }
}

/** Keeps a page's state in its address, for Back and for a reload. @param {Record<string, string>} state */
export function remember(state) {
  const query = new URLSearchParams(Object.entries(state).filter(([, value]) => value)).toString();
  history.replaceState(null, "", `${location.hash.split("?")[0] || "#/"}${query && `?${query}`}`);
}
