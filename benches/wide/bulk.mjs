// Large files: a transcript, and an attachment.
import { randomBytes } from "node:crypto";
import { statSync, writeFileSync } from "node:fs";
import { puppet } from "./agent.mjs";
import { thrice } from "./stopwatch.mjs";
import { isIdle, isOver, range, until, World } from "./world.mjs";

/** Stands in for a headless Claude Code. A new conversation begins as a copy of the large one. */
const CLAUDE = String.raw`#!/bin/bash
[ $1 = --version ] && exit
id=11111111-1111-4111-8111-111111111111
file=$CLAUDE_CONFIG_DIR/projects/$(printf %s "$PWD" | tr -c a-zA-Z0-9 -)/$id.jsonl
[ -e $file ] || install -D $WORLD/talk.jsonl $file
echo '{"hook_event_name": "SessionStart", "session_id": "'$id'", "transcript_path": "'$file'"}' | conveyor-agent hook >&2
while read -r line; do
    [[ $line =~ \"uuid\":\"([^\"]*) ]] || continue
    printf '%s\n' "$line" >>$file
    echo '{"type": "command_lifecycle", "state": "started", "command_uuid": "'${"$"}{BASH_REMATCH[1]}'"}'
    echo '{"type": "result", "is_error": false, "result": "Done."}'
done`;

export async function transcript(watch, scale) {
  const world = new World();
  const line = (n) => {
    const content = n % 100 ? [{ type: "tool_result", content: "a line of output\n".repeat(550) }] : `Wish ${n}.`;
    return `${JSON.stringify({ type: "user", uuid: `line-${n}`, message: { content } })}\n`;
  };
  const talk = `${world.root}/talk.jsonl`;
  writeFileSync(talk, range(1010 * scale).map(line).join(""));
  const drafter = String.raw`printf '| id | behaviour | check | files |\n|-|-|-|-|\n| A | It is done | false | done |\n'`;
  await thrice(() => watch.command(world, "factory start --transcript", [talk, "--agent-command", drafter], { code: 7 }));

  world.sh("cat >../bin/claude; chmod +x ../bin/claude", CLAUDE);
  world.commit([["main", [["conveyor.toml", `[sandbox]\nread = ["${world.root}/bin", "${talk}"]`]]]], "main");
  const env = { CONVEYOR_AGENT: "claude-headless", ANTHROPIC_AUTH_TOKEN: "dummy" };
  const board = await world.serve("--launcher=none");
  const { id: card } = await board.api("newCard", { text: "Talk", mode: "chat" });
  const stored = () => statSync(`${world.root}/state/board/transcripts/${card}.plan`, { throwIfNoEntry: false })?.size;
  const say = async (text) => {
    const before = stored();
    await board.api("say", { card, text });
    await board.waitFor(card, isIdle);
    await until("a longer transcript", () => stored() > before);
  };
  const whole = () => until("the whole transcript", () => stored() > statSync(talk).size);
  await watch.time("A pod's start, until the board has the transcript", () => board.pod(card, env).then(whole));
  for (const n of range(100)) await watch.time("A further turn, until the board has it", () => say(`Message ${n}.`));
  await thrice(async (round) => {
    await board.api("stop", { card });
    await board.waitFor(card, isOver);
    await watch.time("Resuming on a new machine, with a turn", () => board.pod(card, env).then(() => say(`Again ${round}.`)));
  });
  return world;
}

export async function attachment(watch, scale) {
  const world = new World();
  const turnOf = await puppet(world);
  const board = await world.serve();
  const bytes = randomBytes(2_500_000 * scale);
  writeFileSync(`${world.repo}/data`, bytes);
  const { id: card } = await board.api("newCard", { text: "Attach", mode: "chat" });
  await board.api("start", { card });
  const turn = await turnOf("chat");
  await turn.sh(`head -c ${bytes.length} /dev/urandom >$TMPDIR/data`);
  const path = await turn.sh("echo $TMPDIR/data");
  await thrice(async () => {
    const { url } = await watch.tool(turn, "upload_attachment", { path });
    await watch.ownTool(world, "upload_attachment", { task_id: card, path: "data" });
    await watch.command(world, "card file", [card, "data"]);
    await watch.time("`PUT /uploads`", () => board.http("PUT", "/uploads/data", bytes));
    await watch.time("`GET /attachments`", () => board.http("GET", url));
  });
  return world;
}
