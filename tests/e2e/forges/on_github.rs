//! GitHub's own traps, and what a network does to any forge.

use conveyor_agent::protocol::forge::{CheckState, Merge};
use serde_json::{Value, json};

use super::bench::{BRANCH, assert_fails, named, on_host};
use super::github::{Fault, Github};
use super::host::{Host, Who};

fn refuse(status: u16, message: &str) -> Fault<'_> {
    Fault::Refuse(status, message, json!({}))
}

fn statuses(github: &Github, like: &str) -> Value {
    github.requests(like).iter().map(|request| request["status"].clone()).collect()
}

#[test]
#[ignore = "needs real programs"]
fn of_120_checks_only_the_real_failure_is_red_and_its_log_is_fetched_without_the_token() {
    on_host(Github::start, async |bench| {
        let (github, pull) = (&bench.server, bench.propose().await);
        let log = format!("{}assertion failed\n", "é noise\n".repeat(100_000));
        github.add_job(&pull.head, "real", Some("timed_out"), &log);
        github.add_job(&pull.head, "flaky", Some("failure"), "");
        let pass =
            |n| json!({ "commit": pull.head, "name": format!("{n}"), "conclusion": "success" });
        github.add_runs((0..116).map(pass).collect());
        github.add_job(&pull.head, "flaky", Some("success"), "");
        github.add_job(&pull.head, "docs", Some("neutral"), "");
        github.add_job(&pull.head, "again", Some("failure"), "");
        github.add_job(&pull.head, "again", None, "");
        let checks = bench.checks(&pull).await.unwrap();
        assert_eq!((named(&checks, CheckState::Failed), checks.runs.len()), (vec!["real"], 120));
        assert_eq!(named(&checks, CheckState::Skipped), ["docs"]);
        assert_eq!(named(&checks, CheckState::Pending), ["again"]);

        let real = checks.runs.iter().find(|run| run.name == "real").unwrap();
        let end = bench.job_log(real).await.unwrap().unwrap();
        assert!(end.ends_with("é noise\nassertion failed\n") && end.len() < 70_000);
        let download = github.requests("GET ").pop().unwrap();
        assert_eq!(download["query"], "?signature=signed");
        assert_eq!(download["authorization"], Value::Null);
        github.always("GET /logs", refuse(410, "Gone"));
        assert_eq!(bench.job_log(real).await.unwrap(), None);
    });
}

#[test]
#[ignore = "needs real programs"]
fn a_pass_hides_a_failure_of_the_same_name_only_in_the_same_workflow() {
    on_host(Github::start, async |bench| {
        let pull = bench.propose().await;
        let run = |(name, conclusion, suite, workflow)| {
            json!({
                "commit": pull.head, "name": name, "conclusion": conclusion,
                "suite": suite, "workflow": workflow,
            })
        };
        let runs = [
            ("build", "failure", 1, 1),
            ("build", "success", 2, 2),
            ("test", "cancelled", 3, 3),
            ("test", "success", 4, 3),
        ];
        bench.server.add_runs(runs.map(run).into());
        assert_eq!(named(&bench.checks(&pull).await.unwrap(), CheckState::Failed), ["build"]);
        bench.server.always("GET /actions/runs", refuse(403, "Resource not accessible"));
        assert_eq!(
            named(&bench.checks(&pull).await.unwrap(), CheckState::Failed),
            ["build", "test"]
        );
    });
}

#[test]
#[ignore = "needs real programs"]
fn required_checks_come_from_rulesets_and_protection_as_far_as_the_token_may_read_them() {
    on_host(Github::start, async |bench| {
        let (github, pull) = (&bench.server, bench.propose().await);
        github.require_checks(&["ruled", "test"]);
        github.set(json!({ "protected": ["protected", "test"] }));
        github.add_job(&pull.head, "test", Some("success"), "");
        assert_eq!(bench.checks(&pull).await.unwrap().missing, ["protected", "ruled"]);
        github.always("GET /sample/branches/main", refuse(403, "Resource not accessible"));
        assert_eq!(bench.checks(&pull).await.unwrap().missing, ["ruled"]);
        // A rate limit is a 403 too, and must not read as "nothing is required".
        github
            .always("GET /rules/branches/main", refuse(403, "You exceeded a secondary rate limit"));
        assert_fails(bench.checks(&pull).await, "rate limit", true);
    });
}

#[test]
#[ignore = "needs real programs"]
fn a_poll_costs_no_quota_until_something_changes_even_past_a_full_page() {
    on_host(Github::start, async |bench| {
        let (github, number) = (&bench.server, bench.propose().await.number);
        let labels: Vec<_> = (0..100).map(|n| n.to_string()).collect();
        bench.add_labels(number, &labels).await.unwrap();
        github.comment(number, Who::Maintainer, "Hello.");
        for _ in 0..2 {
            assert_eq!(bench.labels(number).await.unwrap(), labels);
            assert!(bench.remarks(number).await.unwrap()[0].trusted);
        }
        github.label(number, "no-auto-merge");
        assert_eq!(bench.labels(number).await.unwrap()[100], "no-auto-merge");
        assert_eq!(statuses(github, "GET /labels"), json!([200, 200, 304, 304, 304, 200]));
        assert_eq!(statuses(github, "GET /permission"), json!([200]));

        github.always("GET /labels", refuse(500, "Server Error"));
        assert_fails(bench.labels(number).await, "500", true);
        github.heal();
        assert_eq!(bench.labels(number).await.unwrap().len(), 101);
    });
}

#[test]
#[ignore = "needs real programs"]
fn a_short_rate_limit_is_waited_out_and_nothing_is_sent_during_a_long_one() {
    on_host(Github::start, async |bench| {
        let github = &bench.server;
        github.once(
            "POST /pulls",
            1,
            Fault::Refuse(429, "Slow down", json!({ "retry-after": "1" })),
        );
        let number = bench.propose().await.number;
        assert_eq!(statuses(github, "POST /pulls"), json!([429, 201]));
        github.once("GET /labels", 1, refuse(502, "Bad Gateway"));
        assert!(bench.labels(number).await.unwrap().is_empty());

        let reset = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() + 1800;
        let spent = json!({ "x-ratelimit-remaining": "0", "x-ratelimit-reset": reset });
        github.once("GET /labels", 1, Fault::Refuse(403, "Forbidden", spent));
        for _ in 0..2 {
            assert_fails(bench.labels(number).await, "rate limit", true);
        }
        assert_eq!(statuses(github, "GET /labels"), json!([502, 200, 403]));
    });
}

#[test]
#[ignore = "needs real programs"]
fn a_write_whose_reply_is_lost_happens_once() {
    on_host(Github::start, async |bench| {
        let github = &bench.server;
        let writes = ["POST /pulls", "POST /comments", "PUT /merge"];
        writes.iter().for_each(|write| github.once(write, 1, Fault::LoseReply));
        let pull = bench.propose().await;
        assert_fails(bench.comment(pull.number, "Fixed.").await, "cannot reach", true);
        bench.comment(pull.number, "Fixed.").await.unwrap();
        assert_fails(bench.merge(pull.number, &pull.head).await, "cannot reach", true);
        assert_eq!(bench.merge_settled(&pull).await, Merge::Done { commit: bench.main() });
        assert_eq!(writes.map(|write| github.requests(write).len()), [1, 1, 1]);
    });
}

#[test]
#[ignore = "needs real programs"]
fn a_merge_waits_for_github_and_is_refused_if_the_head_moves_at_the_last_moment() {
    on_host(Github::start, async |bench| {
        let (github, pull, start) = (&bench.server, bench.propose().await, bench.main());
        github.set(json!({ "undecided": true }));
        assert_eq!(bench.merge(pull.number, &pull.head).await.unwrap(), Merge::NotYet);
        github.set(json!({ "undecided": false }));
        github.once("PUT /merge", 1, refuse(405, "Base branch was modified. Try the merge again."));
        assert_eq!(bench.merge(pull.number, &pull.head).await.unwrap(), Merge::NotYet);
        let push = "git commit -q --allow-empty -m More && git push -q origin HEAD";
        github.once("PUT /merge", 1, Fault::Run(push));
        assert_eq!(bench.merge(pull.number, &pull.head).await.unwrap(), Merge::HeadMoved);
        assert_eq!((statuses(github, "PUT /merge"), bench.main()), (json!([405, 405, 409]), start));
    });
}

#[test]
#[ignore = "needs real programs"]
fn a_ruleset_that_calls_for_a_linear_history_gets_a_squash() {
    on_host(Github::start, async |bench| {
        let pull = bench.propose().await;
        bench.server.set(json!({ "rules": [{ "type": "required_linear_history" }] }));
        assert_eq!(bench.merge_settled(&pull).await, Merge::Done { commit: bench.main() });
        assert_eq!(bench.server.requests("PUT /merge")[0]["body"]["merge_method"], "squash");
    });
}

#[test]
#[ignore = "needs real programs"]
fn a_refusal_names_the_missing_right_and_never_the_token() {
    on_host(Github::start, async |bench| {
        let (github, token) = (&bench.server, bench.server.token(Who::Bot));
        github.once("POST /pulls", 1, refuse(403, &format!("Not accessible by {token}")));
        let access = bench.check_access().await;
        assert!(!format!("{access:?}").contains(&token));
        assert_fails(access, "may not open pull requests", false);

        // The same server, under a name that makes it another origin.
        let moved = json!({ "location": format!("http://localhost:{}/moved", github.port()) });
        github.once("GET /sample", 1, Fault::Refuse(301, "Moved", moved));
        assert_fails(bench.check_access().await, "redirects to", false);
        assert!(github.requests("GET /moved").is_empty());
    });
}

#[test]
#[ignore = "needs real programs"]
fn a_description_that_is_too_long_is_cut_and_a_late_label_is_read() {
    on_host(Github::start, async |bench| {
        bench.push(BRANCH, "new.txt", "One.\n");
        let pull = bench.open(BRANCH, "main", "Long", &"x".repeat(100_000)).await.unwrap();
        assert!(pull.body.ends_with("x…"));
        bench.server.once("GET /labels", 2, Fault::Label("delicate"));
        assert!(bench.labels(pull.number).await.unwrap().is_empty());
        assert_eq!(bench.labels(pull.number).await.unwrap(), ["delicate"]);
    });
}

#[test]
#[ignore = "needs real programs"]
#[should_panic(expected = "unknown field shaa")]
fn the_double_fails_a_test_that_misspells_a_field() {
    on_host(Github::start, async |bench| {
        let path = format!("/pulls/{}/merge", bench.propose().await.number);
        bench.server.try_call(Who::Bot, "PUT", &path, json!({ "shaa": "1" }));
    });
}
