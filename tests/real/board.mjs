// A stock socket.io server that speaks the wire protocol, steered by a test.
// Every event is printed as a JSON line, and every line read is a command.
import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const require = createRequire(`${process.env.CONVEYOR_TEST_PROGRAMS}/`);
const { Server } = require("socket.io");

const PREFIX = "agentSessionService:";
const options = JSON.parse(process.argv[2]);
const tls = options.tls && { key: readFileSync(options.tls.key), cert: readFileSync(options.tls.cert) };
const http = tls ? require("node:https").createServer(tls, serve) : require("node:http").createServer(serve);
const io = new Server(http, { transports: ["websocket"], ...options.server });

const print = (line) => console.log(JSON.stringify(line));
const sockets = new Map();
const acked = new Map();
const revoked = new Set();
const answers = new Map(); // method or tool name -> an ack, "echo" or "silence"
const viewers = new Set(); // sessions whose output is confirmed as it comes
let gitToken; // unset: git is open to all
let pushes = []; // sent again on every connection, until a sync names them

// Git's smart HTTP for the repositories in `options.repositories`. Any other request is accepted.
function serve(request, response) {
  const { pathname, search } = new URL(request.url, "http://board");
  const isGit = pathname.includes(".git/");
  const password = atob(request.headers.authorization?.match(/^Basic (.*)/)?.[1] ?? "").split(":")[1];
  print({ event: isGit ? "git" : "http", session: "", data: { path: pathname, password } });
  if (!isGit) return request.resume().on("end", () => response.end("{}"));
  if (gitToken && password !== gitToken) return response.writeHead(401, { "WWW-Authenticate": "Basic" }).end();
  const env = {
    PATH: process.env.PATH,
    GIT_PROJECT_ROOT: options.repositories,
    GIT_HTTP_EXPORT_ALL: "1",
    REMOTE_USER: "pod",
    REQUEST_METHOD: request.method,
    PATH_INFO: pathname,
    QUERY_STRING: search.slice(1),
    CONTENT_TYPE: request.headers["content-type"],
    HTTP_CONTENT_ENCODING: request.headers["content-encoding"],
  };
  const backend = spawn("git", ["http-backend"], { env });
  request.pipe(backend.stdin).on("error", () => {});
  backend.stdout.toArray().then((chunks) => {
    const output = Buffer.concat(chunks);
    const end = output.indexOf("\r\n\r\n");
    const headers = output.toString("latin1", 0, end).split("\r\n").map((line) => line.split(": "));
    response.writeHead(200, Object.fromEntries(headers)).end(output.subarray(end + 4));
  });
}

io.use((socket, next) => {
  const { token } = socket.handshake.auth;
  const claims = JSON.parse(Buffer.from(token.split(".")[1], "base64url"));
  socket.data.session = claims.sessionId;
  const refused = revoked.has(claims.sessionId) || claims.exp * 1000 < Date.now();
  print({ event: refused ? "refused" : "handshake", session: claims.sessionId, data: { token } });
  next(refused ? Object.assign(new Error("bad token"), { data: { code: 401 } }) : undefined);
});

function answer(method, data, session) {
  const set = answers.get(data.name) ?? answers.get(method);
  if (set === "silence") return undefined;
  if (set === "echo") return { success: true, data: data.arguments };
  if (set) return set;
  if (method === "connectAgent") return { success: true, data: options.welcome };
  if (method !== "sync") return { success: true, data: {} };
  pushes = pushes.filter((push) => push.session !== session || !data.handled.includes(push.data.id));
  for (const event of data.events.filter(({ seq }) => seq > (acked.get(data.stream) ?? 0))) {
    acked.set(data.stream, event.seq);
    print({ event: "stored", session, data: event });
  }
  return { success: true, data: { ackedSeq: acked.get(data.stream) ?? 0 } };
}

io.on("connection", (socket) => {
  const { session } = socket.data;
  sockets.set(session, socket);
  // Before the pod has said hello, as an eager server would.
  for (const push of pushes.filter((push) => push.session === session)) socket.emit(push.event, push.data);
  socket.on("disconnect", () => print({ event: "disconnect", session, data: {} }));
  socket.onAny((event, data, ack) => {
    print({ event: event.replace(PREFIX, ""), session, data });
    if (event === "pty:output" && viewers.has(session)) {
      socket.emit("pty:seen", { offset: data.offset + Buffer.byteLength(data.data, "base64") });
    }
    const reply = event.startsWith(PREFIX) && answer(event.slice(PREFIX.length), data, session);
    if (reply) ack(reply);
  });
});

const commands = {
  push: (push) => (pushes.push(push), commands.emit(push)),
  emit: ({ session, event, data }) => sockets.get(session)?.emit(event, data),
  answer: ({ name, ack }) => answers.set(name, ack),
  dismiss: ({ session }) => sockets.get(session)?.disconnect(),
  answerJson: ({ name, json }) => answers.set(name, JSON.parse(json)),
  keepUp: ({ session }) => viewers.add(session),
  gitToken: ({ token }) => (gitToken = token),
  cut: ({ session }) => sockets.get(session)?.conn.close(),
  revoke: ({ session }) => (revoked.add(session), commands.cut({ session })),
};

createInterface({ input: process.stdin })
  .on("line", (line) => {
    const command = JSON.parse(line);
    commands[command.do](command);
    print({ event: "done", session: "", data: { number: command.number } });
  })
  .on("close", () => process.exit());

http.listen(0, "127.0.0.1", () => print({ event: "listening", session: "", data: { port: http.address().port } }));
