// An agent that does what the benchmark tells it: each turn is a shell that dials in for its commands.
import { EventEmitter, once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:net";
import { createInterface } from "node:readline";

export async function puppet(world) {
  const [waiting, arrivals] = [[], new EventEmitter()];
  const server = createServer({ noDelay: true }, async (socket) => {
    const lines = createInterface(socket).on("error", () => {})[Symbol.asyncIterator]();
    const role = (await lines.next()).value;
    waiting.push(new Turn(role, socket.unref(), lines));
    arrivals.emit("turn");
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  const dial = `exec 3<>/dev/tcp/127.0.0.1/${server.address().port}`;
  world.env.CONVEYOR_AGENT_COMMAND = `bash -c '${dial}; echo $CONVEYOR_ROLE >&3; exec bash <&3'`;

  /** Waits for the next turn in a role. */
  return async (role) => {
    const signal = AbortSignal.timeout(300_000);
    for (;;) {
      const at = waiting.findIndex((turn) => turn.role === role);
      if (at >= 0) return waiting.splice(at, 1)[0];
      await once(arrivals, "turn", { signal }).catch(() => Promise.reject(new Error(`no ${role} took a turn`)));
    }
  };
}

class Turn {
  constructor(role, socket, lines) {
    Object.assign(this, { role, socket, lines });
  }

  /** The output comes in a file, since a long one would wait 40 ms on bash's socket. */
  async sh(script) {
    this.socket.write(`({ ${script}\n}) >$TMPDIR/said 2>&1 </dev/null; echo "$? $TMPDIR/said" >&3\n`);
    const { value } = await this.lines.next();
    if (!value) throw new Error(`${script}: the turn has ended`);
    const [code, file] = value.split(" ");
    const said = readFileSync(file, "utf8").trim();
    if (code !== "0") throw new Error(`${script}: ${said}`);
    return said;
  }

  tool = async (name, input = {}) => JSON.parse(await this.sh(`conveyor-agent tool ${name} '${JSON.stringify(input)}'`));

  end(script = "") {
    this.socket.end(`${script}\n`);
  }
}
