// The conversation: messages, with each run of tool calls folded into a line.

import { h, patch } from "../dom.js";
import { coalesced } from "../live.js";
import { markdown } from "../markdown.js";
import { button, empty, loading, reason } from "../widgets.js";
import { counted, nameOf, when } from "../words.js";
import { composer } from "./composer.js";
import { Timeline } from "./timeline.js";

/** @param {Entry} entry */
const isCall = (entry) => entry.event.type === "activity";

/** Each message alone, and calls that follow one another together. @param {Entry[]} entries */
function runs(entries) {
  /** @type {Entry[][]} */
  const all = [];
  for (const entry of entries) {
    const run = all.at(-1);
    if (run && isCall(entry) && isCall(run[0])) run.push(entry);
    else all.push([entry]);
  }
  return all;
}

/** @param {Entry} entry */
function message({ cursor, at, author, event }) {
  const voice = ["user", "system"].includes(author) ? author : "agent";
  return h(
    "div",
    { class: `message ${voice}`, "data-key": String(cursor) },
    h("p", { class: "by" }, h("strong", {}, nameOf(author)), h("time", {}, when(at))),
    markdown(event.text ?? ""),
  );
}

/** @param {Entry[]} run */
function calls(run) {
  /** @param {Entry} entry */
  const call = ({ event }) => [
    h("b", {}, event.name?.replace(/^mcp__conveyor__/, "")),
    " ",
    event.detail,
  ];
  const key = String(run[0].cursor);
  if (run.length === 1) return h("p", { class: "calls", "data-key": key }, call(run[0]));
  return h(
    "details",
    { class: "calls", "data-key": key },
    h("summary", {}, h("span", {}, counted(run.length, "step")), call(run[run.length - 1])),
    h(
      "ol",
      {},
      run.map((entry) => h("li", {}, call(entry))),
    ),
  );
}

/** @param {string} id @param {AbortSignal} signal @returns {Panel} */
export function chatPanel(id, signal) {
  const timeline = new Timeline(id, signal);
  const list = h("div", { class: "messages" }, loading());
  const scroller = h(
    "div",
    { class: "scroller", tabindex: "0", role: "region", "aria-label": "Chat" },
    list,
  );
  const foot = composer(id, () => jump());
  /** A message never changes, so it is drawn once. @type {Map<number, HTMLElement>} */
  let drawn = new Map();
  let [isLoaded, follows, question] = [false, true, ""];

  const keepEnd = () => follows && scroller.scrollTo({ top: scroller.scrollHeight });
  let lastTop = 0;
  scroller.onscroll = () => {
    const { scrollTop, scrollHeight, clientHeight } = scroller;
    if (scrollHeight - scrollTop - clientHeight < 40) follows = !timeline.hasLater;
    else if (scrollTop < lastTop) follows = false;
    lastTop = scrollTop;
  };
  const resizes = new ResizeObserver(keepEnd);
  resizes.observe(scroller);
  signal.addEventListener("abort", () => resizes.disconnect());

  function render() {
    const before = drawn;
    drawn = new Map();
    // An open question has its own box, just below.
    const last = timeline.entries.findLast((entry) => !isCall(entry));
    const asked = question && last?.event.text === question && last;
    const rows = runs(timeline.entries.filter((entry) => entry !== asked)).map((run) => {
      if (isCall(run[0])) return calls(run);
      const row = before.get(run[0].cursor) ?? message(run[0]);
      drawn.set(run[0].cursor, row);
      return row;
    });
    const top = scroller.getBoundingClientRect().top;
    const anchor = follows
      ? undefined
      : [...before.values()].find((row) => row.getBoundingClientRect().bottom > top);
    const was = anchor?.getBoundingClientRect().top ?? 0;
    patch(
      list,
      timeline.hasEarlier && button("Earlier messages", () => slide(timeline.earlier()), "quiet"),
      timeline.entries.length
        ? rows
        : empty("Nothing has been said yet", "The agent's replies and steps appear here."),
      timeline.hasLater && [
        button("Later messages", () => slide(timeline.later(true)), "quiet"),
        button("Jump to the latest", jump, "jump"),
      ],
    );
    if (anchor?.isConnected) scroller.scrollTop += anchor.getBoundingClientRect().top - was;
    keepEnd();
  }

  /** @param {Promise<void>} move */
  async function slide(move) {
    follows = false;
    await move;
    render();
  }

  async function jump() {
    follows = true;
    if (timeline.hasLater) await timeline.latest();
    render();
  }

  const catchUp = coalesced(async () => {
    try {
      if (isLoaded && !timeline.hasLater) await timeline.later(follows);
      if (!isLoaded || (follows && timeline.hasLater)) await timeline.latest();
      isLoaded = true;
      render();
    } catch (error) {
      if (!signal.aborted) setTimeout(catchUp, 3000);
      if (!isLoaded) patch(list, empty("The chat can't be shown", reason(error)));
    }
  });

  return {
    node: h("div", { class: "chat" }, scroller, foot.node),
    update(card) {
      question = card.question ?? "";
      foot.update(card);
      catchUp();
    },
  };
}
