// A card's title, what can be done to it, and its tabs.

import { ask } from "../api.js";
import { h } from "../dom.js";
import { go, href } from "../route.js";
import { badge, button, confirmed } from "../widgets.js";
import { isFinished, nameOf } from "../words.js";

/** @typedef {{ id: string, label: string, look?: string }} Tab */

/** The roles that a pod can have while its card is still waiting for Build. */
const BEFORE_A_BUILD = ["planner", "chat", "review", "adhoc", "shell"];

/** @param {Card} card */
const hasPod = (card) => card.sessions.some(({ live }) => live);

/** @param {Card} card @param {boolean} launches */
export function head(card, launches) {
  const tone = hasPod(card) && !isFinished(card.status) ? "active" : "";
  return [
    h(
      "a",
      {
        class: "back",
        href: href(),
        "aria-label": "Back to the board",
        title: "Back to the board (Esc)",
      },
      "←",
    ),
    h(
      "div",
      { class: "heading" },
      h("h2", { title: card.title }, card.title),
      h(
        "p",
        {},
        badge(tone, nameOf(card.status)),
        card.needsYou &&
          h("span", { class: "need" }, card.question ? "Has a question for you" : card.needsYou),
      ),
    ),
    h("div", { class: "actions" }, actions(card, launches)),
  ];
}

/** @param {Card} card @param {boolean} launches */
function actions(card, launches) {
  /** @param {"start" | "build" | "stop" | "complete" | "cancel"} name */
  const act = (name) => () => ask(name, { card: card.id });
  /** @param {"complete" | "cancel"} name @param {string} yes */
  const end = (name, yes) => async () => {
    const detail = "Its pod is stopped, and it can't be reopened. Its branch is kept.";
    if (await confirmed(`${nameOf(name)} this card?`, detail, yes)) await act(name)();
  };
  const complete = button("Complete", end("complete", "Mark complete"), "quiet");
  if (isFinished(card.status)) return card.status?.startsWith("Review") && complete;

  const runs = hasPod(card);
  const cancel = button("Cancel card", end("cancel", "Cancel the card"), "quiet");
  // Only its own commands move a factory run.
  if (card.factory) return [runs && button("Stop", act("stop")), cancel];

  const builds = card.sessions.some(({ live, role }) => live && !BEFORE_A_BUILD.includes(role));
  const canBuild = !builds && !card.pullRequest && (runs || launches);
  return [
    !runs && launches && button("Start", act("start"), card.plan && canBuild ? "" : "primary"),
    !runs &&
      launches &&
      card.children.length > 0 &&
      button("Fan out", () => ask("start", { card: card.id, fanOut: true })),
    canBuild && button("Build", act("build"), card.plan ? "primary" : ""),
    runs && button("Stop", act("stop")),
    complete,
    cancel,
  ];
}

/** @param {Card} card @returns {Tab[]} */
export function tabsOf(card) {
  /** @type {Map<string, number>} */
  const seen = new Map();
  const inPods = card.sessions.filter(({ ownAgent }) => !ownAgent);
  const terminals = inPods.map(({ id, role, live }) => {
    const name = role === "adhoc" ? "Agent TUI" : nameOf(role);
    const count = (seen.get(name) ?? 0) + 1;
    seen.set(name, count);
    return {
      id,
      label: count > 1 ? `${name} ${count}` : name,
      look: live ? "session live" : "session",
    };
  });
  return [
    { id: "chat", label: "Chat" },
    { id: "plan", label: "Plan" },
    { id: "diff", label: "Diff" },
    ...(card.pullRequest ? [{ id: "review", label: "Review" }] : []),
    ...(card.sessions.some(({ services }) => services.length)
      ? [{ id: "services", label: "Services" }]
      : []),
    { id: "details", label: "Details", look: "narrow" },
    ...terminals,
  ];
}

/** @param {Card} card @param {Tab[]} all @param {string} open */
export function tabs(card, all, open) {
  /** @param {string} mode */
  const terminal = (mode) => async () =>
    go(card.id, (await ask("openTerminal", { card: card.id, mode })).id);
  return [
    all.map(({ id, label, look }) =>
      h(
        "a",
        {
          href: href(card.id, id),
          class: look,
          "data-key": id,
          "aria-current": id === open && "page",
        },
        label,
      ),
    ),
    card.sessions.some(({ live, ownAgent }) => live && !ownAgent) &&
      !isFinished(card.status) &&
      h(
        "span",
        { class: "more", "data-key": "more" },
        button("New agent TUI", terminal("adhoc"), "quiet"),
        button("New shell", terminal("shell"), "quiet"),
      ),
  ];
}
