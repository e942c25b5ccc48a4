// Each subject puts one `sh -l` on a terminal for this process, the viewer, to type into and read.
//
// `start()` gives its `pid`, `readyMs`, `stop()` and `open(onBytes)`. That gives `type(keys)` and `stall()`.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { createRequire } from "node:module";
import net from "node:net";
import { tmpdir } from "node:os";
import { fileURLToPath } from "node:url";

const { CONVEYOR_TEST_PROGRAMS: PROGRAMS, CONVEYOR_TEST_BINARY: BINARY } = process.env;
const require = createRequire(`${PROGRAMS}/`);
const [{ Server }, WebSocket, pty] = ["socket.io", "ws", "node-pty"].map(require);

const LOOPBACK = "127.0.0.1";
const SHELL = ["/bin/sh", "-l"];
const SIZE = { cols: 120, rows: 40 };
const SANDBOX_AGENT = `${PROGRAMS}/node_modules/@sandbox-agent/cli-linux-${process.arch}/bin/sandbox-agent`;
const TTYD = `${PROGRAMS}/conda/bin/ttyd`;

// A file that has just been written is cached in large pieces, which a process then maps whole. So
// each program is first read from the disk, as on a new machine.
for (const program of [BINARY, SANDBOX_AGENT, TTYD]) {
  execFileSync("sync", [program]);
  execFileSync("dd", [`if=${program}`, "iflag=nocache", "count=0", "status=none"]);
}

export const folder = mkdtempSync(`${tmpdir()}/conveyor-peers-`);
const running = new Set();
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));
process.on("exit", () => {
  for (const child of running) child.kill("SIGKILL");
  rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
});

/** A scratch home, and nothing of the machine's environment. */
export function surroundings(more) {
  const home = mkdtempSync(`${folder}/home-`);
  return { cwd: home, env: { PATH: "/usr/bin:/bin", HOME: home, TMPDIR: home, SHELL: SHELL[0], ...more } };
}

async function launch([program, ...args], env, ready) {
  const options = { ...surroundings(env), stdio: "ignore" };
  const began = performance.now();
  const child = spawn(program, args, options);
  running.add(child);
  const ended = once(child, "exit").then(() => {
    if (running.has(child)) throw new Error(`${program} ended by itself`);
  });
  await ready();
  const stop = (signal = "SIGKILL") => (running.delete(child), child.kill(signal), ended);
  return { pid: child.pid, readyMs: performance.now() - began, stop };
}

async function listen(server) {
  await once(server.listen(0, LOOPBACK), "listening");
  return server.address().port;
}

/** Trusted through a folder of its own, so that a pod still loads the system's certificates. */
export function certificate() {
  const trusted = mkdtempSync(`${folder}/trusted-`);
  const [key, cert] = [`${folder}/key`, `${trusted}/board.pem`];
  const kind = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "1"];
  const name = ["-subj", "/CN=board", "-addext", `subjectAltName=IP:${LOOPBACK}`];
  execFileSync("openssl", ["req", "-x509", ...kind, ...name, "-keyout", key, "-out", cert], { stdio: "ignore" });
  execFileSync("openssl", ["rehash", trusted]);
  return { key: readFileSync(key), cert: readFileSync(cert), trusted };
}

/** A pod dials the viewer, which is a stock socket.io server that confirms every frame. */
export async function pod(command, tls) {
  const server = tls ? https.createServer(tls) : http.createServer();
  const io = new Server(server, { transports: ["websocket"] });
  const url = `${tls ? "https" : "http"}://${LOOPBACK}:${await listen(server)}`;
  io.on("connection", (socket) => {
    const answer = (method, data) =>
      socket.on(`agentSessionService:${method}`, (call, ack) => ack({ success: true, data: data(call) }));
    socket.greeted = once(socket, "agentSessionService:connectAgent");
    answer("connectAgent", () => ({}));
    answer("sync", ({ events }) => ({ ackedSeq: events.at(-1)?.seq ?? 0 }));
  });
  const claims = { sessionId: "bench", taskId: "bench", mode: "shell", exp: Math.floor(Date.now() / 1000) + 86400 };
  const token = [{ alg: "HS256" }, claims, "unsigned"].map((it) => Buffer.from(JSON.stringify(it)).toString("base64url"));
  const env = {
    CONVEYOR_API_URL: url,
    CONVEYOR_TASK_TOKEN: token.join("."),
    CONVEYOR_MODE: "shell",
    CONVEYOR_TEST_PROGRAMS: PROGRAMS,
    SSL_CERT_DIR: tls?.trusted,
  };
  return async () => {
    let socket;
    const started = await launch(command, env, async () => ([socket] = await once(io, "connection")));
    const open = async (onBytes) => {
      await socket.greeted;
      socket.on("pty:output", ({ offset, data }) => {
        const bytes = Buffer.from(data, "base64");
        onBytes(bytes);
        socket.emit("pty:seen", { offset: offset + bytes.length });
      });
      socket.emit("pty:watch", { offset: 0 });
      return {
        type: (keys) => socket.emit("pty:input", { data: btoa(keys) }),
        stall: () => socket.conn.transport.socket.pause(),
      };
    };
    return { ...started, open };
  };
}

const nap = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

async function firstAnswer(port, path) {
  for (;;) {
    const socket = net.connect(port, LOOPBACK);
    socket.write(`GET ${path} HTTP/1.1\r\nhost: ${LOOPBACK}\r\n\r\n`);
    try {
      return await once(socket, "data");
    } catch {
      nap(0.1);
    } finally {
      socket.destroy();
    }
  }
}

/** A server is dialled by the viewer. */
function server(command, path, open) {
  return async () => {
    const probe = net.createServer();
    const port = await listen(probe);
    await once(probe.close(), "close");
    const started = await launch(command(`${port}`), {}, () => firstAnswer(port, path));
    return { ...started, open: (onBytes) => open(`${LOOPBACK}:${port}`, onBytes) };
  };
}

async function webSocket(url, protocols, onBinary) {
  const socket = new WebSocket(url, protocols, { perMessageDeflate: false });
  socket.on("message", (message, isBinary) => isBinary && onBinary(message));
  await once(socket, "open");
  return socket.on("error", () => {}); // A subject is stopped with no goodbye.
}

const sandboxAgent = server(
  (port) => [SANDBOX_AGENT, "server", "--no-token", "--no-telemetry", "--host", LOOPBACK, "--port", port],
  "/v1/health",
  async (host, onBytes) => {
    const body = JSON.stringify({ command: SHELL[0], args: SHELL.slice(1), tty: true, interactive: true });
    const headers = { "content-type": "application/json" };
    const { id } = await (await fetch(`http://${host}/v1/processes`, { method: "POST", headers, body })).json();
    const socket = await webSocket(`ws://${host}/v1/processes/${id}/terminal/ws`, [], onBytes);
    return { type: (keys) => socket.send(JSON.stringify({ type: "input", data: keys })), stall: () => socket.pause() };
  },
);

const ttyd = server(
  (port) => [TTYD, "--writable", "--interface", LOOPBACK, "--port", port, ...SHELL],
  "/token",
  async (host, onBytes) => {
    // A message's first byte is its kind, and "0" is the terminal's data.
    const socket = await webSocket(`ws://${host}/ws`, ["tty"], (it) => it[0] === 0x30 && onBytes(it.subarray(1)));
    socket.send(JSON.stringify({ columns: SIZE.cols, rows: SIZE.rows }));
    return { type: (keys) => socket.send(Buffer.from(`0${keys}`)), stall: () => socket.pause() };
  },
);

/** The viewer reads the terminal itself. */
async function floor() {
  let shell;
  const open = async (onBytes) => {
    shell = pty.spawn(SHELL[0], SHELL.slice(1), { ...surroundings(), ...SIZE, encoding: null });
    shell.onData(onBytes);
    return { type: (keys) => shell.write(keys) };
  };
  return { pid: process.pid, open, stop: async () => shell?.kill() };
}

export const subjects = {
  ws: await pod([BINARY]),
  wss: await pod([BINARY], certificate()),
  node: await pod([process.execPath, fileURLToPath(new URL("node-pod.mjs", import.meta.url))]),
  sandboxAgent,
  ttyd,
  floor,
};
