// Below the chat: what the agent is at, its open question, the queue, and the box to write in.

import { ask } from "../api.js";
import { h, isTouch, patch } from "../dom.js";
import { markdown } from "../markdown.js";
import { href } from "../route.js";
import { recall, remember } from "../storage.js";
import { button } from "../widgets.js";
import { isFinished, nameOf, when } from "../words.js";

/** The roles whose turn a person can interrupt. */
const STEERED = ["planner", "advisor", "chat", "builder", "pack", "coordinator"];

/** @param {Card} card @param {Session} session @returns {Child} */
function activity(card, { id, role, state, ownAgent }) {
  /** @param {string} look @param {string} words @param {Child} [more] */
  const line = (look, words, more) =>
    h("p", { class: "activity", "data-key": id }, h("span", { class: look }, words), more);
  switch (state.status) {
    case "queued":
      return line("doing", "Waiting for a free pod");
    case "starting":
      return line("doing busy", `${nameOf(role)} is starting`);
    case "working":
      if (ownAgent) return line("doing busy", "A person's own agent has this card");
      return line(
        "doing busy",
        `${nameOf(role)} is working`,
        STEERED.includes(role) &&
          button("Interrupt", () => ask("interrupt", { card: card.id }), "quiet"),
      );
    case "waiting_for_limit":
      return line("doing", `Waiting until ${when(state.until ?? 0)} for a usage limit to reset`);
    case "stuck":
      return line(
        "doing",
        `${nameOf(role)} is stuck on a dialog`,
        h("a", { href: href(card.id, id) }, "Open its terminal"),
      );
    default:
      return null;
  }
}

/** @param {string} id @param {() => unknown} onSent @returns {Panel} */
export function composer(id, onSent) {
  const above = h("div", { class: "pending", "aria-live": "polite" });
  const text = h("textarea", { rows: "1", "aria-label": "Message" });
  const keepDraft = () => remember("sessionStorage", `draft.${id}`, text.value);
  text.value = recall("sessionStorage", `draft.${id}`);
  text.oninput = keepDraft;
  const send = button(
    "Send",
    async () => {
      const words = text.value;
      if (!words.trim()) return;
      await ask("say", { card: id, text: words });
      // What was typed while it was on its way stays.
      if (text.value.startsWith(words)) text.value = text.value.slice(words.length);
      keepDraft();
      await onSent();
    },
    "primary",
  );
  text.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || isTouch()) return;
    event.preventDefault();
    send.click();
  };

  return {
    node: h("div", { class: "composer" }, above, h("div", { class: "write" }, text, send)),
    update(card) {
      const workers = card.sessions.filter(
        ({ live, role }) => live && !["adhoc", "shell"].includes(role),
      );
      const queued = card.queue.map((message) =>
        h(
          "p",
          { class: "queued", "data-key": message.id },
          h("b", {}, "Queued"),
          h("span", {}, message.text),
          button("Withdraw", () => ask("withdraw", { card: id, message: message.id }), "quiet"),
        ),
      );
      patch(
        above,
        card.question
          ? h(
              "div",
              { class: "question", "data-key": "question" },
              h("h3", { class: "label" }, "Question for you"),
              markdown(card.question),
            )
          : workers.map((session) => activity(card, session)),
        queued,
      );
      const usual = isFinished(card.status) ? "Leave a note" : "Message the agent";
      text.placeholder = card.question ? "Your answer" : usual;
    },
  };
}
