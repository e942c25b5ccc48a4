// Times every command, tool, route and page view on a large input and on a tenth of it, so a growth
// above 10 is faster than the input's. Start it with `benches/run wide`. WIDE_INPUTS picks inputs by
// name, and WIDE_ALL=1 gives even the quickest a row of their own.
import { readFileSync } from "node:fs";
import { attachment, transcript } from "./bulk.mjs";
import { cards } from "./cards.mjs";
import { files } from "./files.mjs";
import { packs, pulls } from "./packs.mjs";
import { Stopwatch } from "./stopwatch.mjs";

const INPUTS = [
  [cards, "5,000 cards, a chat of 10,000 lines"],
  [files, "200,000 files"],
  [packs, "A pack or a queue of 50"],
  [pulls, "200 open pull requests"],
  [transcript, "A 100 MB transcript"],
  [attachment, "A 25 MB attachment"],
];
/** Whatever takes fewer milliseconds than this on the large input shares one row. */
const QUICK = process.env.WIDE_ALL ? 0 : 20;

const picked = process.env.WIDE_INPUTS?.split(" ");
const timed = new Set();
const ms = (time) => time.toFixed(time < 10 ? 1 : 0);

console.log("| Measure | A tenth of it, ms | Large input, ms | Growth |\n|---|---|---|---|");
for (const [measure, title] of INPUTS.filter(([{ name }]) => picked?.includes(name) ?? true)) {
  const [small, large] = [new Stopwatch(), new Stopwatch()];
  (await measure(small, 1)).close();
  (await measure(large, 10)).close();
  const rows = [...large.samples.keys()].map((name) => [name, small.median(name), large.median(name)]);
  rows.sort((a, b) => b[2] - a[2]);
  console.log(`| **${title}** | | | |`);
  for (const [name, before, after] of rows.filter((row) => row[2] >= QUICK)) {
    console.log(`| ${name} | ${ms(before)} | ${ms(after)} | ${(after / before).toFixed(1)} |`);
  }
  const quick = rows.filter((row) => row[2] < QUICK);
  const most = (column) => `≤ ${ms(Math.max(...quick.map((row) => row[column])))}`;
  if (quick.length) console.log(`| ${quick.map(([name]) => name).sort().join(", ")} | ${most(1)} | ${most(2)} | |`);
  for (const [name] of rows) timed.add(name.split("`")[1]?.replace(/^(tool |\/api\/)/, ""));
}

// So that a new route or tool is not left out.
const source = (file) => readFileSync(new URL(`../../src/protocol/${file}`, import.meta.url), "utf8");
const names = [...(source("api.rs") + source("tools.rs")).matchAll(/^ {4}"(\w+)"(?::| =>) [A-Z]/gm)];
const untimed = picked ? [] : names.map(([, name]) => name).filter((name) => !timed.has(name));
if (untimed.length) console.error(`Not timed: ${untimed.join(", ")}. Add them under benches/wide.`);
process.exit(untimed.length ? 1 : 0);
