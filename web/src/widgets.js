// The small parts that every view is made of.

import { h } from "./dom.js";

/** The buttons whose work is under way, so that a double click acts once. */
const busy = new Set();

/**
 * A button that tells of its own failure.
 * @param {string} label @param {() => unknown} work @param {string} [look]
 */
export function button(label, work, look) {
  /** @param {Event} event */
  const onclick = async ({ currentTarget }) => {
    if (busy.has(currentTarget)) return;
    busy.add(currentTarget);
    await attempt(work);
    busy.delete(currentTarget);
  };
  return h("button", { type: "button", class: look, "data-key": label, onclick }, label);
}

/** @param {() => unknown} work */
export async function attempt(work) {
  try {
    await work();
  } catch (error) {
    if (!(error instanceof DOMException && error.name === "AbortError")) toast(reason(error));
  }
}

/** @param {unknown} error */
export function reason(error) {
  const words = error instanceof Error ? error.message : String(error);
  return words.charAt(0).toUpperCase() + words.slice(1);
}

/** @param {string} words */
function toast(words) {
  document.querySelector(".toast")?.remove();
  const dismiss = button("Dismiss", () => note.remove(), "quiet");
  const note = h("div", { class: "toast", role: "alert" }, h("span", {}, words), dismiss);
  document.body.append(note);
  setTimeout(() => note.remove(), 12_000);
}

/** A link that leaves the board. Any address but http(s) gives only the text.
 * @param {string | null} address @param {Child} label */
export function outsideLink(address, label) {
  if (!address || !/^https?:\/\//i.test(address)) return h("span", {}, label);
  return h("a", { href: address, title: address, target: "_blank", rel: "noreferrer" }, label);
}

/** @param {string} title @param {Child[]} more */
export function empty(title, ...more) {
  return h(
    "div",
    { class: "empty" },
    h("strong", {}, title),
    more.map((part) => part && h("p", {}, part)),
  );
}

export const loading = () => h("div", { class: "empty loading", role: "status" }, "Loading…");

/** @param {string} tone @param {string} label */
export const badge = (tone, label) => h("span", { class: `badge ${tone}` }, label);

/** @param {string} title @param {Child[]} body */
export function section(title, ...body) {
  return h("section", { "data-key": title }, h("h3", { class: "label" }, title), body);
}

/** Steps through a list that is too long to show at once.
 * @param {number} from @param {number} size @param {number} total @param {(from: number) => void} go */
export function pager(from, size, total, go) {
  if (total <= size) return null;
  const to = Math.min(from + size, total);
  const range = `${(from + 1).toLocaleString()}–${to.toLocaleString()} of ${total.toLocaleString()}`;
  return h(
    "div",
    { class: "pager", "data-key": "pager" },
    h("span", {}, range),
    from > 0 && button("Previous", () => go(Math.max(0, from - size)), "quiet"),
    to < total && button("Next", () => go(to), "quiet"),
  );
}

/** @param {string} title @param {Child[]} body */
export function dialog(title, ...body) {
  const node = h("dialog", { "aria-label": title }, h("h2", {}, title), body);
  node.addEventListener("close", () => node.remove());
  document.body.append(node);
  node.showModal();
  return node;
}

/** @param {string} question @param {string} detail @param {string} yes @returns {Promise<boolean>} */
export function confirmed(question, detail, yes) {
  const node = dialog(
    question,
    h("p", {}, detail),
    h(
      "footer",
      {},
      button("Keep it open", () => node.close()),
      button(yes, () => node.close("yes"), "primary"),
    ),
  );
  return new Promise((resolve) =>
    node.addEventListener("close", () => resolve(node.returnValue === "yes")),
  );
}
