// What the kernel says about one process, without its children.
import { readdirSync, readFileSync } from "node:fs";

function read(path) {
  try {
    return readFileSync(path, "latin1");
  } catch {
    return ""; // It has ended.
  }
}

const field = (path, name) => Number(read(path).match(new RegExp(`^${name}:\\s*(\\d+)`, "m"))?.[1]);
const overThreads = (pid, figure) =>
  readdirSync(`/proc/${pid}/task`).reduce((sum, thread) => sum + (figure(`/proc/${pid}/task/${thread}`) || 0), 0);

export const mebibytes = (pid, name) => field(`/proc/${pid}/status`, name) / 1024;
export const wakeUps = (pid) => overThreads(pid, (thread) => field(`${thread}/status`, "voluntary_ctxt_switches"));
export const cpuSeconds = (pid) => overThreads(pid, (thread) => parseInt(read(`${thread}/schedstat`)) / 1e9);
export const bytesWritten = (pid) => field(`/proc/${pid}/io`, "wchar");
export const isRunning = (pid) => /^State:\s*[^Z\s]/m.test(read(`/proc/${pid}/status`));
export const children = (pid) => read(`/proc/${pid}/task/${pid}/children`).trim().split(" ").map(Number);
