// Fields, and forms that show a refusal where it belongs.

import { h, patch } from "../dom.js";
import { causeOf } from "../format.js";

/** @import { Attributes, Child } from "../dom.js" */

let fieldsMade = 0;

export class Field {
  #error;
  control;
  element;

  /** @param {string} label @param {string} hint @param {HTMLInputElement | HTMLSelectElement} control */
  constructor(label, hint, control) {
    const id = `field-${fieldsMade++}`;
    control.id = id;
    control.setAttribute("aria-describedby", `${id}-error ${id}-hint`);
    control.addEventListener("input", () => this.#mark(""));
    this.control = control;
    this.#error = h("p", { id: `${id}-error`, class: "error", role: "alert" });
    const help = h("p", { id: `${id}-hint`, class: "hint" }, hint);
    this.element = h(
      "div",
      { class: "field" },
      h("label", { for: id }, label),
      control,
      this.#error,
      help,
    );
  }

  /** @param {string} cause */
  refuse(cause) {
    this.#mark(cause);
    this.control.focus();
  }

  /** @param {string} cause */
  #mark(cause) {
    this.control.ariaInvalid = cause ? "true" : null;
    patch(this.#error, cause);
  }
}

/** @param {Attributes} attributes */
export function textInput(attributes) {
  return h("input", {
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    ...attributes,
  });
}

/** @param {[value: string, label: string][]} choices @param {string} [chosen] */
export function select(choices, chosen) {
  return h(
    "select",
    {},
    choices.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

/**
 * What `submit` throws is shown above the buttons. It does not run twice at once.
 * @param {Child} content @param {Child} buttons @param {() => Promise<void>} submit
 */
export function form(content, buttons, submit) {
  const error = h("p", { class: "error", role: "alert" });
  const element = h(
    "form",
    {},
    h("div", { class: "content" }, content),
    error,
    h("footer", {}, buttons),
  );
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    patch(error);
    await submit().catch((failure) => patch(error, causeOf(failure)));
    element.ariaBusy = null;
  });
  return element;
}
