// One repository as GitHub would show it. Its commits are those of a real bare repository.
import { spawnSync } from "node:child_process";

export const NAME = "maintainer/sample";
const ACCESS = { bot: "write", maintainer: "admin" };
const BANS = { merge: "Merge commits", squash: "Squash merges", rebase: "Rebase merges" };

// What a test may set.
export const state = {
  site: "", storage: "", methods: ["merge", "squash", "rebase"], rules: [], protected: [], hold: null, undecided: false,
};
const [items, statuses, runs] = [[], [], []];
let lastId = 0;
const stamp = () => ({ id: ++lastId, created_at: new Date(1e12 + lastId * 1000).toISOString().replace(".000", "") });

function git(...args) {
  const identity = ["-c", "user.name=GitHub", "-c", "user.email=github@example.invalid"];
  const { status, stdout } = spawnSync("git", ["--git-dir", process.argv[2], ...identity, ...args], { encoding: "utf8" });
  return status === 0 ? stdout.trim() : null;
}
const tip = (branch) => git("rev-parse", "--verify", "--quiet", `refs/heads/${branch}`);
const ahead = (base, head) => git("rev-list", "--count", `${base}..${head}`, "--");
const mergedTree = (pull) => git("merge-tree", "--write-tree", tip(pull.base), pull.sha);

const refuse = (status, message) => [status, { message }];
const missing = refuse(404, "Not Found");
const invalid = (message) => [422, { message: "Validation Failed", errors: [{ code: "custom", message }] }];
const labelsOf = (item) => item.labels.map((name) => ({ name }));

// Issues and pull requests share their numbers.
function create(fields) {
  const number = items.length + 1;
  items.push({ number, state: "open", body: null, labels: [], comments: [], notes: [], reviews: [], ...fields });
  return items.at(-1);
}

export function find(number) {
  const item = items[number - 1];
  if (item?.head && item.state === "open") {
    const sha = tip(item.head);
    Object.assign(item, sha ? { sha } : { state: "closed" });
  }
  return item;
}

function summary(pull) {
  const { number, title, body, draft, merged } = pull;
  const side = (ref, sha) => ({ ref, sha, repo: { id: 1 } });
  return {
    number, title, body, draft, state: pull.state, labels: labelsOf(pull), node_id: `PR_${number}`,
    html_url: `${state.site}/${NAME}/pull/${number}`, head: side(pull.head, pull.sha), base: side(pull.base, tip(pull.base) ?? ""),
    merged_at: merged ? "2020-01-01T00:00:00Z" : null, merge_commit_sha: merged ?? "f".repeat(40),
  };
}

function detail(pull) {
  const mergeable = pull.state !== "open" || state.undecided ? null : mergedTree(pull) !== null;
  return { ...summary(pull), mergeable, merged: Boolean(pull.merged) };
}

function open({ body: { head, base, title, body = null, draft = false } }) {
  if (!tip(head) || !tip(base)) return invalid("No such branch");
  if (ahead(base, head) === "0") return invalid(`No commits between ${base} and ${head}`);
  if (openPulls().some((pull) => pull.head === head && pull.base === base)) return invalid("A pull request already exists");
  if (body?.length > 65536) return invalid("body is too long");
  return [201, detail(create({ head, base, title, body, draft, sha: tip(head) }))];
}
const openPulls = () => items.map(({ number }) => find(number)).filter((item) => item.head && item.state === "open");

function merge({ item: pull, user, body: { sha, merge_method: method = "merge" } }) {
  if (pull.state !== "open" || pull.draft || state.undecided) return refuse(405, "Pull Request is not mergeable");
  if (sha && sha !== pull.sha) return refuse(409, "Head branch was modified. Review and try the merge again.");
  if (!state.methods.includes(method)) return refuse(405, `${BANS[method]} are not allowed on this repository.`);
  if (state.hold && user !== "maintainer") return refuse(405, state.hold);
  const [tree, base] = [mergedTree(pull), tip(pull.base)];
  if (!tree) return refuse(405, "Pull Request has merge conflicts");
  const commit = git("commit-tree", "-m", pull.title, "-p", base, ...(method === "merge" ? ["-p", pull.sha] : []), tree);
  git("update-ref", `refs/heads/${pull.base}`, commit, base);
  Object.assign(pull, { state: "closed", merged: commit });
  return [200, { sha: commit, merged: true }];
}

function review({ item, user, body: { event, body = "", comments = [] } }) {
  const { id, created_at } = stamp();
  const verdict = { APPROVE: "APPROVED", REQUEST_CHANGES: "CHANGES_REQUESTED", COMMENT: "COMMENTED" }[event];
  const made = { id, body, user: { login: user }, commit_id: item.sha, state: verdict ?? "PENDING" };
  item.reviews.push(verdict ? { ...made, submitted_at: created_at } : made);
  if (verdict) item.notes.push(...comments.map((note) => ({ ...note, ...stamp(), user: { login: user } })));
  return [200, made];
}

// A run with a log is a job of GitHub Actions. Each workflow run is a suite.
export function addRun({ commit, name, conclusion, log, suite = 1, workflow = 1 }) {
  runs.push({ id: ++lastId, commit, name, conclusion, log, suite, workflow });
}
export const logOf = (id) => runs.find((run) => run.id === Number(id))?.log;
const runsOn = (commit) => runs.filter((run) => run.commit === commit).reverse();
const checkRun = ({ id, name, conclusion, log, suite }) => ({
  id, name, conclusion, status: conclusion ? "completed" : "in_progress", check_suite: { id: suite },
  app: { slug: log === undefined ? "other" : "github-actions" }, html_url: `${state.site}/${NAME}/runs/${id}`,
});

const pushed = (list, value) => (list.push(value), value);
const writing = (handle) => (call) => (ACCESS[call.user] ? handle(call) : missing);

// By method and path under the repository. A list is paged, under `key` where a third value gives one.
export const routes = {
  "GET ": () => [200, {
    default_branch: git("symbolic-ref", "--short", "HEAD"), allow_merge_commit: state.methods.includes("merge"),
    allow_squash_merge: state.methods.includes("squash"), allow_rebase_merge: state.methods.includes("rebase"),
  }],
  "POST /git/refs": writing(() => refuse(422, "Object does not exist")),
  "GET /branches/{branch}": ({ branch }) => {
    const required_status_checks = { contexts: state.protected, checks: [] };
    return tip(branch) ? [200, { name: branch, protection: { required_status_checks } }] : missing;
  },
  "GET /rules/branches/{branch}": () => [200, state.rules],
  "GET /compare/{basehead}": ({ basehead }) => {
    const count = ahead(...basehead.split("..."));
    return count === null ? missing : [200, { ahead_by: Number(count) }];
  },
  "GET /collaborators/{username}/permission": ({ username }) => [200, { permission: ACCESS[username] ?? "read" }],

  "POST /pulls": open,
  "GET /pulls": ({ query }) => {
    const fits = (pull) => [null, `maintainer:${pull.head}`].includes(query.get("head")) && [null, pull.base].includes(query.get("base"));
    return [200, openPulls().filter(fits).map(summary)];
  },
  "GET /pulls/{pull_number}": ({ item }) => [200, detail(item)],
  "PATCH /pulls/{pull_number}": writing(({ item, body }) => [200, detail(Object.assign(item, body))]),
  "PUT /pulls/{pull_number}/merge": writing(merge),
  "GET /pulls/{pull_number}/comments": ({ item }) => [200, item.notes],
  "GET /pulls/{pull_number}/reviews": ({ item }) => [200, item.reviews],
  "POST /pulls/{pull_number}/reviews": review,
  "PUT /pulls/{pull_number}/reviews/{review_id}/dismissals": writing(({ item, review_id }) => {
    return [200, Object.assign(item.reviews.find(({ id }) => id === Number(review_id)), { state: "DISMISSED" })];
  }),

  "POST /issues": ({ body }) => {
    const { number } = create(body);
    return [201, { number, html_url: `${state.site}/${NAME}/issues/${number}` }];
  },
  "GET /issues/{issue_number}": ({ item }) => {
    return [200, { title: item.title, body: item.body, labels: labelsOf(item), ...(item.head && { pull_request: {} }) }];
  },
  "GET /issues/{issue_number}/labels": ({ item }) => [200, labelsOf(item)],
  "POST /issues/{issue_number}/labels": writing(({ item, body }) => {
    item.labels = [...new Set([...item.labels, ...body.labels])];
    return [200, labelsOf(item)];
  }),
  "GET /issues/{issue_number}/comments": ({ item }) => [200, item.comments],
  // Anyone whose work was ever merged is a contributor, which says nothing of their access.
  "POST /issues/{issue_number}/comments": ({ item, user, body }) => {
    return [201, pushed(item.comments, { ...body, ...stamp(), user: { login: user }, author_association: "CONTRIBUTOR" })];
  },

  "POST /statuses/{sha}": writing(({ sha, body }) => [201, pushed(statuses, { sha, shown: { ...body, ...stamp() } }).shown]),
  "GET /commits/{ref}/statuses": ({ ref }) => [200, statuses.filter(({ sha }) => sha === ref).map(({ shown }) => shown).reverse()],
  "GET /commits/{ref}/check-runs": ({ ref }) => [200, runsOn(ref).map(checkRun), "check_runs"],
  "GET /actions/runs": ({ query }) => {
    const shown = (run) => ({ check_suite_id: run.suite, workflow_id: run.workflow, event: "pull_request" });
    return [200, runsOn(query.get("head_sha")).map(shown), "workflow_runs"];
  },
  "GET /actions/jobs/{job_id}/logs": ({ job_id, headers }) => {
    headers.location = `${state.storage}/logs/${job_id}?signature=signed`;
    return logOf(job_id) === undefined ? missing : [302];
  },
};

// The description does not cover GraphQL, so only the two known mutations are taken.
export function graphql({ query, variables }) {
  const known = /^mutation\(\$id: ID!\) \{ (convertPullRequestToDraft|markPullRequestReadyForReview)\(input: \{pullRequestId: \$id\}\) \{ clientMutationId \} \}$/;
  const [, name] = query.match(known);
  find(variables.id.replace("PR_", "")).draft = name === "convertPullRequestToDraft";
  return { data: { [name]: { clientMutationId: null } } };
}
