// The card's work against its base. Files and lines come a page at a time.

import { ask } from "../api.js";
import { h, patch } from "../dom.js";
import { coalesced } from "../live.js";
import { route } from "../route.js";
import { badge, button, empty, loading, pager, reason } from "../widgets.js";
import { counted } from "../words.js";
import { parsePatch } from "./patch.js";

const FILES = 100;
const LINES = 1000;
/** Files start open until so many lines are shown. */
const UNFOLDED = 1500;
/** A snapshot changes nothing on the board, so a running card's diff is read again by the clock. */
const REREAD = 30_000;

/** @param {number} added @param {number} removed */
const tally = (added, removed) =>
  h(
    "span",
    { class: "tally" },
    h("span", { class: "good" }, `+${added}`),
    h("span", { class: "bad" }, `−${removed}`),
  );

/** @param {import("./patch.js").Line} line */
function lineView({ kind, text, old, now }) {
  // Marks that reorder text could make code read as what it is not.
  const shown = text.replace(
    /[\u202a-\u202e\u2066-\u2069]/g,
    (mark) => `<U+${mark.charCodeAt(0).toString(16).toUpperCase()}>`,
  );
  const tag = kind === "add" ? "ins" : kind === "remove" ? "del" : "span";
  return h(
    "div",
    { class: `row ${kind}`, "data-old": String(old ?? ""), "data-now": String(now ?? "") },
    h(tag, {}, shown),
  );
}

/** @param {string} id @param {AbortSignal} signal @returns {Panel} */
export function diffPanel(id, signal) {
  const node = h("div", { class: "diff", tabindex: "0" }, loading());
  /** @type {import("./patch.js").FileDiff[] | undefined} */
  let files;
  /** What the person has opened, closed or paged, by path. @type {Map<string, number | null>} */
  const chosen = new Map();
  let [from, isCut, runs, stage, sought] = [0, false, false, "", route().file];

  /** @param {import("./patch.js").FileDiff} file @param {number | null} start Null when folded. */
  function fileView({ path, note, added, removed, lines }, start) {
    /** @param {number | null} to */
    const show = (to) => {
      chosen.set(path, to);
      render();
      reveal(path, to ? "start" : "nearest");
    };
    return h(
      "section",
      { class: "file", "data-key": `${path}\n${note}`, "data-path": path },
      h(
        "button",
        { "aria-expanded": String(start !== null), onclick: () => show(start === null ? 0 : null) },
        h("span", { class: "path" }, path),
        note && h("span", { class: "hint" }, note),
        lines.length > 0 && tally(added, removed),
      ),
      start !== null && [
        h("div", { class: "rows" }, lines.slice(start, start + LINES).map(lineView)),
        pager(start, LINES, lines.length, show),
      ],
    );
  }

  /** @param {string} path @param {ScrollLogicalPosition} block */
  function reveal(path, block) {
    [...node.querySelectorAll("section")]
      .find((file) => file.dataset.path === path)
      ?.scrollIntoView({ block });
  }

  function render() {
    if (!files?.length) {
      return patch(
        node,
        empty(
          "No changes yet",
          "Work appears here once it is snapshotted or pushed.",
          button("Refresh", read),
        ),
      );
    }
    let room = UNFOLDED;
    const views = files.slice(from, from + FILES).map((file) => {
      const fits = file.lines.length <= room;
      if (fits) room -= file.lines.length;
      const start = chosen.get(file.path);
      return fileView(file, start === undefined ? (fits ? 0 : null) : start);
    });
    const [added, removed] = files.reduce(
      ([a, r], file) => [a + file.added, r + file.removed],
      [0, 0],
    );
    patch(
      node,
      h(
        "header",
        {},
        h("strong", {}, counted(files.length, "file")),
        tally(added, removed),
        isCut && badge("warn", "Cut at 2 MB"),
        button("Refresh", read, "quiet"),
      ),
      views,
      pager(from, FILES, files.length, (to) => {
        from = to;
        render();
        node.scrollTop = 0;
      }),
    );
  }

  const read = coalesced(async () => {
    const { text, cut } = await ask("diff", { card: id }, signal);
    [files, isCut] = [parsePatch(text), cut];
    const at = files.findIndex(({ path }) => path === sought);
    if (at >= 0) chosen.set(sought, 0);
    if (at >= 0 || from >= files.length) from = Math.max(0, at - (at % FILES));
    render();
    reveal(sought, "start");
    sought = "";
  });
  const readQuietly = () =>
    read().catch(
      (error) =>
        files ||
        patch(node, empty("The diff can't be read", reason(error), button("Try again", read))),
    );
  const clock = setInterval(() => runs && !document.hidden && readQuietly(), REREAD);
  signal.addEventListener("abort", () => clearInterval(clock));

  return {
    node,
    update(card) {
      runs = card.sessions.some(({ live }) => live);
      const now =
        [card.pullRequest?.head, ...card.sessions.map(({ state }) => state.status)].join(" ") ||
        "new";
      if (now !== stage) readQuietly();
      stage = now;
    },
  };
}
