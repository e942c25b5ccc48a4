// Markdown as DOM nodes. The library only tokenizes: HTML stays text, and no image is loaded.

import { h } from "./dom.js";
import { outsideLink } from "./widgets.js";

/** The tokenizer is more than linear on some input, so a longer text is shown plain. */
const LONGEST = 64 * 1024;
/** @type {Record<string, string>} */
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', "#39": "'", nbsp: "\u00a0" };

/** @param {string} text */
export function markdown(text) {
  try {
    if (globalThis.marked && text.length <= LONGEST) {
      return h(
        "div",
        { class: "prose" },
        render(globalThis.marked.lexer(text, { gfm: true, breaks: true })),
      );
    }
  } catch {
    // Nested deeper than the stack allows.
  }
  return h("div", { class: "prose plain" }, text);
}

/** @param {import("marked").Token[]} tokens @param {number} depth @returns {Child[]} */
function render(tokens, depth = 0) {
  return tokens.map((token) =>
    depth > 24 ? token.raw : one(/** @type {import("marked").MarkedToken} */ (token), depth + 1),
  );
}

/** @param {import("marked").MarkedToken} token @param {number} depth @returns {Child} */
function one(token, depth) {
  /** @param {{ tokens?: import("marked").Token[] }} parent */
  const inside = (parent) => render(parent.tokens ?? [], depth);
  switch (token.type) {
    case "space":
    case "def":
      return null;
    case "paragraph":
      return h("p", {}, inside(token));
    case "heading":
      return h(token.depth <= 2 ? "h4" : "h5", {}, inside(token));
    case "blockquote":
    case "strong":
    case "em":
    case "del":
      return h(token.type, {}, inside(token));
    case "br":
    case "hr":
      return h(token.type);
    case "code":
      return h("pre", { tabindex: "0" }, token.text);
    case "codespan":
      return h("code", {}, token.text);
    case "checkbox":
      return token.checked ? "☑ " : "☐ ";
    case "link":
      return outsideLink(token.href, inside(token));
    case "image":
      return outsideLink(token.href, `Image: ${token.text || token.href}`);
    case "list": {
      const items = token.items.map((item) => h("li", {}, inside(item)));
      return token.ordered ? h("ol", { start: String(token.start) }, items) : h("ul", {}, items);
    }
    case "table": {
      /** @param {"th" | "td"} tag @param {import("marked").Tokens.TableCell[]} cells */
      const row = (tag, cells) =>
        h(
          "tr",
          {},
          cells.map((cell) =>
            h(
              tag,
              { class: `${cell.align ?? ""}${cell.text.length > 32 ? " long" : ""}` },
              inside(cell),
            ),
          ),
        );
      const rows = [row("th", token.header), token.rows.map((cells) => row("td", cells))];
      return h("div", { class: "table", tabindex: "0" }, h("table", {}, rows));
    }
    case "escape":
      return token.text;
    case "text":
      if (token.tokens) return inside(token);
      return token.text.replace(/&(amp|lt|gt|quot|#39|nbsp);/g, (_, name) => ENTITIES[name]);
    case "html":
      return token.block ? h("p", { class: "plain" }, token.raw.trimEnd()) : token.raw;
    default:
      return token.raw;
  }
}
