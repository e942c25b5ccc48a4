// The fleet's baseline: answers every call and relays every message, and checks and stores nothing.
import { createServer } from "node:http";
import { createRequire } from "node:module";

const { Server } = createRequire(`${process.env.CONVEYOR_TEST_PROGRAMS}/`)("socket.io");

const sockets = new Map();
let count = 0;
const api = {
  "/api/newCard": () => ({ id: `c${count++}` }),
  "/api/start": ({ card }) => ({ id: card, lease: { token: card, sessionId: card } }),
  "/api/say": ({ card, text }) => sockets.get(card).emit("session:message", { id: String(count++), text }),
  "/api/watchBoard": () => new Promise(() => {}),
};
const http = createServer(async (request, response) => {
  const body = JSON.parse(Buffer.concat(await request.toArray()));
  response.end(JSON.stringify(await api[request.url](body)));
});
http.keepAliveTimeout = 0;
new Server(http, { transports: ["websocket"] }).on("connection", (socket) => {
  sockets.set(socket.handshake.auth.token, socket);
  socket.on("agentSessionService:connectAgent", (_, ack) => ack({ success: true, data: {} }));
  socket.on("agentSessionService:sync", ({ events }, ack) => ack({ success: true, data: { ackedSeq: events.at(-1).seq } }));
});
http.listen(0, "127.0.0.1", () => console.log(JSON.stringify({ url: `http://127.0.0.1:${http.address().port}` })));
