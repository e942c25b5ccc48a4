// How the board's values read to a person.

/** @type {Record<string, string>} */
const NAMES = {
  InProgress: "In progress",
  ReviewPR: "In review",
  ReviewDev: "Merged to dev",
  ReviewLive: "Live",
  user: "You",
  system: "Board",
  review: "Reviewer",
  adhoc: "Agent",
  chat: "Agent",
  advisor: "Agent",
  qa: "QA",
};

/** Each agent mode, with its name and what it does. */
export const MODES = [
  ["auto", "Plan and build", "Goes all the way to a pull request."],
  ["discovery", "Plan first", "Waits for you to press Build."],
  ["building", "Build only", "Skips the plan."],
  ["chat", "Chat", "Talks, and hands over files."],
  ["ask", "Ask", "Answers questions, and changes nothing."],
];

/** A status, a role or an author. @param {string | null} word */
export function nameOf(word) {
  if (!word) return "";
  if (Object.hasOwn(NAMES, word)) return NAMES[word];
  return word.charAt(0).toUpperCase() + word.slice(1).replaceAll("_", " ");
}

/** @param {string | null} status */
export const isFinished = (status) =>
  ["ReviewDev", "ReviewLive", "Complete", "Cancelled"].includes(status ?? "");

/** @param {number} usd */
export const money = (usd) => (usd > 0 && usd < 0.005 ? "<$0.01" : `$${usd.toFixed(2)}`);

export const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;

/** @param {number} count @param {string} thing */
export const counted = (count, thing) =>
  `${count.toLocaleString()} ${thing}${count === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1e6 ? `${Math.round(bytes / 1000)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {number} at */
export function when(at) {
  return (new Date(at).toDateString() === new Date().toDateString() ? TIME : DATE).format(at);
}

/** The repository's own name, from its URL or path. @param {string} project */
export const projectName = (project) =>
  project
    .replace(/(\/?\.git)?\/*$/, "")
    .split(/[/:]/)
    .pop() ?? "";
