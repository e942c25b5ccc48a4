// The least that a pod can be on `socket.io-client` and `node-pty`: one shell, relayed within a window.
import { createRequire } from "node:module";

const require = createRequire(`${process.env.CONVEYOR_TEST_PROGRAMS}/`);
const [{ io }, pty] = [require("socket.io-client"), require("node-pty")];

const WINDOW = 2 ** 20;
const PATIENCE_MS = 250;

const auth = { token: process.env.CONVEYOR_TASK_TOKEN };
const socket = io(process.env.CONVEYOR_API_URL, { auth, transports: ["websocket"] });
const { sessionId } = JSON.parse(Buffer.from(auth.token.split(".")[1], "base64url"));
await socket.emitWithAck("agentSessionService:connectAgent", { sessionId });

const shell = pty.spawn(process.env.SHELL, ["-l"], { cols: 120, rows: 40, encoding: null });
let [sent, seen, patience] = [0, 0, undefined];

// A full window holds the shell. Past its patience the shell runs on, and its output is dropped.
shell.onData((bytes) => {
  if (sent - seen >= WINDOW && patience?.isOver) return;
  socket.emit("pty:output", { offset: sent, data: bytes.toString("base64") });
  sent += bytes.length;
  if (sent - seen < WINDOW || patience) return;
  shell.pause();
  patience = setTimeout(() => ((patience.isOver = true), shell.resume()), PATIENCE_MS);
});
socket.on("pty:seen", ({ offset }) => {
  seen = offset;
  if (!patience) return;
  clearTimeout(patience);
  patience = undefined;
  shell.resume();
});
socket.on("pty:input", ({ data }) => shell.write(Buffer.from(data, "base64")));
shell.onExit(() => process.exit());
