// A session's terminal.

import { download } from "../api.js";
import { h, isTouch, patch } from "../dom.js";
import { button, empty } from "../widgets.js";
import { openStream } from "./stream.js";

/** A finished session can't repaint, so it is shown at least as wide as a pod's terminal starts. */
const RECORDED_COLUMNS = 120;
/** What a phone's keyboard lacks. */
const KEYS = { Esc: "\x1b", Tab: "\t", "Ctrl+C": "\x03", "↑": "\x1b[A", "↓": "\x1b[B" };
const THEME = {
  background: "#141413",
  foreground: "#e4e2da",
  cursor: "#f0b24a",
  selectionBackground: "#ffffff30",
  red: "#f08a80",
  green: "#86c995",
  yellow: "#e8bd6a",
  blue: "#86b1f0",
  magenta: "#cba0e8",
  cyan: "#7cc7c7",
  brightBlack: "#85837b",
};

/**
 * xterm.js answers a program's questions by typing. Each viewer would answer, and again at every
 * replay of the scrollback, which would leave stray text at the prompt.
 * @param {import("@xterm/xterm").IParser} parser
 */
function answerNothing(parser) {
  const questions = [
    { final: "c" },
    { prefix: ">", final: "c" },
    { final: "n" },
    { prefix: "?", final: "n" },
    { prefix: ">", final: "q" },
    { intermediates: "$", final: "p" },
    { prefix: "?", intermediates: "$", final: "p" },
  ];
  for (const question of questions) parser.registerCsiHandler(question, () => true);
  parser.registerDcsHandler({ intermediates: "$", final: "q" }, () => true);
  for (const colour of [4, 10, 11, 12])
    parser.registerOscHandler(colour, (data) => data.includes("?"));
}

/**
 * An agent's TUI paints on the alternate screen, which is thrown away when it exits. Kept on the
 * main one, its last screen can still be read.
 * @param {import("@xterm/xterm").IParser} parser
 */
function keepLastScreen(parser) {
  for (const final of ["h", "l"]) {
    parser.registerCsiHandler({ prefix: "?", final }, (modes) => modes.join() === "1049");
  }
}

/** @param {string} session @param {AbortSignal} signal @returns {Panel} */
export function terminalPanel(session, signal) {
  const { Terminal, FitAddon, io } = globalThis;
  const cast = button(
    "Download asciicast",
    () => download(`/terminals/${session}.cast`, `${session}.cast`),
    "quiet",
  );
  if (!Terminal || !FitAddon || !io) {
    const instead = [
      "Build it again with npm installed, or run ",
      h("code", {}, `conveyor-agent attach ${session}`),
    ];
    return { node: empty("This binary was built without xterm.js", instead, cast), update() {} };
  }
  const [screen, status] = [h("div", { class: "screen" }), h("span", { role: "status" })];
  const keys = h(
    "div",
    { class: "keys", onmousedown: (event) => event.preventDefault() },
    Object.entries(KEYS).map(([name, key]) => button(name, () => terminal.input(key), "quiet")),
  );
  const node = h("div", { class: "console" }, screen, keys, h("footer", {}, status, cast));
  const fontFamily = getComputedStyle(document.body).getPropertyValue("--mono");
  const terminal = new Terminal({
    fontFamily,
    fontSize: 13,
    lineHeight: 1.15,
    scrollback: 10_000,
    theme: THEME,
  });
  const fit = new FitAddon.FitAddon();
  terminal.loadAddon(fit);
  answerNothing(terminal.parser);
  /** @type {ReturnType<typeof openStream> | undefined} */
  let stream;
  let isOver = false;

  function resize() {
    const room = fit.proposeDimensions();
    if (!room?.cols || !room.rows) return;
    terminal.resize(Math.max(room.cols, isOver ? RECORDED_COLUMNS : 20), Math.max(room.rows, 4));
    if (!isOver) stream?.resize(terminal.cols, terminal.rows);
  }

  /** @param {import("./stream.js").StreamState} state @param {string} [problem] */
  function onState(state, problem) {
    isOver ||= state === "ended";
    terminal.options.disableStdin = isOver || state !== "live";
    node.dataset.state = state;
    const words = {
      connecting: "Connecting…",
      live: isTouch() ? "Live" : "Live. Ctrl+] leaves the terminal.",
      ended: "This session has ended. Read only.",
    };
    patch(status, problem ?? words[state]);
    if (state === "live") resize();
  }

  terminal.onData((text) => stream?.type(new TextEncoder().encode(text)));
  terminal.onBinary((text) => stream?.type(Uint8Array.from(text, (byte) => byte.charCodeAt(0))));
  terminal.attachCustomKeyEventHandler((event) => {
    const leaves = event.ctrlKey && event.key === "]";
    if (leaves) cast.focus();
    return !leaves && !(isOver && event.key === "Tab");
  });
  const resizes = new ResizeObserver(resize);
  signal.addEventListener("abort", () => {
    resizes.disconnect();
    terminal.dispose();
  });

  return {
    node,
    // xterm.js measures its font, so it can open only once the panel is in the document.
    update(card) {
      if (stream) return;
      const own = card.sessions.find(({ id }) => id === session);
      isOver = !own?.live;
      if (own?.role !== "shell") keepLastScreen(terminal.parser);
      terminal.open(screen);
      resize();
      resizes.observe(screen);
      onState("connecting");
      stream = openStream(io, session, terminal, onState, signal);
      if (!isOver && !isTouch()) terminal.focus();
    },
  };
}
