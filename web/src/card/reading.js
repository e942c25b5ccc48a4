// The tabs that are only read: the plan, the review and the services.

import { h } from "../dom.js";
import { markdown } from "../markdown.js";
import { href } from "../route.js";
import { badge, empty, outsideLink, section } from "../widgets.js";
import { counted, nameOf } from "../words.js";

/** @type {Record<string, string>} */
const TONES = {
  passed: "good",
  done: "good",
  running: "good",
  failed: "bad",
  pending: "warn",
  restarting: "warn",
};

/** @param {string} commit */
const short = (commit) => h("code", {}, commit.slice(0, 7));

/** @param {Card} card */
export function plan(card) {
  return [
    card.description && section("Description", markdown(card.description)),
    card.plan
      ? section("Plan", markdown(card.plan))
      : empty("No plan yet", "It appears here as the planner writes it."),
  ];
}

/** @param {Standing} standing @returns {Child} */
function standingOf(standing) {
  switch (standing.is) {
    case "waiting":
      return [badge("", "Waiting"), `for ${standing.on}`];
    case "green":
      return badge("good", "Ready to merge");
    case "held":
      return [badge("warn", "Yours to merge"), standing.reason];
    case "failed":
      return [
        badge("bad", `Failed at ${standing.failure.stage}`),
        outsideLink(standing.jobUrl, standing.failure.reason),
      ];
    case "merged":
      return [badge("good", "Merged"), short(standing.commit)];
    case "closed":
      return badge("", "Closed");
  }
}

/** @param {Card} card @param {Guide} guide */
function guideOf(card, guide) {
  const parts = guide.sections.map(({ title, explanation, files }) =>
    h(
      "li",
      {},
      h("h4", {}, title),
      markdown(explanation),
      h(
        "p",
        { class: "paths" },
        files.map((file) => h("a", { href: href(card.id, "diff", file) }, file)),
      ),
    ),
  );
  return section(
    "Review guide",
    guide.stale &&
      h(
        "p",
        { class: "line" },
        badge("warn", "Stale"),
        h("span", {}, "Written for ", short(guide.head), ". The branch has moved since."),
      ),
    markdown(guide.overview),
    h("ol", { class: "guide" }, parts),
  );
}

/** @param {Card} card */
export function review(card) {
  const pull = card.pullRequest;
  if (!pull) return null;
  const { review } = pull;
  const checks = pull.checks.map((check) =>
    h(
      "li",
      { class: "line" },
      badge(TONES[check.state] ?? "", nameOf(check.state)),
      outsideLink(check.url, check.name),
      h("span", { class: "hint" }, check.summary),
    ),
  );
  return [
    section(
      pull.number ? `Pull request #${pull.number}` : "Pushed branch",
      h("h4", { class: "lead" }, outsideLink(pull.url, pull.title)),
      h("p", { class: "line" }, standingOf(pull.standing)),
      markdown(pull.body),
    ),
    section(
      "Checks",
      checks.length
        ? h("ul", { class: "rows" }, checks)
        : h("p", { class: "hint" }, "None has reported."),
    ),
    review &&
      section(
        "Review",
        h(
          "p",
          { class: "line" },
          review.verdict === "approve"
            ? badge("good", "Approved")
            : badge("warn", "Changes requested"),
          review.head !== pull.head && h("span", {}, "Of an earlier commit, ", short(review.head)),
        ),
        markdown(review.body),
      ),
    pull.guide && guideOf(card, pull.guide),
  ];
}

/** @param {Card} card */
export function services(card) {
  const latest = card.sessions.findLast((session) => session.services.length > 0);
  return latest?.services.map(({ name, state, restarts, log }) => {
    const isCutOff = !latest.live && ["running", "restarting"].includes(state);
    return section(
      name,
      h(
        "p",
        { class: "line" },
        isCutOff ? badge("", "Stopped") : badge(TONES[state] ?? "", nameOf(state)),
        restarts > 0 && counted(restarts, "restart"),
      ),
      h("div", { class: "log", tabindex: "0" }, h("pre", {}, log || "No output yet.")),
    );
  });
}
