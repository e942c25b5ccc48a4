// A finished session, played from its asciicast, so that each part is drawn at the size it had.

import { fileText } from "../api.js";

/** @param {string} session */
export const castPath = (session) => `/terminals/${session}.cast`;

/** @param {import("@xterm/xterm").Terminal} terminal @param {string} session @param {AbortSignal} signal */
export async function replay(terminal, session, signal) {
  const lines = (await fileText(castPath(session), signal)).trimEnd().split("\n");
  const [header, ...events] = lines.map((line) => JSON.parse(line));
  /** @param {string} text @returns {Promise<void>} */
  const write = (text) => new Promise((done) => terminal.write(text, done));
  terminal.resize(header.width, header.height);
  let text = "";
  for (const [, kind, data] of events) {
    if (kind === "o") text += data;
    if (kind !== "r") continue;
    await write(text);
    signal.throwIfAborted();
    const [cols, rows] = data.split("x").map(Number);
    terminal.resize(cols, rows);
    text = "";
  }
  await write(`${text}\x18\x1b[?25l`);
  signal.throwIfAborted();
}
