// A full board: every command, route and tool that reads or steers a card, and the page.
import { puppet } from "./agent.mjs";
import { browse } from "./page.mjs";
import { thrice } from "./stopwatch.mjs";
import { isIdle, isOver, range, World } from "./world.mjs";

const PLAN = "A step of the plan.\n".repeat(100);
const caller = { place: "in the benchmark" };

export async function cards(watch, scale) {
  const world = new World('gates = ["true"]');
  const turnOf = await puppet(world);
  let board = await world.serve();
  await fill(board, scale);
  await board.stop();
  await thrice(() => embedded(watch, world));
  board = await watch.time("`serve`, until it listens", () => world.serve());
  await thrice(() => routes(watch, board));
  const byRoute = (name, card, body) => watch.route(board, name, { card, ...body });
  const byCommand = (name, card, body = {}) => watch.command(world, `card ${name}`, [card, ...Object.values(body)]);
  for (const order of [byRoute, byCommand]) await thrice(() => steer(order, board, turnOf));
  let built;
  await thrice(async () => (built = await build(watch, board, turnOf, scale)));
  await browse(watch, board, built);
  return world;
}

/** Half of the cards are open, each after the one before. One has a long chat. */
async function fill(board, scale) {
  const post = (task_id, message) => board.api("useTool", { caller, name: "post_to_chat", arguments: { task_id, message } });
  await board.api("newCard", { text: "Talk", plan: PLAN, mode: "chat" });
  for (const n of range(1000 * scale)) await post("talk", `Line **${n}** of a long talk.`);
  for (const n of range(50 * scale)) await board.api("setTag", { name: `tag-${n}`, overview: PLAN });
  let after = ["talk"];
  for (const n of range(500 * scale)) {
    const { id } = await board.api("newCard", { text: `Card ${n}`, plan: PLAN, after: n % 2 ? [] : after });
    await post(id, "A word on how it went.");
    if (n % 2) await board.api("complete", { card: id });
    else after = [id];
  }
}

/** With no server, so each of these opens the database. */
async function embedded(watch, world) {
  const command = (words, ...more) => watch.command(world, words, more);
  const tool = (name, input) => watch.ownTool(world, name, input);
  await command("card list");
  await command("card list --json");
  await command("card show", "talk");
  await watch.command(world, "run --queue", ["--agent-command", "true"]);
  await watch.command(world, "attach", [], { code: 2 });
  const { id: task_id } = JSON.parse(await command("card new", "Another", "--json"));
  await command("card edit", task_id, "--plan", PLAN, "--after", "card-0");
  await command("tag set", "tag-0", "--overview", PLAN);
  await command("tag list");
  await command("completions", "bash");
  await command("skills install");
  await command("demo");
  const hello = { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: { name: "bench", version: "1" } };
  const input = `${JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params: hello })}\n`;
  await watch.command(world, "mcp", [], { input });
  await tool("list_tasks");
  await watch.time("`tool list_tasks`, the open ones in order", () => world.run(["tool", "list_tasks", '{"status": "Open"}']));
  await tool("list_subtasks", { task_id });
  await command("card cancel", task_id);
  const build = ["run", "Do it", "--mode", "building", "--agent-command", "date +%N >file"];
  await watch.time("`run`", () => world.run(build));
}

async function routes(watch, board) {
  const route = (name, body) => watch.route(board, name, body);
  for (const path of ["/", "/healthz", "/readyz", "/metrics"]) await watch.time(`\`GET ${path}\``, () => board.http("GET", path));
  for (const name of ["project", "listCards", "listSummaries", "listTags", "backlog"]) await route(name);
  for (const name of ["showCard", "timeline"]) await route(name, { card: "talk" });
  for (const name of ["watchBoard", "watchCard"]) await route(name, { card: "talk", after: -1 });
  const { id: card } = await route("newCard", { text: "Another", plan: PLAN });
  await route("editCard", { card, plan: PLAN, after: ["card-0"] });
  await route("setTag", { name: "tag-0", overview: PLAN });
  await route("namedCard", { caller, card });
  await route("useTool", { caller, name: "get_task", arguments: { task_id: card } });
  await route("attend", { caller });
  await route("present", { card, base: "main", plan: PLAN });
  const { sessionId: session } = await route("claim", { card, place: caller.place });
  await route("follow", { session, after: 0 });
  await route("release", { session });
  await route("cancel", { card });
}

/** A person's orders to a pod. */
async function steer(order, board, turnOf) {
  const { id: card } = await board.api("newCard", { text: "Steer", plan: PLAN, mode: "discovery" });
  await order("start", card);
  await turnOf("planner");
  await order("say", card, { text: "Never mind." });
  const [{ id: message }] = (await board.api("showCard", { card })).queue;
  await order("withdraw", card, { message });
  await board.waitFor(card, ({ queue }) => queue.length === 0);
  await order("interrupt", card);
  await board.waitFor(card, isIdle);
  await order("build", card);
  await turnOf("builder");
  await order("stop", card);
  await board.waitFor(card, isOver);
  await order("complete", card);
}

/** The tools of each role, on the way to a reviewed pull request. */
async function build(watch, board, turnOf, scale) {
  const route = (name, body) => watch.route(board, name, { card, ...body });
  const { id: card } = await board.api("newCard", { text: "Build" });
  await board.api("start", { card });
  let turn = await turnOf("planner");
  const tool = (name, input) => watch.tool(turn, name, input);
  for (const name of ["get_connection_context", "get_task", "list_tasks", "list_subtasks"]) await tool(name);
  await tool("read_task_chat", { task_id: "talk" });
  await tool("get_tag", { name: "tag-0" });
  await tool("post_to_chat", { message: "Planning." });
  await tool("create_suggestion", { title: "An idea" });
  await tool("update_task", { plan: PLAN });
  await tool("update_task_properties", { storyPoints: 1, risk: "low" });
  const answer = () => board.waitFor(card, ({ question }) => question).then(() => board.api("say", { card, text: "Yes." }));
  await Promise.all([tool("ask_user", { question: "Really?" }), answer()]);
  await tool("finish_planning");
  turn.end();

  turn = await turnOf("builder");
  await turn.sh(`for n in $(seq ${30 * scale}); do seq 100 >file-$n; done`);
  await tool("create_pull_request", { title: "Build", body: "It is built." });
  await tool("publish_review_guide", { overview: "Read it.", sections: [{ title: "First", files: ["file-1"] }] });
  turn.end("seq 20000");
  turn = await turnOf("review");
  await tool("submit_review", { verdict: "approve", body: "Good." });
  turn.end();
  await route("inspect");
  await route("diff");
  await route("openTerminal", { mode: "shell" });
  const reader = { id: "reader", assignment: { role: "read-only subagent", task: "Read." } };
  await route("startSubagent", reader);
  await turnOf("subagent");
  await route("resumeSubagent", { ...reader, text: "Read on." });
  await route("stopSubagent", reader);
  await board.api("stop", { card });
  const { id: session } = (await board.waitFor(card, isOver)).sessions.find(({ role }) => role === "builder");
  await watch.time("`GET /terminals`", () => board.http("GET", `/terminals/${session}.cast`));
  await watch.command(board.world, "attach --cast", [session]);
  return { card, session };
}
