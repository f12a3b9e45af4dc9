// The filter and the pages of a long list.

import { h, patch } from "../dom.js";
import { count, counted } from "../format.js";
import { currentAddress } from "../links.js";
import { badge, emptyState, muted, name } from "./pieces.js";

const PAGE = 50;
/** The API gives no more at once, and has a cursor only in the order of names. */
const MOST_RANKED = 1000;
const TYPING_PAUSE_MS = 150;

export class Pager {
  /** For each page before this one, the cursor that follows it. @type {string[]} */
  #cursors = [];
  #noun;
  #onChange;

  filter;
  footer = h("footer");

  /** @param {string} noun @param {() => void} onChange */
  constructor(noun, onChange) {
    this.#noun = noun;
    this.#onChange = onChange;
    this.filter = h("input", {
      type: "search",
      "aria-label": `Filter ${noun}s`,
      placeholder: "Name starts with…",
      spellcheck: "false",
      value: currentAddress().parameters.get("prefix") ?? "",
    });
    let typing = 0;
    this.filter.addEventListener("input", () => {
      clearTimeout(typing);
      typing = setTimeout(() => this.filter.isConnected && this.rewind(), TYPING_PAUSE_MS);
    });
  }

  rewind() {
    this.#turnTo([]);
  }

  /** @param {boolean} isByName @returns {Record<string, string>} */
  query(isByName) {
    const [prefix, after] = [this.filter.value, this.#cursors.at(-1)];
    if (!isByName) return { prefix, limit: `${this.#skipped + PAGE}` };
    return { prefix, limit: `${PAGE}`, ...(after && { after }) };
  }

  /**
   * Takes the reply to `query`, and returns this page's rows.
   * @template Row
   * @param {Listing} listing @param {Row[]} fetched @param {boolean} isByName
   */
  take({ total, next, "unreached-nodes": unreached }, fetched, isByName) {
    const rows = isByName ? fetched : fetched.slice(this.#skipped);
    if (rows.length === 0 && this.#skipped > 0) this.rewind();
    const end = this.#skipped + rows.length;
    const hasMore = isByName ? next !== null : end < Math.min(total, MOST_RANKED);
    const all = counted(total, this.#noun);
    this.footer.hidden = total === 0;
    patch(
      this.footer,
      muted(total > PAGE ? `${count(this.#skipped + 1)}–${count(end)} of ${all}` : all),
      !isByName && !hasMore && end < total && muted("Filter, or sort by name, to see the rest."),
      unreached.length > 0 && badge(`No figures from node ${unreached.join(", ")}`, "bad"),
      total > PAGE && [
        this.#turner("Previous", this.#skipped > 0, this.#cursors.slice(0, -1)),
        this.#turner("Next", hasMore, [...this.#cursors, next ?? ""]),
      ],
    );
    return rows;
  }

  /** @param {string} advice For a node that has none at all. */
  emptyState(advice) {
    if (!this.filter.value) return emptyState(`No ${this.#noun}s yet`, advice);
    return emptyState("No match", `No ${this.#noun}’s name starts with `, name(this.filter.value));
  }

  get #skipped() {
    return this.#cursors.length * PAGE;
  }

  /** It is never `disabled`, which would drop focus. @param {string} label @param {boolean} isOpen @param {string[]} cursors */
  #turner(label, isOpen, cursors) {
    const onclick = () => isOpen && this.#turnTo(cursors);
    return h(
      "button",
      { type: "button", class: "small", "aria-disabled": `${!isOpen}`, onclick },
      label,
    );
  }

  /** @param {string[]} cursors */
  #turnTo(cursors) {
    this.#cursors = cursors;
    this.#onChange();
  }
}
