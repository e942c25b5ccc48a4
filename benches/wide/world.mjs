// A scratch home, a checkout and its remote, with an environment that has nothing of the machine's.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { Agent, request } from "node:http";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

export const TOKEN = "token-for-the-benchmark";
export const range = (count) => [...Array(count).keys()];
const BINARY = process.env.CONVEYOR_TEST_BINARY;
const PATIENCE = 300_000;

const worlds = new Set();
process.on("exit", () => worlds.forEach((world) => world.close()));
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

export async function until(what, look) {
  for (const began = performance.now(); performance.now() - began < PATIENCE; await sleep(5)) {
    const found = await look();
    if (found) return found;
  }
  throw new Error(`never saw ${what}`);
}

export class World {
  /** In memory, since some disks take minutes to delete 200,000 files. */
  constructor(config = "", files = 0) {
    this.root = mkdtempSync(`${process.env.BENCH_DIR ?? "/dev/shm"}/conveyor-bench-`);
    worlds.add(this);
    const [home, repo, tmp, bin] = ["home", "repo", "tmp", "bin"].map((name) => `${this.root}/${name}`);
    for (const folder of [home, repo, tmp, bin]) mkdirSync(folder);
    this.repo = repo;
    this.env = {
      PATH: `${bin}:/usr/bin:/bin`,
      HOME: home,
      TMPDIR: tmp,
      WORLD: this.root,
      GIT_CONFIG_NOSYSTEM: "1",
      CONVEYOR_STATE_DIR: `${this.root}/state`,
    };
    writeFileSync(`${home}/.gitconfig`, "[user]\nname = Bench\nemail = bench@example.invalid\n");
    this.sh("git init -q --bare -b main ../origin.git");
    const sources = range(files).map((n) => [`d${n % 50}/d${n % 2000}/f${n}`, `file ${n}\n`]);
    this.commit([["main", [["conveyor.toml", config], ...sources]]]);
    // Files as new as the index would be read again by each `git status`.
    this.sh(`git clone -q ../origin.git .; ${files ? "sleep 1; git status" : ""}`);
  }

  sh(script, input) {
    const options = { cwd: this.repo, env: this.env, input, encoding: "utf8", maxBuffer: Infinity };
    return execFileSync("sh", ["-ec", script], options).trim();
  }

  /** Gives each branch of the remote a commit with these files, on top of `from`. */
  commit(branches, from) {
    const file = ([path, text]) => `M 644 inline ${path}\ndata ${text.length}\n${text}\n`;
    const head = `committer Bench <bench@example.invalid> 0 +0000\ndata 5\nFiles\n${from ? `from ${from}^0\n` : ""}`;
    const stream = branches.map(([branch, files]) => `commit refs/heads/${branch}\n${head}${files.map(file).join("")}`);
    this.sh("git -C ../origin.git fast-import --quiet", stream.join(""));
  }

  /** `ended` gives its output, if it exits with `code`. */
  start(args, { code = 0, env, input } = {}) {
    const child = spawn(BINARY, args, { cwd: this.repo, env: { ...this.env, ...env } });
    const [stdout, stderr] = [[], []];
    child.stdout.on("data", (chunk) => stdout.push(chunk));
    child.stderr.on("data", (chunk) => stderr.push(chunk));
    child.stdin.end(input);
    child.ended = once(child, "close").then(([got]) => {
      if (got === code || child.killed || !worlds.has(this)) return Buffer.concat(stdout);
      throw new Error(`${args.join(" ")} exited with ${got}:\n${Buffer.concat([...stdout, ...stderr])}`);
    });
    return child;
  }

  run = (args, options) => this.start(args, options).ended;
  json = async (args, options) => JSON.parse(await this.run([...args, "--json"], options));

  /** From here on, commands use this board. */
  async serve(...args) {
    delete this.env.CONVEYOR_API_URL;
    this.env.CONVEYOR_PROJECT_TOKEN = TOKEN;
    const child = this.start(["serve", "--json", "--listen=127.0.0.1:0", ...args]);
    const [line] = await once(createInterface(child.stdout), "line");
    this.env.CONVEYOR_API_URL = JSON.parse(line).url;
    return new Board(this, child);
  }

  close() {
    worlds.delete(this);
    for (const pid of readdirSync("/proc").filter(Number)) {
      try {
        if (readFileSync(`/proc/${pid}/environ`).includes(`WORLD=${this.root}\0`)) process.kill(+pid, "SIGKILL");
      } catch {} // It has ended, or is another user's.
    }
    rmSync(this.root, { recursive: true, force: true, maxRetries: 5 });
  }
}

class Board {
  #agent = new Agent({ keepAlive: true });

  constructor(world, child) {
    Object.assign(this, { world, child, url: world.env.CONVEYOR_API_URL });
  }

  async http(method, route, body, token = TOKEN) {
    const options = { method, agent: this.#agent, headers: { authorization: `Bearer ${token}` } };
    const [response] = await once(request(this.url + route, options).end(body), "response");
    const reply = Buffer.concat(await response.toArray());
    if (response.statusCode !== 200) throw new Error(`${route}: ${reply}`);
    return reply;
  }

  api = async (name, body = {}) => JSON.parse(await this.http("POST", `/api/${name}`, JSON.stringify(body)));

  async waitFor(card, holds) {
    for (let after = -1, began = performance.now(); ; ) {
      const view = await this.api("watchCard", { card, after });
      if (holds(view)) return view;
      if (performance.now() - began > PATIENCE) throw new Error(`never saw ${holds} in ${JSON.stringify(view)}`);
      after = view.version;
    }
  }

  /** A pod on a new machine, for a board that launches none. */
  async pod(card, env) {
    const machine = mkdtempSync(`${this.world.root}/pod-`);
    const own = { CONVEYOR_WORKSPACE: `${machine}/workspace`, CONVEYOR_STATE_DIR: `${machine}/state` };
    const started = await this.world.json(["card", "start", card]);
    const all = { ...started.env, ...own, CONVEYOR_PROJECT_TOKEN: undefined, ...env };
    return Object.assign(this.world.start([], { env: all }), { machine });
  }

  /** From here on, commands embed the board. */
  async stop() {
    this.child.kill();
    await this.child.ended;
    delete this.world.env.CONVEYOR_API_URL;
  }
}

export const isOver = ({ sessions }) => sessions.every(({ live }) => !live);
export const isIdle = ({ sessions, queue }) => queue.length === 0 && sessions.at(-1)?.state.status === "idle";
