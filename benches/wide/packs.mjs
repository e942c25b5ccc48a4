// Many cards at once: a pack in each of its three ways, a queue, and a pile of open pull requests.
import { puppet } from "./agent.mjs";
import { thrice } from "./stopwatch.mjs";
import { isOver, range, World } from "./world.mjs";

const PLAN = "A step of the plan.\n".repeat(100);
const AGENT = "case $CONVEYOR_ROLE in pack | builder) echo done >${CONVEYOR_CHILD_ID:-$CONVEYOR_TASK_ID} ;; esac";
const inReview = ({ status }) => status === "ReviewPR";

export async function packs(watch, scale) {
  const world = new World('gates = ["true"]\nreview = false');
  world.env.CONVEYOR_AGENT_COMMAND = AGENT;
  // Or a fan-out would spend its time waiting for the next look.
  world.env.CONVEYOR_POLL_INTERVAL = "100ms";
  const children = range(5 * scale);
  for (const n of children) await world.run(["card", "new", `Queued ${n}`, "--mode", "building"]);
  await watch.command(world, "run --queue");

  /** Each child comes after the fourth before it. */
  const pack = async (name) => {
    await world.run(["card", "new", name]);
    for (const n of children) {
      const after = n < 4 ? [] : ["--after", `${name}-${n - 4}`];
      await watch.command(world, "card new --parent", [name, `${name} ${n}`, "--plan", PLAN, ...after]);
    }
    return name;
  };
  await pack("local");
  await thrice(() => watch.command(world, "card edit", ["local", "--after"]));
  await thrice(() => watch.ownTool(world, "list_subtasks", { task_id: "local" }));
  await watch.command(world, "run --card", ["local"]);

  let board = await world.serve();
  for (const [name, card, fanOut] of [["A pack in one pod", "single", false], ["A pack, fanned out", "fanned", true]]) {
    await pack(card);
    await watch.time(name, () => board.api("start", { card, fanOut }).then(() => board.waitFor(card, inReview)));
    await board.api("stop", { card });
    await board.waitFor(card, isOver);
  }

  await board.stop();
  const turnOf = await puppet(world);
  board = await world.serve("--max-pods=1");
  await coordinate(watch, board, turnOf, await pack("steered"));
  return world;
}

async function coordinate(watch, board, turnOf, card) {
  const { id: plan } = await board.api("newCard", { text: "Plan", mode: "discovery" });
  await board.api("start", { card: plan });
  const planner = await turnOf("planner");
  const { children } = await board.api("showCard", { card });
  for (const { title } of children) await watch.tool(planner, "create_subtask", { title, plan: PLAN });
  await board.api("cancel", { card: plan });

  await board.api("start", { card, fanOut: true });
  (await turnOf("coordinator")).end();
  (await turnOf("builder")).end("exit 1");
  const coordinator = await turnOf("coordinator");
  await watch.tool(coordinator, "start_child_cloud_build", { task_id: children[0].id });
  await watch.tool(coordinator, "stop_child_build", { task_id: children[0].id });
}

export async function pulls(watch, scale) {
  const world = new World();
  const numbers = range(20 * scale + 1);
  world.commit(numbers.map((n) => [`conveyor/card-${n}`, [[`file-${n}`, "done\n"]]]), "main");
  let board = await world.serve();
  const propose = async (n) => {
    const { id: card } = await board.api("newCard", { text: `Card ${n}` });
    await board.api("present", { card, base: "main" });
    const head = world.sh(`git -C ../origin.git rev-parse conveyor/card-${n}`);
    return () => board.api("propose", { card, title: `Card ${n}`, body: "", head });
  };
  const last = await propose(numbers.pop());
  for (const n of numbers) await watch.time("`/api/propose`", await propose(n));
  await board.stop();
  await world.run(["card", "list"]);
  await thrice(() => watch.command(world, "card list"));
  await thrice(() => watch.ownTool(world, "list_tasks"));
  world.commit([["main", [["news", "news\n"]]]], "main");
  await watch.time("`card list`, once the base has moved", () => world.run(["card", "list"]));
  board = await world.serve();
  await watch.time("`/api/propose`, as the board starts", last);
  return world;
}
