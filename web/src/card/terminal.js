// A session's terminal.

import { download } from "../api.js";
import { h, isTouch, patch } from "../dom.js";
import { button, empty, reason } from "../widgets.js";
import { castPath, replay } from "./replay.js";
import { openStream } from "./stream.js";

/** @typedef {import("./stream.js").StreamState} StreamState */

const GAP = "\x18\r\n\x1b[0;2m[some output was skipped]\x1b[0m\r\n";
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

/** @param {string} session @param {AbortSignal} signal @returns {Panel} */
export function terminalPanel(session, signal) {
  const { Terminal, FitAddon, io } = globalThis;
  const cast = button(
    "Download asciicast",
    () => download(castPath(session), `${session}.cast`),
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
  const gap = h("span", { class: "gap" });
  const node = h("div", { class: "console" }, screen, keys, h("footer", {}, status, gap, cast));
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
  /** @type {StreamState} */
  let state = "connecting";
  /** @type {string | undefined} */
  let problem;
  let [isOpen, isOver, isAsleep] = [false, false, false];

  function resize() {
    const room = fit.proposeDimensions();
    if (!room?.cols || !room.rows) return;
    // What has ended can't repaint, so it never shrinks sideways, nor at all on a full screen.
    const isFull = isOver && terminal.buffer.active.type === "alternate";
    terminal.resize(
      Math.max(room.cols, isOver ? terminal.cols : 20),
      Math.max(room.rows, isFull ? terminal.rows : 4),
    );
    if (!isOver) stream?.resize(terminal.cols, terminal.rows);
  }

  function showState() {
    const mood = state === "live" && isAsleep ? "asleep" : state;
    // Keys that no program reads would be kept, and typed into the agent's next prompt.
    terminal.options.disableStdin = mood !== "live";
    node.dataset.state = mood;
    const words = {
      connecting: "Connecting…",
      live: isTouch() ? "Live" : "Live. Ctrl+] leaves the terminal.",
      asleep: "This agent has handed its work over. Read only.",
      ended: "This session has ended. Read only.",
    };
    patch(status, problem ?? words[mood]);
  }

  /** @param {StreamState} now @param {string} [why] */
  function onState(now, why) {
    [state, problem] = [now, why];
    isOver ||= state === "ended";
    showState();
    if (state === "live") resize();
  }

  /** In the footer too, since a repaint or a flood soon takes the line away. */
  function markGap() {
    terminal.write(GAP);
    patch(gap, "Some output was skipped.");
  }

  function follow() {
    resize();
    resizes.observe(screen);
    const write = terminal.write.bind(terminal);
    if (io) stream = openStream(io, session, { write, markGap }, onState, signal);
    if (!isTouch() && !isAsleep) terminal.focus();
  }

  async function readBack() {
    try {
      await replay(terminal, session, signal);
      resizes.observe(screen);
      onState("ended");
    } catch (error) {
      if (signal.aborted) return;
      onState("connecting", reason(error));
      setTimeout(readBack, 3000);
    }
  }

  terminal.onData((text) => stream?.type(new TextEncoder().encode(text)));
  terminal.onBinary((text) => stream?.type(Uint8Array.from(text, (byte) => byte.charCodeAt(0))));
  terminal.attachCustomKeyEventHandler((event) => {
    const leaves = event.ctrlKey && event.key === "]";
    if (leaves) cast.focus();
    return !leaves && !(terminal.options.disableStdin && event.key === "Tab");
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
      const own = card.sessions.find(({ id }) => id === session);
      isAsleep = own?.state.status === "dormant";
      showState();
      if (isOpen) return;
      [isOpen, isOver] = [true, !own?.live];
      terminal.open(screen);
      if (isOver) readBack();
      else follow();
    },
  };
}
