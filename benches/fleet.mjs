// One board under a fleet's load, beside a bare Node socket.io server that stores nothing.
// Start it with `benches/run fleet`. FLEET_SESSIONS, FLEET_SECONDS and FLEET_PAGES change the load.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, statSync } from "node:fs";
import { Agent, request } from "node:http";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const { io } = createRequire(`${process.env.CONVEYOR_TEST_PROGRAMS}/`)("socket.io-client");

const SESSIONS = Number(process.env.FLEET_SESSIONS ?? 2000);
const SECONDS = Number(process.env.FLEET_SECONDS ?? 60);
const PAGES = Number(process.env.FLEET_PAGES ?? 0);
const PUSHES_A_SECOND = 50;
const TOKEN = "token-for-the-benchmark";
// Not the system's temporary folder, which may be memory and would make a sync free.
const folder = mkdtempSync(`${process.env.CONVEYOR_TEST_PROGRAMS}/fleet-`);
const agent = new Agent({ keepAlive: true });

const range = (count) => [...Array(count).keys()];
const percentile = (samples, share) => samples.toSorted((a, b) => a - b)[Math.floor(samples.length * share)];

/** `work` for each item, sixteen at a time. */
async function each(items, work) {
  const [results, next] = [[], items.entries()];
  const worker = async () => {
    for (const [at, item] of next) results[at] = await work(item);
  };
  await Promise.all(range(16).map(worker));
  return results;
}

class Server {
  static async start(program, args) {
    const { PATH, CONVEYOR_TEST_PROGRAMS } = process.env;
    const own = { HOME: folder, CONVEYOR_STATE_DIR: `${folder}/state`, CONVEYOR_PROJECT_TOKEN: TOKEN };
    const env = { PATH, CONVEYOR_TEST_PROGRAMS, ...own };
    const child = spawn(program, args, { env, stdio: ["ignore", "pipe", "inherit"] });
    process.on("exit", () => child.kill());
    const [line] = await once(createInterface(child.stdout), "line");
    return Object.assign(new Server(), { child, url: JSON.parse(line).url });
  }

  async api(name, body) {
    const options = { method: "POST", agent, headers: { authorization: `Bearer ${TOKEN}` } };
    const [response] = await once(request(`${this.url}/api/${name}`, options).end(JSON.stringify(body)), "response");
    const text = Buffer.concat(await response.toArray()).toString();
    if (response.statusCode !== 200) throw new Error(`${name}: ${text}`);
    return JSON.parse(text);
  }

  proc(file, pattern) {
    return readFileSync(`/proc/${this.child.pid}/${file}`, "utf8").match(pattern).slice(1).map(Number);
  }

  cpuSeconds() {
    const [user, system] = this.proc("stat", /\) (?:\S+ ){11}(\d+) (\d+)/);
    return (user + system) / 100;
  }

  writtenMiB = () => this.proc("io", /\nwrite_bytes: (\d+)/)[0] / 2 ** 20;
  peakMiB = () => this.proc("status", /VmHWM:\s+(\d+)/)[0] / 1024;

  async kill() {
    this.child.kill("SIGKILL");
    await once(this.child, "exit");
  }
}

/** A pod as the board sees it: one call in flight, and whatever has piled up goes in the next. */
class Pod {
  seq = 0;
  events = [];
  handled = [];
  activities = 0;

  static async connect(server, { id, lease }, tally) {
    const socket = io(server.url, { transports: ["websocket"], forceNew: true, auth: { token: lease.token } });
    const pod = Object.assign(new Pod(), { card: id, session: lease.sessionId, socket, tally });
    socket.on("session:message", ({ id, text }) => {
      tally.pushes.push(performance.now() - Number(text));
      pod.handled.push(id);
    });
    await pod.call("connectAgent", { boot: "one" });
    return pod;
  }

  async call(method, body) {
    const ack = await this.socket.emitWithAck(`agentSessionService:${method}`, { sessionId: this.session, ...body });
    if (!ack.success) throw new Error(`${method}: ${ack.error}`);
  }

  /** Mostly tool calls. One event in ten begins or ends a turn, which the board has more to do about. */
  report(beat) {
    const status = { 0: { status: "idle" }, 1: { status: "working", role: "builder" } }[beat % 20];
    const activity = { type: "activity", name: "Bash", detail: `cargo test --test e2e case_${beat} -- --nocapture` };
    this.activities += status ? 0 : 1;
    this.events.push({ seq: ++this.seq, ...(status ? { type: "status", ...status } : activity) });
    this.sending ??= this.send();
  }

  async send() {
    while (this.events.length > 0) {
      const began = performance.now();
      await this.call("sync", { stream: "one", events: this.events.splice(0), handled: this.handled.splice(0) });
      this.tally.acks.push(performance.now() - began);
    }
    this.sending = null;
  }
}

/** Calls `act` evenly, whether or not earlier calls have been answered. */
async function steadily(perSecond, act) {
  const [began, total, acts] = [performance.now(), perSecond * SECONDS, []];
  while (acts.length < total) {
    const due = Math.min(total, ((performance.now() - began) * perSecond) / 1000);
    while (acts.length < due) acts.push(act(acts.length));
    await sleep(1);
  }
  await Promise.all(acts);
}

async function load(server) {
  const tally = { pushes: [], acks: [] };
  const pods = await each(range(SESSIONS), async (number) => {
    const card = await server.api("newCard", { text: `Card ${number} of the fleet`, plan: "A step.\n".repeat(250) });
    return Pod.connect(server, await server.api("start", { card: card.id }), tally);
  });
  // In the order that they were made, neighbours would share the database's pages.
  const turns = new Map(pods.map((pod) => [pod, Math.random()]));
  pods.sort((a, b) => turns.get(a) - turns.get(b));
  let isOver = false;
  const page = async () => {
    for (let after = -1; !isOver; ) after = (await server.api("watchBoard", { after })).cursor;
  };
  for (const _ of range(PAGES)) page().catch(() => {});

  const [cpu, written, began] = [server.cpuSeconds(), server.writtenMiB(), performance.now()];
  const say = (card) => server.api("say", { card, text: String(performance.now()) });
  await Promise.all([
    steadily(SESSIONS, (count) => pods[count % SESSIONS].report(Math.floor(count / SESSIONS) + (count % SESSIONS))),
    steadily(PUSHES_A_SECOND, () => say(pods[Math.floor(Math.random() * SESSIONS)].card)),
  ]);
  await Promise.all(pods.map((pod) => pod.sending));
  const seconds = (performance.now() - began) / 1000;
  const figures = {
    "Push, median, ms": percentile(tally.pushes, 0.5),
    "Push, p99, ms": percentile(tally.pushes, 0.99),
    "Event confirmed, p99, ms": percentile(tally.acks, 0.99),
    "Peak RSS, MiB": server.peakMiB(),
    "CPU, % of one core": ((server.cpuSeconds() - cpu) / seconds) * 100,
    "CPU for each event, µs": ((server.cpuSeconds() - cpu) * 1e6) / (SESSIONS * SECONDS),
    "Disk writes, MiB a second": (server.writtenMiB() - written) / seconds,
  };
  await sleep(1000);
  isOver = true;
  for (const pod of pods) pod.socket.close();
  await server.kill();
  return { pods, figures: { ...figures, "Pushes lost": PUSHES_A_SECOND * SECONDS - tally.pushes.length } };
}

/** Asks a board that was killed and started again. */
async function eventsLost(server, pods) {
  const lost = await each(pods, async ({ card, activities }) => {
    const stored = [];
    for (let page; (page = await server.api("timeline", { card, after: stored.at(-1)?.cursor ?? 0 })).length; ) {
      stored.push(...page);
    }
    return Math.abs(activities - stored.filter(({ event }) => event.type === "activity").length);
  });
  await server.kill();
  return lost.reduce((sum, count) => sum + count);
}

process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));
const repo = `${folder}/repo`;
execFileSync("git", ["init", "--quiet", repo]);
const author = ["-c", "user.name=Bench", "-c", "user.email=bench@example.invalid", "-c", "commit.gpgsign=false"];
execFileSync("git", ["-C", repo, ...author, "commit", "--quiet", "--allow-empty", "--message=Start"]);
const serve = ["serve", "--json", "--launcher=none", "--listen=127.0.0.1:0", `--repo=${repo}`];
const board = () => Server.start(process.env.CONVEYOR_TEST_BINARY, serve);

const ours = await load(await board());
const lost = await eventsLost(await board(), ours.pods);
const bytes = statSync(`${folder}/state/board/board.db`).size;
const bare = await load(await Server.start(process.execPath, [new URL("fleet-peer.mjs", import.meta.url).pathname]));

console.log(`| ${SESSIONS} sessions for ${SECONDS} s | conveyor-agent | Node, storing nothing |\n|---|---|---|`);
for (const [name, figure] of Object.entries(ours.figures)) {
  console.log(`| ${name} | ${+figure.toFixed(1)} | ${+bare.figures[name].toFixed(1)} |`);
}
console.log(`| Events lost, after kill -9 | ${lost} | all |\n| Database, MiB | ${(bytes / 2 ** 20).toFixed(1)} | |`);
process.exit(lost + ours.figures["Pushes lost"] > 0 ? 1 : 0);
