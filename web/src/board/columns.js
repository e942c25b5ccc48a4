// The cards by status. Each column shows one page, so the DOM is small however many there are.

import { h, patch } from "../dom.js";
import { href } from "../route.js";
import { button, empty, loading, pager } from "../widgets.js";
import { isFinished, money, nameOf } from "../words.js";

const PAGE = 30;
const COLUMNS = [
  { id: "needs", title: "Needs you", blank: "Nothing is waiting for you." },
  { id: "Open", title: "Open" },
  { id: "Planning", title: "Planning" },
  { id: "InProgress", title: "In progress" },
  { id: "ReviewPR", title: "In review" },
  { id: "done", title: "Done" },
];

/** @typedef {{ tile: Tile, column: string, arrived: number, words: string }} Placed */

/** @param {Tile} tile */
function columnOf(tile) {
  if (tile.needsYou) return "needs";
  return isFinished(tile.status) ? "done" : (tile.status ?? "Open");
}

export class Columns {
  node = h("nav", { class: "board", "aria-label": "Cards" }, loading());
  /** @type {Map<string, Placed> | undefined} */
  #cards;
  /** Where each column's page begins. @type {Map<string, number>} */
  #from = new Map();
  /** @type {string[]} */
  #terms = [];
  #selected = "";
  #add;

  /** @param {() => void} add */
  constructor(add) {
    this.#add = add;
    this.node.addEventListener("keydown", (event) => this.#move(event));
  }

  /** @param {Tile[]} tiles @param {boolean} isWhole */
  take(tiles, isWhole) {
    const before = this.#cards;
    this.#cards = isWhole || !before ? new Map() : before;
    for (const tile of tiles) {
      const [was, column] = [before?.get(tile.id), columnOf(tile)];
      // A card keeps its place while it works, so that it does not jump from under the pointer.
      const arrived = was?.column === column ? was.arrived : tile.version;
      const pull = tile.pullNumber ? `#${tile.pullNumber}` : "";
      const words = [tile.title, tile.slug, tile.id, nameOf(tile.status), pull, ...tile.labels];
      this.#cards.set(tile.id, { tile, column, arrived, words: words.join(" ").toLowerCase() });
    }
    this.#render();
  }

  /** @param {string} text */
  filter(text) {
    this.#terms = text.toLowerCase().split(/\s+/).filter(Boolean);
    this.#from.clear();
    this.#render();
  }

  /** @param {string} card */
  select(card) {
    this.#selected = card;
    this.#render();
  }

  /** @param {string} card */
  focus(card) {
    tilesIn(this.node)
      .find((tile) => tile.dataset.key === card)
      ?.focus();
  }

  /** @param {string} id */
  titleOf(id) {
    return this.#cards?.get(id)?.tile.title;
  }

  needingYou() {
    return [...(this.#cards?.values() ?? [])].filter(({ tile }) => tile.needsYou).length;
  }

  #render() {
    if (!this.#cards) return;
    const shown = [...this.#cards.values()]
      .filter(({ words }) => this.#terms.every((term) => words.includes(term)))
      .sort((a, b) => b.arrived - a.arrived);
    const focused = tilesIn(this.node).find((tile) => tile === document.activeElement);
    if (this.#cards.size === 0) {
      const how = "Say what should be done, and an agent takes it to a pull request.";
      patch(this.node, empty("No cards yet", how, button("Write the first card", this.#add)));
    } else if (shown.length === 0) {
      patch(this.node, empty("No card matches", "The filter reads titles, labels and statuses."));
    } else {
      patch(
        this.node,
        COLUMNS.map((column) =>
          this.#column(
            column,
            shown.filter((card) => card.column === column.id),
          ),
        ),
      );
    }
    if (focused && focused !== document.activeElement) this.focus(focused.dataset.key ?? "");
  }

  /** @param {(typeof COLUMNS)[number]} column @param {Placed[]} cards */
  #column({ id, title, blank }, cards) {
    const lastPage = Math.max(0, Math.ceil(cards.length / PAGE) - 1) * PAGE;
    const from = Math.min(this.#from.get(id) ?? 0, lastPage);
    const tiles = cards
      .slice(from, from + PAGE)
      .map(({ tile }) => tileView(tile, this.#selected, this.titleOf(tile.parentTaskId ?? "")));
    return h(
      "section",
      {
        class: `column ${id}${cards.length ? "" : " vacant"}`,
        "data-key": id,
        "aria-label": title,
      },
      h("h2", {}, title, h("span", { class: "count" }, cards.length.toLocaleString())),
      h(
        "div",
        { class: "tiles", "data-key": `from ${from}` },
        tiles,
        !cards.length && blank && h("p", { class: "hint" }, blank),
      ),
      pager(from, PAGE, cards.length, (to) => {
        this.#from.set(id, to);
        this.#render();
      }),
    );
  }

  /** The arrow keys go from card to card. @param {KeyboardEvent} event */
  #move(event) {
    const all = tilesIn(this.node);
    const at = all.indexOf(/** @type {HTMLAnchorElement} */ (event.target));
    if (at < 0 || event.altKey || event.metaKey || !event.key.startsWith("Arrow")) return;
    event.preventDefault();
    const step = ["ArrowDown", "ArrowRight"].includes(event.key) ? 1 : -1;
    if (["ArrowDown", "ArrowUp"].includes(event.key)) return all[at + step]?.focus();
    const columns = [...this.node.children].map(tilesIn).filter((tiles) => tiles.length);
    const here = columns.findIndex((tiles) => tiles.includes(all[at]));
    const beside = columns[here + step];
    (beside?.[columns[here].indexOf(all[at])] ?? beside?.at(-1))?.focus();
  }
}

/** A tile is a link, so of Markdown it shows only code. @param {string} text */
const withCode = (text) =>
  text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", {}, part) : part));

/** @param {Element} parent */
const tilesIn = (parent) => [...parent.querySelectorAll("a")];

/** @param {Tile} tile @param {string} selected @param {string} [parent] Its title. */
function tileView(tile, selected, parent) {
  const isBusy = tile.doing && !/^(at rest|queued|waiting)/.test(tile.doing);
  // These columns hold several statuses.
  const hidesStatus = tile.needsYou || (isFinished(tile.status) && tile.status !== "Complete");
  const notes = [
    tile.doing &&
      !tile.needsYou &&
      h("span", { class: isBusy ? "doing busy" : "doing" }, tile.doing),
    hidesStatus && h("span", {}, nameOf(tile.status)),
    tile.pullNumber !== null && h("span", {}, `#${tile.pullNumber}`),
    ...tile.labels.slice(0, 3).map((label) => h("span", { class: "tag" }, label)),
    tile.costUsd !== null && h("span", { class: "cost" }, money(tile.costUsd)),
  ];
  const current = [tile.id, tile.slug].includes(selected) && "true";
  return h(
    "a",
    { class: "tile", href: href(tile.id), "data-key": tile.id, "aria-current": current },
    parent && h("span", { class: "parent" }, parent),
    h("span", { class: "title" }, tile.title),
    tile.needsYou && h("span", { class: "need" }, withCode(tile.needsYou)),
    notes.some(Boolean) && h("span", { class: "notes" }, notes),
  );
}
