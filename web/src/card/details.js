// The facts of a card: where its work is, what it has cost, and what hangs on it.

import { download, fileAddress } from "../api.js";
import { h } from "../dom.js";
import { href } from "../route.js";
import { button, dialog, outsideLink, section } from "../widgets.js";
import { compact, MODES, money, nameOf, size } from "../words.js";

/** The types that can't hold a script. */
const RASTERS = new Map([
  ["png", "png"],
  ["jpg", "jpeg"],
  ["jpeg", "jpeg"],
  ["gif", "gif"],
  ["webp", "webp"],
]);

/** @param {[string, Child][]} pairs */
function facts(pairs) {
  const rows = pairs
    .filter(([, value]) => value)
    .map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]);
  return rows.length > 0 && h("dl", {}, rows);
}

/** @param {string} title @param {Child[]} rows */
const list = (title, rows) =>
  rows.length > 0 &&
  section(
    title,
    h(
      "ul",
      { class: "rows" },
      rows.map((row) => h("li", {}, row)),
    ),
  );

/** @param {string} words */
const note = (words) => h("span", { class: "hint" }, words);

/** @param {Card} card @param {BoardFacts} board */
export function details(card, board) {
  /** @param {string} id */
  const other = (id) => h("a", { href: href(id) }, board.titleOf(id) ?? id);
  const { pullRequest: pull, tokens } = card;
  const ports = new Map(card.sessions.flatMap(({ ports }) => ports).map((one) => [one.port, one]));
  const usage = facts([
    ["Cost", card.costUsd !== null && money(card.costUsd)],
    ["Tokens", tokens && `${compact(tokens.input)} in, ${compact(tokens.output)} out`],
    [
      "Cache",
      tokens &&
        tokens.cacheRead + tokens.cacheWrite > 0 &&
        `${compact(tokens.cacheRead)} read, ${compact(tokens.cacheWrite)} written`,
    ],
  ]);
  return [
    section(
      "Card",
      facts([
        ["Id", h("code", {}, card.id)],
        ["Mode", MODES.find(([mode]) => mode === card.agentMode)?.[1] ?? card.agentMode],
        ["Agent", card.agentName],
        ["Size", card.storyPoints !== null && String(card.storyPoints)],
        ["Risk", nameOf(card.risk)],
        ["Branch", card.branch && h("code", {}, card.branch)],
        ["Base", card.baseBranch && h("code", {}, card.baseBranch)],
        ["Pull", pull && outsideLink(pull.url, pull.number ? `#${pull.number}` : "Pushed")],
        ["Labels", card.labels.join(", ")],
        ["Tags", card.tags.join(", ")],
        ["Part of", card.parentTaskId && other(card.parentTaskId)],
        ["After", card.after.length > 0 && card.after.map((id) => h("p", {}, other(id)))],
      ]),
    ),
    usage && section("Usage", usage),
    list(
      "Ports",
      [...ports.values()].map((port) => [
        outsideLink(port.url, `Preview :${port.port}`),
        note(`${port.process}, ${port.public ? "public" : "private"}`),
      ]),
    ),
    list("Attachments", card.attachments.map(attachment)),
    list(
      "Children",
      card.children.map((child) => [
        h("a", { href: href(child.id) }, child.title),
        note(nameOf(child.status)),
      ]),
    ),
  ];
}

/** @param {Attachment} file */
function attachment({ name, bytes, url }) {
  const raster = RASTERS.get(name.split(".").pop()?.toLowerCase() ?? "");
  const save = () => download(url, name);
  async function preview() {
    const src = await fileAddress(url, `image/${raster}`);
    const image = h("img", { src, alt: name });
    image.onerror = () =>
      image.replaceWith(h("p", {}, "This file is not the image that its name says."));
    const node = dialog(
      name,
      image,
      h(
        "footer",
        {},
        button("Close", () => node.close()),
        button("Download", save),
      ),
    );
    node.classList.add("wide");
    node.addEventListener("close", () => URL.revokeObjectURL(src));
  }
  return [button(name, raster ? preview : save, "link"), note(size(bytes))];
}
