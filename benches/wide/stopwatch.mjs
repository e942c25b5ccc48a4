// Times things under the names that the table gives them.
import { range } from "./world.mjs";

export class Stopwatch {
  /** Milliseconds, by name. */
  samples = new Map();

  async time(name, work) {
    const began = performance.now();
    const result = await work();
    this.samples.set(name, [...(this.samples.get(name) ?? []), performance.now() - began]);
    return result;
  }

  median(name) {
    const samples = this.samples.get(name).toSorted((a, b) => a - b);
    return samples[samples.length >> 1];
  }

  /** `words` name it, and `more` are its further arguments. */
  command = (world, words, more = [], options) =>
    this.time(`\`${words}\``, () => world.run([...words.split(" "), ...more], options));

  route = (board, name, body) => this.time(`\`/api/${name}\``, () => board.api(name, body));

  /** A tool, inside a session. */
  tool = (turn, name, input) => this.time(`\`${name}\``, () => turn.tool(name, input));

  /** A tool, as a person's own agent has it. */
  ownTool = async (world, name, input = {}) =>
    JSON.parse(await this.command(world, `tool ${name}`, [JSON.stringify(input)]));
}

export async function thrice(work) {
  for (const round of range(3)) await work(round);
}
