// One card: its head, its tabs and the panel of the tab that is open.

import { ask, Refusal } from "../api.js";
import { h, patch } from "../dom.js";
import { coalesced } from "../live.js";
import { href, route } from "../route.js";
import { button, empty, loading, reason } from "../widgets.js";
import { chatPanel } from "./chat.js";
import { details } from "./details.js";
import { diffPanel } from "./diff.js";
import { head, tabs, tabsOf } from "./head.js";
import { plan, review, services } from "./reading.js";
import { terminalPanel } from "./terminal.js";

/** A panel that is drawn from the card alone. @param {(card: Card) => Child} draw @returns {Panel} */
function drawn(draw) {
  const node = h("div", { class: "reading", tabindex: "0" });
  return { node, update: (card) => patch(node, draw(card)) };
}

/** @param {string} tab @param {Card} card @param {BoardFacts} board
 * @param {AbortSignal} signal @returns {Panel} */
function panelFor(tab, card, board, signal) {
  switch (tab) {
    case "chat":
      return chatPanel(card.id, signal);
    case "diff":
      return diffPanel(card.id, signal);
    case "plan":
      return drawn(plan);
    case "review":
      return drawn(review);
    case "services":
      return drawn(services);
    case "details":
      return drawn((now) => details(now, board));
    default:
      return terminalPanel(tab, signal);
  }
}

/** @param {string} name An id or a slug. @param {BoardFacts} board @param {AbortSignal} signal */
export function cardView(name, board, signal) {
  /** @type {Card | undefined} */
  let card;
  /** @type {(Panel & { tab: string, closed: AbortController }) | undefined} */
  let panel;
  const top = h("header", {});
  const strip = h("nav", { class: "tabs", "aria-label": "Parts of the card" });
  const stage = h("div", { class: "stage" }, loading());
  const aside = h("aside", { "aria-label": "Details" });
  const node = h(
    "article",
    { class: "card", tabindex: "-1" },
    top,
    strip,
    h("div", { class: "body" }, stage, aside),
  );

  function render() {
    if (!card) return;
    const all = tabsOf(card);
    const { id: tab } = all.find(({ id }) => id === route().tab) ?? all[0];
    patch(top, head(card, board.launches()));
    patch(strip, tabs(card, all, tab));
    patch(aside, details(card, board));
    aside.hidden = !["chat", "plan", "review"].includes(tab);
    if (panel?.tab !== tab) {
      panel?.closed.abort();
      const closed = new AbortController();
      panel = {
        ...panelFor(tab, card, board, AbortSignal.any([signal, closed.signal])),
        tab,
        closed,
      };
      stage.replaceChildren(panel.node);
      strip
        .querySelector("[aria-current]")
        ?.scrollIntoView({ block: "nearest", inline: "nearest" });
    }
    panel.update(card);
  }

  const refresh = coalesced(async () => {
    try {
      card = await ask("watchCard", { card: name, after: -1 }, signal);
    } catch (error) {
      const isGone = error instanceof Refusal && error.code === 404;
      if (!isGone && !signal.aborted) setTimeout(refresh, 3000);
      const next = isGone
        ? h("a", { href: href() }, "Back to the board")
        : button("Try again", refresh);
      if (!card) patch(stage, empty("This card can't be shown", reason(error), next));
      return;
    }
    render();
  });
  refresh();

  return {
    node,
    render,
    /** @param {Tile[]} changed @param {boolean} isWhole */
    hear(changed, isWhole) {
      const related = [name, card?.id, ...(card?.children ?? []).map(({ id }) => id)];
      /** @param {Tile} tile */
      const matters = (tile) =>
        related.includes(tile.id) || tile.slug === name || tile.parentTaskId === card?.id;
      if (isWhole || changed.some(matters)) refresh();
    },
  };
}
