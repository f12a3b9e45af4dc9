// Builds elements, and brings those on the page up to date.
//
// Strings become text nodes and nothing here parses markup, so user input cannot inject HTML.

/** @typedef {Node | string | null | undefined | false | Child[]} Child */
/** @typedef {Record<string, string | number | boolean | undefined | (() => void)>} Attributes */

/**
 * The attribute `onclick` takes a function. `data-key` names an element among its siblings.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} [attributes] @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** An element of index.html. @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {Node} node */
export function isSelected(node) {
  const selection = getSelection();
  return selection?.type === "Range" && selection.containsNode(node, true);
}

/**
 * Gives `parent` these children by changing only what differs, so that focus and selection survive.
 * @param {HTMLElement} parent @param {Child[]} children
 */
export function patch(parent, ...children) {
  const hadFocus = hasFocus(parent);
  patchChildren(parent, nodesOf(children));
  if (hadFocus && !hasFocus(parent)) {
    parent.tabIndex = -1;
    parent.focus({ preventScroll: true });
  }
}

/** @param {Node} node */
export const hasFocus = (node) => node.contains(document.activeElement);

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element @param {Attributes} attributes @param {Child[]} children
 */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.onclick = value;
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...nodesOf(children));
  return element;
}

/** @param {Child} child @returns {Node[]} */
function nodesOf(child) {
  if (Array.isArray(child)) return child.flatMap(nodesOf);
  return child ? [typeof child === "string" ? new Text(child) : child] : [];
}

/** @param {Node} node */
const kindOf = (node) =>
  `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/** @param {Element} parent @param {Node[]} wanted */
function patchChildren(parent, wanted) {
  const spare = [...parent.childNodes];
  const kinds = spare.map(kindOf);
  const children = wanted.map((fresh) => {
    const at = kinds.indexOf(kindOf(fresh));
    if (at < 0) return fresh;
    kinds.splice(at, 1);
    const [old] = spare.splice(at, 1);
    patchNode(old, fresh);
    return old;
  });
  for (const node of spare) node.remove();
  children.forEach((child, at) => {
    // A node that is moved loses focus, so the others move around that one.
    while (hasFocus(child) && parent.childNodes[at] !== child) parent.childNodes[at].remove();
    if (parent.childNodes[at] !== child) parent.insertBefore(child, parent.childNodes[at] ?? null);
  });
}

/** @param {Node} old @param {Node} fresh */
function patchNode(old, fresh) {
  if (old instanceof Element && fresh instanceof Element) {
    for (const name of old.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) !== value) old.setAttribute(name, value);
    }
    if (old instanceof HTMLElement && fresh instanceof HTMLElement) old.onclick = fresh.onclick;
    patchChildren(old, [...fresh.childNodes]);
  } else if (old.nodeValue !== fresh.nodeValue && !isSelected(old)) {
    old.nodeValue = fresh.nodeValue;
  }
}
