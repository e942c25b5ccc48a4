// A session's bytes, to and from the board. After a cut it goes on from its own offset.

import { credentials } from "../api.js";

/** Well under the size of one message. */
const INPUT_PIECE = 16 * 1024;

/** @typedef {"connecting" | "live" | "ended"} StreamState */
/** @typedef {{ offset: number, data: string }} Frame */

/** @param {string} data */
const decode = (data) => Uint8Array.from(atob(data), (byte) => byte.charCodeAt(0));

/**
 * @param {NonNullable<typeof io>} connect
 * @param {string} session
 * @param {{ write(bytes: Uint8Array, done?: () => void): void, markGap(): void }} screen
 * @param {(state: StreamState, problem?: string) => void} onState
 * @param {AbortSignal} signal
 */
export function openStream(connect, session, screen, onState, signal) {
  const socket = connect("/terminal", {
    path: new URL("socket.io", location.href).pathname,
    transports: ["websocket"],
    auth: { token: credentials.token, session },
    forceNew: true,
  });
  let [offset, isOver] = [0, false];
  /** socket.io would hold these for the next connection, when keys might mean something else.
   * @param {string} event @param {object} data */
  const tell = (event, data) => socket.connected && socket.emit(event, data);
  /** @param {Uint8Array} bytes @param {number} end */
  function show(bytes, end) {
    offset = end;
    screen.write(bytes, () => tell("pty:seen", { offset: end }));
  }
  /** @param {string} [problem] */
  function onLoss(problem) {
    if (isOver || signal.aborted) return;
    onState("connecting", problem);
    // socket.io comes back by itself from all but the server's own refusal.
    const isFinal = /^40[14]/.test(problem ?? "");
    if (!socket.active && !isFinal) setTimeout(() => signal.aborted || socket.connect(), 2000);
  }

  socket.on("connect", () => {
    // First, so that the terminal's size is told before its screen is asked for.
    onState("live");
    tell("pty:watch", { offset });
  });
  socket.on("disconnect", () => onLoss());
  socket.on("connect_error", (error) => onLoss(socket.active ? undefined : error.message));
  socket.on("pty:output", (/** @type {Frame} */ frame) => {
    const bytes = decode(frame.data);
    if (frame.offset > offset) screen.markGap();
    show(
      bytes.subarray(Math.max(0, offset - frame.offset)),
      Math.max(offset, frame.offset + bytes.length),
    );
  });
  socket.on("pty:screen", (/** @type {Frame} */ frame) => {
    if (frame.offset > offset) screen.markGap();
    show(decode(frame.data), frame.offset);
  });
  socket.on("pty:end", () => {
    isOver = true;
    socket.close();
    onState("ended");
  });
  signal.addEventListener("abort", () => socket.close());

  return {
    /** @param {Uint8Array} bytes */
    type(bytes) {
      for (let at = 0; at < bytes.length; at += INPUT_PIECE) {
        tell("pty:input", {
          data: btoa(String.fromCharCode(...bytes.subarray(at, at + INPUT_PIECE))),
        });
      }
    },
    /** @param {number} cols @param {number} rows */
    resize: (cols, rows) => tell("pty:resize", { cols, rows }),
  };
}
