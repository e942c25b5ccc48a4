// Asks for the board's token.

import { h } from "./dom.js";

/** @param {boolean} wasRefused @returns {Promise<string>} */
export function signIn(wasRefused) {
  const field = h("input", {
    id: "token",
    type: "password",
    required: true,
    autocomplete: "current-password",
  });
  const form = h(
    "form",
    { class: "sign-in" },
    h("h1", { class: "brand" }, "Conveyor"),
    h("label", { for: "token" }, "Project token"),
    field,
    wasRefused && h("p", { class: "bad", role: "alert" }, "The board does not know that token."),
    h("button", { class: "primary" }, "Sign in"),
    h(
      "p",
      { class: "hint" },
      "It is the board's ",
      h("code", {}, "CONVEYOR_PROJECT_TOKEN"),
      ". A board that was given none prints its own when it starts.",
    ),
  );
  document.title = "Sign in · Conveyor";
  document.body.replaceChildren(h("main", {}, form));
  field.focus();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      resolve(field.value.trim());
    };
  });
}
