// The form for a new card.

import { ask } from "../api.js";
import { h, patch } from "../dom.js";
import { go } from "../route.js";
import { recall, remember } from "../storage.js";
import { attempt, button, dialog, reason } from "../widgets.js";
import { MODES } from "../words.js";

/** @param {boolean} launches */
export function newCard(launches) {
  const text = h("textarea", {
    rows: "6",
    required: true,
    "aria-label": "What should be done?",
    placeholder: "What should be done? The first line is the title.",
  });
  text.value = recall("sessionStorage", "new-card");
  text.oninput = () => remember("sessionStorage", "new-card", text.value);
  const start = h("input", { type: "checkbox", checked: launches });
  const problem = h("p", { class: "bad", role: "alert" });
  const submit = h("button", { class: "primary" }, "Create card");
  const modes = MODES.map(([value, title, detail]) =>
    h(
      "label",
      {},
      h("input", { type: "radio", name: "mode", value, checked: value === "auto" }),
      h("strong", {}, title),
      h("span", {}, detail),
    ),
  );
  const form = h(
    "form",
    {},
    text,
    h("fieldset", { class: "modes", "aria-label": "Mode" }, modes),
    problem,
    h(
      "footer",
      {},
      launches && h("label", {}, start, "Start now"),
      button("Close", () => node.close()),
      submit,
    ),
  );
  const node = dialog("New card", form);

  form.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit.click();
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    submit.disabled = true;
    try {
      const card = await ask("newCard", { text: text.value, mode: new FormData(form).get("mode") });
      remember("sessionStorage", "new-card", "");
      node.close();
      go(card.id);
      if (start.checked) await attempt(() => ask("start", { card: card.id }));
    } catch (error) {
      patch(problem, reason(error));
      submit.disabled = false;
    }
  };
}
