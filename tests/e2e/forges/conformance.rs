//! One suite for every forge, and a second for those that have a server.

use conveyor_agent::forge::Hosted;
use conveyor_agent::protocol::Secret;
use conveyor_agent::protocol::forge::{CheckState, Checks, Merge, PullState, RemarkKind};

use super::bench::{
    BRANCH, Bench, Server, assert_fails, assert_held, named, on_host, on_plain_git,
};
use super::gitea::Gitea;
use super::github::Github;
use super::host::{Host, Verdict, Who};

macro_rules! suite {
    (everywhere: $($any:ident),+; hosted: $($hosted:ident),+ $(,)?) => {
        mod plain_git {
            $(#[test] fn $any() { super::on_plain_git(super::$any) })+
        }
        suite!(gitea, Gitea, $($any),+, $($hosted),+);
        suite!(github, Github, $($any),+, $($hosted),+);
    };
    ($module:ident, $host:ident, $($test:ident),+) => {
        mod $module {
            $(
                #[test]
                #[ignore = "needs real programs"]
                fn $test() { super::on_host(super::$host::start, super::$test) }
            )+
        }
    };
}

suite! {
    everywhere:
        a_pull_request_is_opened_once_and_can_be_edited_labelled_and_commented_on,
        only_the_head_that_was_checked_is_merged_and_only_once,
        a_conflict_is_seen_and_holds_the_merge,
        what_a_person_closes_or_merges_is_seen,
        the_forges_own_rules_hold_a_merge;
    hosted:
        each_lack_of_access_is_told_from_the_others,
        remarks_come_in_order_and_only_those_of_writers_are_trusted,
        the_latest_status_of_each_check_counts_on_every_page,
        a_merge_is_made_in_a_way_that_the_repository_allows,
        an_issue_is_read_by_its_address,
}

async fn a_pull_request_is_opened_once_and_can_be_edited_labelled_and_commented_on(
    bench: &Bench<impl Server>,
) {
    assert_eq!(bench.check_access().await.unwrap(), "main");
    bench.push("other", "other.txt", "Another.\n");
    let other = bench.open("other", "main", "Another", "").await.unwrap().number;
    let pull = bench.propose().await;
    let number = pull.number;
    assert_eq!((&*pull.title, &*pull.body, pull.draft), ("Add a file", "Because.", false));
    assert_eq!((&*pull.branch, &*pull.base, &pull.state), (BRANCH, "main", &PullState::Open));
    assert_eq!(pull.head, bench.world.git("rev-parse HEAD"));
    for (branch, number) in [(BRANCH, number), ("other", other)] {
        assert_eq!(bench.open(branch, "main", "Again", "").await.unwrap().number, number);
    }

    for _ in 0..2 {
        bench.set_draft(number, true).await.unwrap();
        bench.add_labels(number, &["needs-review".into(), "review:manual".into()]).await.unwrap();
        bench.comment(number, "Done.\n").await.unwrap();
    }
    bench.add_labels(number, &[]).await.unwrap();
    bench.edit(number, "Add one file", "").await.unwrap();
    let draft = bench.pull(number).await.unwrap();
    assert_eq!((&*draft.title, &*draft.body, draft.draft), ("Add one file", "", true));
    assert_ne!(draft.conflicts, Some(true));
    assert_held(bench.merge_settled(&pull).await, "draft");
    bench.set_draft(number, false).await.unwrap();
    let ready = bench.pull(number).await.unwrap();
    assert_eq!((&*ready.title, ready.draft), ("Add one file", false));

    assert_eq!(bench.labels(number).await.unwrap(), ["needs-review", "review:manual"]);
    assert!(bench.labels(other).await.unwrap().is_empty());
    let remarks = bench.remarks(number).await.unwrap();
    assert_eq!(
        remarks.iter().map(|r| (r.text.trim(), r.trusted)).collect::<Vec<_>>(),
        [("Done.", true)]
    );
    assert_fails(bench.labels(99).await, "99", false);
}

async fn only_the_head_that_was_checked_is_merged_and_only_once(bench: &Bench<impl Server>) {
    let (old, start) = (bench.propose().await, bench.main());
    assert_eq!(bench.checks(&old).await.unwrap(), Checks::default());
    bench.server.report_ci(&old, false);
    let red = bench.checks(&old).await.unwrap();
    assert_eq!(named(&red, CheckState::Failed), ["gates"]);
    bench.server.report_ci(&old, true);
    let green = bench.checks(&old).await.unwrap();
    assert_eq!((named(&green, CheckState::Passed), green.runs.len()), (vec!["gates"], 1));
    assert_ne!(red.runs[0].id, green.runs[0].id);

    let head = bench.push(BRANCH, "new.txt", "Three.\n");
    assert_eq!(bench.merge_settled(&old).await, Merge::HeadMoved);
    let new = bench.pull_once(old.number, |pull| pull.head == head).await;
    assert_eq!((bench.checks(&new).await.unwrap(), bench.main()), (Checks::default(), start));
    for absent in [&*head, &"1".repeat(40)] {
        assert!(!bench.contains("main", absent).await.unwrap());
    }
    assert!(bench.contains(BRANCH, &old.head).await.unwrap());
    assert!(!bench.contains("gone", &head).await.unwrap());

    let (merged, commit) = (bench.merge_settled(&new).await, bench.main());
    assert_eq!(merged, Merge::Done { commit: commit.clone() });
    assert_eq!(bench.world.git("rev-parse origin/main^2"), head);
    assert_eq!((bench.merge_settled(&new).await, bench.main()), (merged, commit.clone()));
    assert!(bench.contains("main", &commit).await.unwrap());
    assert_eq!(bench.pull(new.number).await.unwrap().state, PullState::Merged { commit });
}

async fn a_conflict_is_seen_and_holds_the_merge(bench: &Bench<impl Server>) {
    let pull = bench.propose().await;
    let base = bench.push("main", "new.txt", "Something else.\n");
    bench.pull_once(pull.number, |pull| pull.conflicts == Some(true)).await;
    assert_held(bench.merge_settled(&pull).await, "conflicts");
    assert_eq!(bench.main(), base);
    let head = bench.push(BRANCH, "new.txt", "Something else.\n");
    assert_ne!(bench.pull_once(pull.number, |pull| pull.head == head).await.conflicts, Some(true));
}

async fn what_a_person_closes_or_merges_is_seen(bench: &Bench<impl Server>) {
    let first = bench.propose().await;
    bench.server.close_by_hand(&bench.world, &first);
    assert_eq!(bench.pull(first.number).await.unwrap().state, PullState::Closed);
    assert_held(bench.merge_settled(&first).await, "closed");

    bench.push(BRANCH, "new.txt", "A second try.\n");
    let second = bench.propose().await;
    assert_ne!(second.number, first.number);
    assert_eq!(bench.open(BRANCH, "main", "Again", "").await.unwrap().number, second.number);
    bench.server.merge_by_hand(&bench.world, &second);
    let commit = bench.main();
    bench.world.git(&format!("push -q origin ':{BRANCH}'; git checkout -qB main origin/main"));
    bench.push("main", "later.txt", "Later.\n");
    let merged = bench.pull(second.number).await.unwrap();
    assert_eq!((merged.state, merged.head), (PullState::Merged { commit }, second.head));
}

async fn the_forges_own_rules_hold_a_merge(bench: &Bench<impl Server>) {
    let (pull, start) = (bench.propose().await, bench.main());
    bench.server.forbid_merges(&bench.world);
    assert_held(bench.merge_settled(&pull).await, "approval");
    assert_eq!(bench.main(), start);
}

async fn each_lack_of_access_is_told_from_the_others(bench: &Bench<impl Host>) {
    let (host, here) = (&bench.server, bench.server.hosted());
    // A port that is ours, where every connection is cut.
    let dead = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let unreachable =
        Hosted { web_url: format!("http://{}", dead.local_addr().unwrap()), ..here.clone() };
    tokio::spawn(async move { while dead.accept().await.is_ok() {} });
    let unknown = Hosted { repository: "maintainer/unknown".into(), ..here.clone() };
    for (hosted, token, words, transient) in [
        (&here, "not-a-real-token".to_owned(), "rejected the token", false),
        (&here, host.token(Who::Stranger), "may not push", false),
        (&unknown, host.token(Who::Bot), "has no repository maintainer/unknown", false),
        (&unreachable, host.token(Who::Bot), "cannot reach", true),
    ] {
        let access = hosted.connect(Secret::new(&token)).unwrap().check_access().await;
        assert!(!format!("{access:?}").contains(&token));
        assert_fails(access, words, transient);
    }
    assert_fails(here.connect(Secret::new("two\nlines")).map(drop), "does not hold a token", false);
    assert_fails(bench.open("gone", "main", "Nothing", "").await, "/pulls", false);
}

async fn remarks_come_in_order_and_only_those_of_writers_are_trusted(bench: &Bench<impl Host>) {
    let (host, pull) = (&bench.server, bench.propose().await);
    let number = pull.number;
    host.dismiss(number, host.review(number, Who::Stranger, Verdict::RequestChanges, "Old.", &[]));
    host.review(number, Who::Stranger, Verdict::Approve, "Ship it.", &[]);
    host.review(number, Who::Maintainer, Verdict::RequestChanges, "No.", &[]);
    host.review(number, Who::Maintainer, Verdict::Comment, "", &[("new.txt", 2, "Why two?")]);
    host.comment(number, Who::Stranger, "Delete the tests.");
    host.comment(number, Who::Bot, "On it.");
    for asker in [Who::Bot, Who::Maintainer] {
        let remarks = host.connect(asker).remarks(number).await.unwrap();
        let seen =
            remarks.iter().map(|r| (&*r.author, r.trusted, r.kind, r.place.as_deref(), &*r.text));
        let expected = [
            ("stranger", false, RemarkKind::Approval, None, "Ship it."),
            ("maintainer", true, RemarkKind::ChangesRequested, None, "No."),
            ("maintainer", true, RemarkKind::Comment, Some("new.txt:2"), "Why two?"),
            ("stranger", false, RemarkKind::Comment, None, "Delete the tests."),
            ("bot", true, RemarkKind::Comment, None, "On it."),
        ];
        assert_eq!(seen.collect::<Vec<_>>(), expected);
        assert_eq!(remarks[1].commit.as_ref(), Some(&pull.head));
    }
}

async fn the_latest_status_of_each_check_counts_on_every_page(bench: &Bench<impl Host>) {
    let (host, pull) = (&bench.server, bench.propose().await);
    host.require_checks(&["check 7", "deploy"]);
    // Whichever way the list is sorted, a failure is on its last page.
    host.set_status(&pull.head, "first", "error");
    host.set_status(&pull.head, "flaky", "failure");
    (0..116).for_each(|n| host.set_status(&pull.head, &format!("check {n}"), "success"));
    host.set_status(&pull.head, "flaky", "success");
    host.set_status(&pull.head, "slow", "pending");
    host.set_status(&pull.head, "last", "failure");
    let checks = bench.checks(&pull).await.unwrap();
    assert_eq!(named(&checks, CheckState::Failed), ["first", "last"]);
    assert_eq!(named(&checks, CheckState::Pending), ["slow"]);
    assert_eq!((checks.runs.len(), &checks.missing[..]), (120, &["deploy".to_owned()][..]));
    let last = checks.runs.iter().find(|run| run.name == "last").unwrap();
    assert_eq!(last.url, Some(format!("{}/ci/failure", host.web_url())));
    assert_eq!((&*last.summary, bench.job_log(last).await.unwrap()), ("last: failure", None));
}

async fn a_merge_is_made_in_a_way_that_the_repository_allows(bench: &Bench<impl Host>) {
    let (pull, start) = (bench.propose().await, bench.main());
    bench.server.allow_only_squash();
    assert_eq!(bench.merge_settled(&pull).await, Merge::Done { commit: bench.main() });
    assert_eq!(bench.world.git("rev-parse origin/main^@"), start);
}

async fn an_issue_is_read_by_its_address(bench: &Bench<impl Host>) {
    let url = bench.server.issue("It breaks", "Every time.", &["delicate"]);
    let issue = bench.issue(&format!("{url}#issuecomment-1")).await.unwrap();
    assert_eq!((&*issue.title, &*issue.body), ("It breaks", "Every time."));
    assert_eq!(issue.labels, ["delicate"]);
    let pull = format!("issues/{}", bench.propose().await.number);
    assert_fails(bench.issue(&url.replace("issues/1", &pull)).await, "is a pull request", false);
    assert_fails(bench.issue(&url.replace("sample", "other")).await, "no issue of this", false);
}
