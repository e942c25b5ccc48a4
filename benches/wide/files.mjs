// A large repository: whatever runs git in a checkout.
import { writeFileSync } from "node:fs";
import { puppet } from "./agent.mjs";
import { isIdle, World } from "./world.mjs";

const APPROVE = `conveyor-agent tool submit_review '{"verdict": "approve", "body": "Good."}'`;
const AGENT = `case $CONVEYOR_ROLE in review | qa) ${APPROVE} ;; *) echo done >$CONVEYOR_TASK_ID; echo done >done ;; esac`;

export async function files(watch, scale) {
  const world = new World('gates = ["true"]', 20_000 * scale);
  const turnOf = await puppet(world);
  const command = (words, more, options) => watch.command(world, words, more, options);
  await command("doctor");
  await command("card new", ["Own"]);
  for (const words of ["ask", "audit"]) await command(words, ["Why?", "--agent-command", "echo Because."]);
  await ownAgent(watch, world);
  await endings(watch, world, turnOf);
  await subagents(watch, world, turnOf);
  await command("worktree list");
  await command("worktree clean");
  await factory(watch, world);
  await command("run", ["Do it", "--mode", "building", "--agent-command", AGENT]);
  await command("run --until merged", ["Merge it", "--mode", "building", "--agent-command", AGENT]);
  await pod(watch, world, turnOf);
  return world;
}

async function ownAgent(watch, world) {
  const started = await watch.ownTool(world, "start_task", { task_id: "own" });
  world.sh(`{ ${started.switch}; } 2>&1; echo own >own; git add own; git commit -qm Own; git push -q origin HEAD`);
  await watch.ownTool(world, "create_pull_request", { task_id: "own", title: "Own", body: "It is built." });
  world.sh("git switch -q main");
}

/** The ends of a card that are not a pull request. */
async function endings(watch, world, turnOf) {
  for (const [name, input, code] of [
    ["report_blocked", { reason: "It is unclear.", question: "Which?" }, 4],
    ["force_update_task_status", { status: "Complete" }, 0],
  ]) {
    const run = world.run(["run", "End", "--mode", "building"], { code });
    const turn = await turnOf("builder");
    await turn.tool("post_to_chat", { message: "An answer." });
    await watch.tool(turn, name, input);
    turn.end();
    await run;
  }
}

async function subagents(watch, world, turnOf) {
  const run = world.run(["run", "Delegate", "--mode", "building"]);
  let parent = await turnOf("builder");
  const { id } = await watch.tool(parent, "subagent", { task: "Write.", worktree: { branch: "side" } });
  let child = await watch.time("A subagent's worktree, until its agent runs", () => turnOf("subagent"));
  await child.sh("echo side >side; git add side; git commit -qm Side");
  for (const name of ["caller_ping", "subagent_done"]) {
    await watch.tool(child, name, { message: "A word." });
    parent.end();
    child.end();
    parent = await watch.time("A subagent's end, until its parent's turn", () => turnOf("builder"));
    await watch.tool(parent, "subagent_resume", { id, message: "Go on." });
    child = await turnOf("subagent");
  }
  await watch.tool(parent, "subagent_stop", { id });
  await parent.sh("git merge -q side");
  await watch.tool(parent, "create_pull_request", { title: "Delegate", body: "It is built." });
  parent.end();
  await run;
}

async function factory(watch, world) {
  const oracle = `${world.root}/oracle.md`;
  writeFileSync(oracle, "# Prove\n\n| id | behaviour | check | files |\n|-|-|-|-|\n| A | It is done | `test -e done` | done |\n");
  const agent = `if [ $CONVEYOR_ROLE = qa ]; then ${APPROVE}; else echo done >done; fi`;
  await watch.command(world, "factory start", ["--oracle", oracle, "--agent-command", agent], { code: 7 });
  await watch.command(world, "factory sign", ["prove"]);
  await watch.command(world, "factory resume", ["prove", "--agent-command", agent], { code: 3 });
  await watch.command(world, "factory status", ["prove"]);
  await watch.command(world, "factory accept", ["prove"]);
}

async function pod(watch, world, turnOf) {
  const board = await watch.time("`serve`, until it listens", () => world.serve());
  const { id: card } = await board.api("newCard", { text: "Talk", mode: "chat" });
  const start = () => board.api("start", { card }).then(() => turnOf("chat"));
  const turn = await watch.time("A pod's start, until its agent runs", start);
  turn.end("echo more >>d0/d0/f0");
  await board.waitFor(card, isIdle);
  await watch.route(board, "diff", { card });
}
