// The login of a node that has users.

import { logIn } from "../api.js";
import { h } from "../dom.js";
import { Field, form, textInput } from "../parts/form.js";

/** @param {boolean} hasSessionEnded @param {() => void} onDone @returns {import("../parts/page.js").Page} */
export function loginPage(hasSessionEnded, onDone) {
  const user = new Field("User", "", textInput({ autocomplete: "username", required: true }));
  const secret = new Field(
    "Secret",
    "",
    textInput({ type: "password", autocomplete: "current-password", required: true }),
  );
  const preface = hasSessionEnded
    ? "Your session has ended. Log in to carry on."
    : "The console is for users with the permission admin or monitor.";
  const content = [h("h1", {}, "Log in"), h("p", {}, preface), user.element, secret.element];
  const login = form(content, h("button", { class: "primary" }, "Log in"), async () => {
    await logIn(user.control.value, secret.control.value);
    onDone();
  });
  return { title: "Log in", isBare: true, content: h("div", { class: "card login" }, login) };
}
