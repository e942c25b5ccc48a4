// Prints a linker script that gathers the functions which pods run. Start it with `benches/order`.
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

import { certificate, folder, pod, surroundings } from "./peers/subjects.mjs";

const BINARY = process.env.CONVEYOR_TEST_BINARY;
const PAST_A_HEARTBEAT_MS = 35_000;

/** The functions that `scene` has a daemon, a `tool` call or a hook run. It is given the command. */
async function trace(scene) {
  const traces = mkdtempSync(`${folder}/traces-`);
  await scene([
    // Valgrind knows no Landlock.
    ...["env", "CONVEYOR_SANDBOX=container", "valgrind", "--quiet", "--tool=callgrind", "--demangle=no"],
    ...["--compress-strings=no", "--show-below-main=yes", `--callgrind-out-file=${traces}/%p`],
    ...["--trace-children=yes", "--trace-children-skip=/bin/*,/usr/*", BINARY],
  ]);
  const texts = readdirSync(traces).map((name) => readFileSync(`${traces}/${name}`, "latin1"));
  const ofPods = texts.filter((text) => /^cmd: +\S+( (tool|hook)\b.*)?$/m.test(text));
  if (ofPods.length === 0) throw new Error("no pod left a trace");
  return ofPods.flatMap((text) => [...text.matchAll(/^fn=([^'\n]+)/gm)].map(([, name]) => name));
}

const shell = (tls) => async (command) => {
  const subject = await (await pod(command, tls))();
  const terminal = await subject.open(() => {});
  terminal.type("ls /; head -c 2000000 /dev/zero\n");
  await sleep(PAST_A_HEARTBEAT_MS);
  await subject.stop("SIGTERM");
};
const card = ([program, ...args]) => execFileSync(program, [...args, "demo"], { ...surroundings(), stdio: "ignore" });

const scenes = { "Every pod": shell(), "A card's work": card, TLS: shell(certificate()) };

// A section is named after its function. The hash in a Rust name changes with the compiler and the lock file.
const SECTION = /:\((\.(?:text|rodata)\.(?:unlikely\.|startup\.)?([\w$.]+))\)$/gm;
const pattern = (section) => section.replace(/17h[0-9a-f]{16}E.*/, "17h*").replace(/Cs\w+?_/g, "Cs*_").replace(/\.\d+$/, "*");
const sections = [...readFileSync(process.argv[2], "latin1").matchAll(SECTION)];

const names = Object.keys(scenes);
const traced = [];
for (const scene of Object.values(scenes)) traced.push(new Set(await trace(scene)));

/** Prints those of `lines` that are not placed yet. */
const placed = new Set();
function place(title, lines) {
  const fresh = lines.filter((it) => !placed.has(it) && placed.add(it));
  if (fresh.length > 0) console.log(`/* ${title} */\n*(\n${fresh.sort().join("\n")}\n)`);
}

// Instances of a generic function differ only by their hashes, and a pod runs few of them.
const instances = new Map();
for (const [, section] of sections) instances.set(pattern(section), (instances.get(pattern(section)) ?? 0) + 1);
const nameOf = (section) => (instances.get(pattern(section)) > 1 ? section : pattern(section));

console.log("/* Written by benches/order. A name that is gone or missing costs some memory and nothing else. */");
for (const kind of [".text", ".rodata"]) {
  const isUsed = (functions) => ([, section, name]) => section.startsWith(kind) && functions.has(name);
  const used = traced.map((functions) => sections.filter(isUsed(functions)).map(([, section]) => section));
  console.log(`SECTIONS { ${kind}.hot : {`);
  names.forEach((name, at) => place(name, used[at].map(nameOf)));
  names.forEach((name, at) => place(`${name}, in a build with other hashes`, used[at].map(pattern)));
  console.log(`} } INSERT BEFORE ${kind};`);
}
process.exit();
