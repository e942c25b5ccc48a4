// A double of GitHub Enterprise's API, for the bare repository given as its argument.
// It prints its port. A test steers it through POST /control/NAME, and it ends with its input.
import { execSync } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

import { operation } from "./github/description.mjs";
import { NAME, addRun, find, graphql, logOf, routes, state } from "./github/repository.mjs";

const [requests, violations] = [[], []];
let faults = [];

const controls = {
  set: (fields) => Object.assign(state, fields),
  runs: (runs) => runs.forEach(addRun),
  fault: (fault) => faults.push(fault),
  heal: () => (faults = []),
  requests: () => requests,
  violations: () => violations,
};

const table = Object.entries(routes).map(([key, handle]) => {
  const [method, path] = key.split(" ");
  const pattern = new RegExp(`^/api/v3/repos/(?<name>[^/]+/[^/]+)${path.replace(/\{(\w+)\}/g, "(?<$1>[^/]+)")}$`);
  return { method, pattern, handle, described: operation(method, `/repos/{owner}/{repo}${path}`) };
});

function page(list, key, url, headers) {
  const size = Math.min(100, Number(url.searchParams.get("per_page") ?? 30));
  const number = Number(url.searchParams.get("page") ?? 1);
  const next = new URL(url);
  next.searchParams.set("page", number + 1);
  if (list.length > number * size) headers.link = `<${next}>; rel="next"`;
  const shown = list.slice((number - 1) * size, number * size);
  return key ? { total_count: list.length, [key]: shown } : shown;
}

function answer(request, url, body) {
  const user = request.headers.authorization?.match(/^Bearer dummy-token-of-(\w+)$/)?.[1];
  if (!request.headers["user-agent"]) throw new Error("GitHub requires a User-Agent");
  if (!user) return { status: 401, body: { message: "Bad credentials" } };
  if (url.pathname === "/api/graphql") return { status: 200, body: graphql(body) };
  const route = table.find(({ method, pattern }) => method === request.method && pattern.test(url.pathname));
  if (!route) throw new Error(`the double has no ${request.method} ${url.pathname}`);
  route.described.checkRequest(url.searchParams, body);
  const groups = Object.entries(url.pathname.match(route.pattern).groups);
  const call = Object.fromEntries(groups.map(([key, value]) => [key, decodeURIComponent(value)]));
  const number = call.pull_number ?? call.issue_number;
  const [item, headers] = [find(number), {}];
  const isThere = call.name === NAME && (!number || item) && (!call.pull_number || item.head);
  const handle = isThere ? route.handle : () => [404, { message: "Not Found" }];
  const [status, value, key] = handle({ ...call, user, item, body, headers, query: url.searchParams });
  const shown = Array.isArray(value) && request.method === "GET" ? page(value, key, url, headers) : value;
  const whole = route.described.reply(status, shown);
  if (request.method !== "GET" || status !== 200) return { status, headers, body: whole };
  const etag = `W/"${createHash("sha1").update(JSON.stringify(whole)).digest("hex")}"`;
  if (request.headers["if-none-match"] === etag) return { status: 304, headers: { etag } };
  return { status, headers: { ...headers, etag }, body: whole };
}

// `like` is a method and a path's end, such as "PUT /merge".
function isLike({ method, path }, like) {
  const [wanted, end] = like.split(" ");
  return method === wanted && path.endsWith(end);
}

// Returns nothing where the reply is to be lost.
function answerWithFaults(request, url, body) {
  const fits = (fault) =>
    isLike({ method: request.method, path: url.pathname }, fault.request) &&
    (!fault.after || requests.some((earlier) => isLike(earlier, fault.after)));
  const due = faults.filter((fault) => fits(fault) && --fault.nth <= 0 && fault.times-- > 0);
  for (const { script, label } of due) {
    if (script) execSync(script, { stdio: "pipe" });
    if (label) find(url.pathname.match(/\/(?:pulls|issues)\/(\d+)/)[1]).labels.push(label);
  }
  const reply = due.find((fault) => fault.reply)?.reply ?? answer(request, url, body);
  return due.some((fault) => fault.lose) ? undefined : reply;
}

async function listen(respond) {
  const server = createServer(async (request, response) => {
    const [url, sent] = [new URL(request.url, `http://${request.headers.host}`), await text(request)];
    const body = sent ? JSON.parse(sent) : undefined;
    const control = controls[url.pathname.match(/^\/control\/(\w+)$/)?.[1]];
    if (control) return response.end(JSON.stringify(control(body) ?? null));
    let reply;
    try {
      reply = respond(request, url, body);
    } catch (error) {
      violations.push(error.message);
      reply = { status: 400, body: { message: error.message } };
    }
    const { method, headers: { authorization } } = request;
    requests.push({ method, path: url.pathname, query: url.search, body, authorization, status: reply?.status });
    if (!reply) return request.socket.destroy();
    response.writeHead(reply.status, reply.headers ?? {});
    response.end(typeof reply.body === "string" ? reply.body : JSON.stringify(reply.body));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

state.storage = await listen((_, url) => ({ status: 200, body: logOf(url.pathname.split("/").pop()) }));
state.site = await listen(answerWithFaults);
console.log(new URL(state.site).port);
process.stdin.on("end", () => process.exit()).resume();
