// Reads git's unified diff.

/** @typedef {{ kind: "add" | "remove" | "same" | "hunk", text: string, old?: number, now?: number }} Line */
/** @typedef {{ path: string, note: string, added: number, removed: number, lines: Line[] }} FileDiff */

/** Git quotes a path that has odd characters in it. @param {string} path */
const unquoted = (path) =>
  path
    .replace(/\t$/, "")
    .replace(/^"(.*)"$/s, "$1")
    .replace(/\\(["\\])/g, "$1");

/** @param {FileDiff} file @param {string} line */
function readHeader(file, line) {
  if (line.startsWith("new file")) file.note = "new";
  else if (line.startsWith("deleted file")) file.note = "deleted";
  else if (line.startsWith("new mode ")) file.note = `mode ${line.slice(-3)}`;
  else if (line.startsWith("Binary files")) file.note = `${file.note} binary`.trim();
  else if (line.startsWith("rename from ")) file.note = `was ${unquoted(line.slice(12))}`;
  else if (line.startsWith("rename to ")) file.path = unquoted(line.slice(10));
}

/** @param {string} text */
export function parsePatch(text) {
  /** @type {FileDiff[]} */
  const files = [];
  let [old, now] = [0, 0];
  for (const line of text.split("\n")) {
    const file = files.at(-1);
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (line.startsWith("diff --git ")) {
      // The two paths are the same but for a rename, which has a header of its own.
      const both = line.slice(11);
      const path = unquoted(both.slice((both.length + 1) / 2)).slice(2);
      files.push({ path, note: "", added: 0, removed: 0, lines: [] });
    } else if (file && hunk) {
      [old, now] = [Number(hunk[1]), Number(hunk[2])];
      file.lines.push({ kind: "hunk", text: line });
    } else if (file?.lines.length === 0) {
      readHeader(file, line);
    } else if (file && line[0] === "+") {
      file.added++;
      file.lines.push({ kind: "add", text: line.slice(1), now: now++ });
    } else if (file && line[0] === "-") {
      file.removed++;
      file.lines.push({ kind: "remove", text: line.slice(1), old: old++ });
    } else if (line[0] === " ") {
      file?.lines.push({ kind: "same", text: line.slice(1), old: old++, now: now++ });
    } else if (line[0] === "\\") {
      file?.lines.push({ kind: "hunk", text: line.slice(2) });
    }
  }
  return files;
}
