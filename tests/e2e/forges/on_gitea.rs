//! Where Gitea differs from what GitHub would have us expect.

use std::sync::{Arc, Mutex};

use axum::http::{Method, StatusCode, Uri};
use conveyor_agent::forge::Hosted;
use conveyor_agent::protocol::Secret;
use conveyor_agent::protocol::forge::{CheckState, Merge, RemarkKind};
use serde_json::{Value, json};

use super::bench::{assert_fails, assert_held, eventually, named, on_host};
use super::gitea::Gitea;
use super::host::{Host, Verdict, Who, request};
use crate::rig::{assert_has, serve, wait_for};

#[test]
#[ignore = "needs real programs"]
fn a_token_that_lacks_a_scope_is_found_out_and_the_search_leaves_nothing() {
    on_host(Gitea::start, async |bench| {
        let gitea = &bench.server;
        let access = async |scopes| {
            let token = Secret::new(gitea.token_with(scopes));
            gitea.hosted().connect(token).unwrap().check_access().await
        };
        assert_fails(access("write:issue").await, "may not read", false);
        assert_fails(access("read:repository,write:issue").await, "may not open pull", false);
        assert_fails(access("write:repository,read:issue").await, "may not label", false);
        assert_eq!(access("write:repository,write:issue").await.unwrap(), "main");
        assert_eq!([gitea.get("/labels"), gitea.get("/pulls?state=all")], [json!([]), json!([])]);
    });
}

#[test]
#[ignore = "needs real programs"]
fn a_required_check_is_a_pattern_and_a_skip_is_no_pass() {
    on_host(Gitea::start, async |bench| {
        let pull = bench.propose().await;
        bench.server.require_checks(&["ci / *", "deploy*"]);
        bench.server.set_status(&pull.head, "ci / test", "success");
        bench.server.set_status(&pull.head, "lint", "skipped");
        let checks = bench.checks(&pull).await.unwrap();
        assert_eq!(named(&checks, CheckState::Skipped), ["lint"]);
        assert_eq!(checks.missing, ["deploy*"]);
        assert_held(bench.merge_settled(&pull).await, "status checks");
    });
}

#[test]
#[ignore = "needs real programs"]
fn lists_that_have_no_links_or_no_pages_are_read_whole_and_once() {
    on_host(Gitea::start, async |bench| {
        let (gitea, number) = (&bench.server, bench.propose().await.number);
        let labels: Vec<_> = (0..55).map(|n| format!("label {n:02}")).collect();
        for label in &labels {
            gitea.review(number, Who::Stranger, Verdict::Comment, label, &[]);
            gitea.comment(number, Who::Stranger, label);
        }
        gitea.review(number, Who::Maintainer, Verdict::RequestChanges, "No.", &[]);
        // GitHub's word for an approval leaves a review that is not submitted.
        let pending = json!({ "event": "APPROVE", "body": "Not sent." });
        gitea.call(Who::Bot, "POST", &format!("/pulls/{number}/reviews"), pending);
        let remarks = bench.remarks(number).await.unwrap();
        assert_eq!(remarks.len(), 111);
        assert!(remarks.iter().any(|remark| remark.kind == RemarkKind::ChangesRequested));
        for _ in 0..2 {
            bench.add_labels(number, &labels).await.unwrap();
            assert_eq!(bench.labels(number).await.unwrap(), labels);
        }
    });
}

#[test]
#[ignore = "needs real programs"]
fn a_red_job_of_giteas_own_actions_has_its_address_and_for_an_owner_its_log() {
    on_host(Gitea::start, async |bench| {
        let job = "{ runs-on: test, steps: [{ run: make }] }";
        let workflow = format!("name: ci\non: push\njobs:\n  lint: {job}\n  test: {job}\n");
        bench.world.write(".gitea/workflows/ci.yml", &workflow);
        let pull = bench.propose().await;
        for _ in 0..2 {
            bench.server.run_job(|name| (name == "lint", format!("the log of {name}")));
        }
        let checks = bench.checks(&pull).await.unwrap();
        assert_eq!(named(&checks, CheckState::Failed), ["ci / test (push)"]);
        let red = checks.runs.iter().find(|run| run.state == CheckState::Failed).unwrap();
        assert!(red.url.as_ref().unwrap().starts_with(&bench.server.web_url()));
        let log = bench.server.connect(Who::Maintainer).job_log(red).await.unwrap();
        assert_has(log.unwrap(), "the log of test");
        assert_eq!(bench.job_log(red).await.unwrap(), None);
    });
}

#[test]
#[ignore = "needs real programs"]
fn a_head_that_moves_while_the_merge_request_is_on_its_way_is_not_merged() {
    on_host(Gitea::start, async |bench| {
        let (gitea, pull, start) = (&bench.server, bench.propose().await, bench.main());
        bench.world.git("commit -q --allow-empty -m Unchecked");
        let mut push = bench.world.program("git");
        push.args(["push", "-q", "origin", "HEAD"]);
        let (port, token, push) = (gitea.port(), gitea.token(Who::Bot), Arc::new(Mutex::new(push)));
        let forward = async move |method: Method, uri: Uri, body: String| {
            let body = serde_json::from_str(&body).unwrap_or_default();
            let send = || request(port, &token, method.as_str(), uri.path(), Value::clone(&body));
            if method == Method::POST {
                assert!(push.lock().unwrap().output().unwrap().status.success());
            }
            // Gitea's check of the new head must not be what refuses the merge.
            let is_final = |(_, reply): &(u16, Value)| !reply.to_string().contains("try again");
            let (status, reply) = wait_for("an answer", || Some(send()).filter(is_final));
            (StatusCode::from_u16(status).unwrap(), reply.to_string())
        };
        let (address, _proxy) = serve(axum::Router::new().fallback(forward));
        let hosted = Hosted { web_url: format!("http://{address}"), ..gitea.hosted() };
        let forge = hosted.connect(Secret::new(gitea.token(Who::Bot))).unwrap();
        let merge = async || forge.merge(pull.number, &pull.head).await.unwrap();
        assert_eq!(eventually(merge, |answer| *answer != Merge::NotYet).await, Merge::HeadMoved);
        assert_eq!(bench.main(), start);
    });
}
