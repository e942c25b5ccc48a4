// The pod beside its peers, as a table. Start it with `benches/run`; arguments pick rows by name.
import { randomBytes } from "node:crypto";
import { writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { bytesWritten, children, cpuSeconds, isRunning, mebibytes, wakeUps } from "./proc.mjs";
import { folder, subjects } from "./subjects.mjs";

const COLUMNS = { ws: "Ours, ws", wss: "Ours, wss", node: "Node", sandboxAgent: "sandbox-agent", ttyd: "ttyd", floor: "Floor" };
const ALL = Object.keys(COLUMNS);
const RELAYS = ALL.filter((name) => name !== "floor");
const PATIENCE_MS = 60_000;
const STOP = ".".charCodeAt();

const median = (samples) => samples.toSorted((a, b) => a - b)[samples.length >> 1];
const map = (figures, change) => Object.fromEntries(Object.entries(figures).map(([name, it]) => [name, change(it, name)]));

async function inTurn(names, job) {
  const results = {};
  for (const name of names) results[name] = await job(name);
  return results;
}

/** Each subject's median over rounds in which they take turns, after some that don't count. */
async function medians(names, { warm, rounds }, sample) {
  const all = [];
  while (all.length < warm + rounds) all.push(await inTurn(names, sample));
  return map(all[0], (_, name) => median(all.slice(warm).map((round) => round[name])));
}

/** A subject whose shell has run `setup`, and is going on to `script`. */
async function session(name, setup = ":", script = ":") {
  let onBytes;
  /** Resolves once `isLast` accepts a chunk of output. */
  const until = (isLast) =>
    new Promise((resolve, reject) => {
      const timer = setTimeout(reject, PATIENCE_MS, new Error(`${name} never relayed what was awaited`));
      onBytes = (bytes) => isLast(bytes) && ((onBytes = undefined), resolve(performance.now()), clearTimeout(timer));
    });
  const subject = await subjects[name]();
  const terminal = await subject.open((bytes) => onBytes?.(bytes));
  // Some drop the keys that come before their shell has started.
  await sleep(200);
  let text = "";
  const announced = until((bytes) => /<\d+>/.test((text += bytes)));
  terminal.type(`${setup}; printf '<%s>' $$; ${script}\n`);
  await announced;
  return { ...subject, ...terminal, until, shell: Number(text.match(/<(\d+)>/)[1]) };
}

const times = (most) => ({ text: `${most} × sandbox-agent`, most, ratio: (ours, all) => ours / all.sandboxAgent });
const HALF_THE_EXCESS = {
  text: "0.5 × its excess over the floor",
  most: 0.5,
  ratio: (ours, { sandboxAgent, floor }) => (ours - floor) / (sandboxAgent - floor),
};

function print(...cells) {
  console.log(`| ${cells.join(" | ")} |`);
}

function row(measure, figures, digits, target) {
  const judged = (name) => {
    const ratio = target.ratio(figures[name], figures);
    return ratio.toFixed(2) + (ratio <= target.most ? "" : " **missed**");
  };
  const verdict = target ? [judged("ws"), judged("wss"), target.text] : ["", "", ""];
  print(measure, ...ALL.map((name) => figures[name]?.toFixed(digits) ?? ""), ...verdict);
}

const rows = {
  async start() {
    const readyMs = async (name) => {
      const subject = await subjects[name]();
      await subject.stop();
      return subject.readyMs;
    };
    // The viewer compiles its own hot paths over the first connections, which is no subject's time.
    row("Start to ready, ms", await medians(RELAYS, { warm: 20, rounds: 15 }, readyMs), 1, times(0.5));
  },

  async idle() {
    const [SETTLE, SECONDS] = [40, 60];
    const all = await inTurn(RELAYS, session);
    await sleep(SETTLE * 1000);
    const before = map(all, ({ pid }) => wakeUps(pid));
    await sleep(SECONDS * 1000);
    const rates = map(all, ({ pid }, name) => (wakeUps(pid) - before[name]) / SECONDS);
    row("Idle RSS with one terminal, MiB", map(all, ({ pid }) => mebibytes(pid, "VmRSS")), 1, times(0.5));
    row("Of that, not shared between processes, MiB", map(all, ({ pid }) => mebibytes(pid, "RssAnon")), 1);
    row("Idle wake-ups a second", rates, 2, { text: "fewer than ttyd", most: 0.99, ratio: (ours, { ttyd }) => ours / ttyd });
    await inTurn(RELAYS, (name) => all[name].stop());
  },

  async echo() {
    const all = await inTurn(ALL, (name) => session(name, "stty raw -echo", "exec cat"));
    const micros = async (name) => {
      await sleep(1);
      const echoed = all[name].until((bytes) => bytes.includes("k"));
      const typed = performance.now();
      all[name].type("k");
      return ((await echoed) - typed) * 1000;
    };
    row("Key echo, median, µs", await medians(ALL, { warm: 500, rounds: 2000 }, micros), 0, HALF_THE_EXCESS);
    await inTurn(ALL, (name) => all[name].stop());
  },

  async relay() {
    const [file, sent] = [`${folder}/text`, Buffer.from(randomBytes(48 * 2 ** 20).toString("base64"))];
    for (let at = 79; at < sent.length; at += 80) sent[at] = 0x0a;
    writeFileSync(file, sent);
    const seconds = async (name) => {
      const subject = await session(name, "stty raw -echo", `read go; cat ${file}; printf .; read end`);
      const [chunks, before] = [[], cpuSeconds(subject.pid)];
      const relayed = subject.until((bytes) => (chunks.push(bytes), bytes.at(-1) === STOP));
      subject.type("\n");
      await relayed;
      const spent = cpuSeconds(subject.pid) - before;
      await subject.stop();
      // Only now, or the check would count against the floor.
      if (Buffer.concat(chunks).subarray(0, -1).equals(sent)) return spent;
      // On a busy machine the viewer can stall for so long that a subject goes on without it.
      console.error(`${COLUMNS[name]} did not deliver every byte, so this round counts as infinite.`);
      return Infinity;
    };
    row("CPU to relay 64 MiB, every byte checked, s", await medians(ALL, { warm: 0, rounds: 5 }, seconds), 2, HALF_THE_EXCESS);
  },

  async flood() {
    const all = await inTurn(RELAYS, async (name) => {
      const subject = await session(name, ":", `read go; yes ${"flood".repeat(15)}`);
      subject.stall();
      subject.type("\n");
      await sleep(4000);
      const [program] = children(subject.shell);
      const written = bytesWritten(program);
      await sleep(1000);
      const [runsOn, peak] = [bytesWritten(program) > written, mebibytes(subject.pid, "VmHWM")];
      subject.type("\x03");
      await sleep(2000);
      const held = [runsOn, !isRunning(program)];
      await subject.stop();
      return { peak, held };
    });
    row("Peak RSS in a flood with a stalled viewer, MiB", map(all, ({ peak }) => peak), 1, times(0.4));
    const words = map(all, ({ held }) => held.map((holds) => (holds ? "yes" : "no")).join(", "));
    const judged = (name) => (words[name] === "yes, yes" ? "" : "**missed**");
    print("In that flood: the program runs on, Ctrl-C works", ...ALL.map((name) => words[name]), judged("ws"), judged("wss"), "yes, yes");
  },
};

print("Measure", ...Object.values(COLUMNS), "Ratio, ws", "Ratio, wss", "Target");
console.log(`${"|---".repeat(ALL.length + 4)}|`);
for (const name of process.argv.slice(2)) await rows[name]();
process.exit();
