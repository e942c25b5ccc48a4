// The frame: the top bar, the board, and the open card beside it.

import { Columns } from "./board/columns.js";
import { newCard } from "./board/new-card.js";
import { cardView } from "./card/view.js";
import { h, patch } from "./dom.js";
import { showIcon } from "./icon.js";
import { go, href, route } from "./route.js";
import { button } from "./widgets.js";
import { projectName } from "./words.js";

/** @param {AbortSignal} signal */
export function mountApp(signal) {
  let [project, launches] = ["", false];
  /** @type {(ReturnType<typeof cardView> & { name: string, closed: AbortController }) | undefined} */
  let open;
  const add = () => newCard(launches);
  const columns = new Columns(add);
  /** @type {BoardFacts} */
  const board = { launches: () => launches, titleOf: (id) => columns.titleOf(id) };
  const name = h("span", { class: "project" });
  const offline = h("div", { class: "offline", role: "status" });
  const filter = h("input", {
    type: "search",
    placeholder: "Filter cards",
    "aria-label": "Filter cards",
    "aria-keyshortcuts": "/",
  });
  filter.oninput = () => columns.filter(filter.value);
  const main = h("main", {}, columns.node);
  const bar = h(
    "header",
    { class: "bar" },
    h("h1", {}, h("a", { class: "brand", href: href() }, "Conveyor")),
    name,
    filter,
    button("New card", add, "primary"),
  );
  document.body.replaceChildren(bar, offline, main);

  function showTitle() {
    const count = columns.needingYou();
    document.title = `${count ? `(${count}) ` : ""}${project ? `${project} · ` : ""}Conveyor`;
    showIcon(count > 0);
  }

  function followRoute() {
    const { card } = route();
    if (open && open.name === card) return open.render();
    const left = open?.name;
    open?.closed.abort();
    open?.node.remove();
    open = undefined;
    document.body.classList.toggle("has-card", Boolean(card));
    columns.select(card);
    if (!card) return left && columns.focus(left);
    const closed = new AbortController();
    const view = cardView(card, board, AbortSignal.any([signal, closed.signal]));
    open = { ...view, name: card, closed };
    main.append(open.node);
    open.node.focus();
  }

  /** @param {KeyboardEvent} event */
  function onKey(event) {
    const target = /** @type {HTMLElement} */ (event.target);
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    if (document.querySelector("dialog") || target.closest(".xterm")) return;
    if (target.matches("input, textarea")) {
      if (event.key === "Escape") open?.node.focus();
      return;
    }
    const action = new Map([
      ["/", () => filter.focus()],
      ["n", add],
      ["Escape", () => go()],
    ]).get(event.key);
    if (action) event.preventDefault();
    action?.();
  }

  addEventListener("hashchange", followRoute, { signal });
  addEventListener("keydown", onKey, { signal });
  signal.addEventListener("abort", () => document.body.classList.remove("has-card"));
  followRoute();
  showTitle();

  return {
    /** @param {BoardNews} news @param {boolean} isWhole */
    show(news, isWhole) {
      [project, launches] = [projectName(news.project), news.launches];
      patch(name, project);
      patch(offline);
      columns.take(news.cards, isWhole);
      open?.hear(news.cards, isWhole);
      showTitle();
    },
    showOffline() {
      patch(offline, "The board can't be reached. Trying again…");
    },
  };
}
