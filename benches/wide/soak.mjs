// One pod through 1,000 turns and 500 cuts of its link. Start it with `benches/run soak`.
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { connect, createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { children, mebibytes } from "../peers/proc.mjs";
import { isIdle, range, until, World } from "./world.mjs";

const TURNS = Number(process.env.SOAK_TURNS ?? 1000);
/** The first tenth fills the caches and the scrollback. */
const MARKS = [TURNS / 10, TURNS / 2, TURNS];
const AGENT = `cat $CONVEYOR_PROMPT_FILE >notes; yes "$(seq -s ' ' 30)" | head -c 20000
  conveyor-agent tool post_to_chat '{"message": "Noted."}'`;

const world = new World();
const board = await world.serve("--launcher=none");
const sockets = new Set();
const relay = createServer({ noDelay: true }, (near) => {
  const far = connect({ port: new URL(board.url).port, host: "127.0.0.1", noDelay: true });
  for (const [from, to] of [[near, far], [far, near]]) {
    sockets.add(from.on("error", () => {}).on("close", () => sockets.delete(from) && to.destroy()));
    from.pipe(to);
  }
});
await once(relay.listen(0, "127.0.0.1"), "listening");
const { id: card } = await board.api("newCard", { text: "Soak", mode: "chat" });
const pod = await board.pod(card, {
  CONVEYOR_API_URL: `http://127.0.0.1:${relay.address().port}`,
  CONVEYOR_AGENT_COMMAND: AGENT,
});
await board.waitFor(card, isIdle);

const kibibytes = (folder) => parseInt(world.sh(`du -sk ${folder}`));
const descriptors = (pid) => readdirSync(`/proc/${pid}/fd`).length;
const counter = async (pattern) => Number((await board.http("GET", "/metrics")).toString().match(pattern)[1]);
const greetings = () => counter(/"connectAgent",code="200"} (\d+)/);

async function sample() {
  // The snapshot follows the turn.
  await sleep(1000);
  return {
    Reconnects: (await greetings()) - 1,
    "Pod's RSS, MiB": mebibytes(pod.pid, "VmRSS").toFixed(1),
    "Of that, heap and stack, MiB": mebibytes(pod.pid, "RssAnon").toFixed(1),
    "Pod's descriptors": descriptors(pod.pid),
    "Pod's child processes": children(pod.pid).filter(Boolean).length,
    "Pod's state and temporary files, KiB": kibibytes(`${pod.machine}/state`) + kibibytes(world.env.TMPDIR),
    "Pod's checkout, KiB": kibibytes(`${pod.machine}/workspace`),
    "Board's RSS, MiB": mebibytes(board.child.pid, "VmRSS").toFixed(1),
    "Board's descriptors": descriptors(board.child.pid),
    "Board's files, with the card's history, KiB": kibibytes(`${world.root}/state`),
  };
}

const [samples, times] = [[], []];
for (const turn of range(TURNS).map((n) => n + 1)) {
  const began = performance.now();
  await board.api("say", { card, text: `Message ${turn}.` });
  await board.waitFor(card, isIdle);
  if (turn % 2 === 0) {
    times.push(performance.now() - began);
    sockets.forEach((socket) => socket.destroy());
    await until("the pod's return", async () => (await greetings()) > turn / 2);
  }
  if (MARKS.includes(turn)) {
    const recent = times.slice(-TURNS / 20).sort((a, b) => a - b);
    samples.push({ ...(await sample()), "A turn, median, ms": recent[recent.length >> 1].toFixed(1) });
  }
}

const { chat } = await board.api("showCard", { card });
const posts = chat.filter(({ text }) => text === "Noted.").length;
console.log(`| After this many turns | ${MARKS.join(" | ")} |\n|---|---|---|---|`);
for (const name in samples[0]) console.log(`| ${name} | ${samples.map((sample) => sample[name]).join(" | ")} |`);
console.log(`| Turns lost or repeated | | | ${Math.abs(TURNS + 1 - posts)} |`);
process.exit(posts === TURNS + 1 ? 0 : 1);
