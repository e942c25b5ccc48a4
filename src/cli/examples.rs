//! The examples at the end of each command's `--help`.

use clap::Command;

const EXAMPLES: &[&str] = &[
    r#"run "add a --verbose flag""#,
    "run --file ~/bug.md --until plan",
    "run --issue https://github.com/OWNER/REPO/issues/7 --until merged",
    "run --card add-a-verbose-flag",
    "run --queue --until merged",
    r#"run "format the code" --mode building --agent-command "cargo fmt""#,
    r#"ask "where are tokens refreshed?""#,
    r#"audit "which routes lack a permission check?""#,
    r#"factory start --text "let people export their notes""#,
    "factory start --transcript ~/.claude/projects/PROJECT/SESSION.jsonl",
    "factory start --oracle oracle.md",
    "factory sign RUN",
    "factory resume RUN",
    "factory resume RUN --rebuild --max-cost 20",
    "factory status",
    "factory accept RUN",
    r#"card new "Search""#,
    r#"card new "Index" --parent search --plan "Add src/index.rs.""#,
    "card list",
    "card show search --json",
    r#"card edit query --plan "Add src/query.rs." --after index"#,
    "card file search screenshot.png > screenshot.png",
    r#"card say search "Leave the tests as they are.""#,
    "card withdraw search 12",
    "card interrupt search",
    "card start search",
    "card start search --fan-out",
    "card stop search",
    "card build search",
    "card complete search",
    "card cancel search",
    "attach",
    "attach add-a-verbose-flag",
    "attach add-a-verbose-flag --cast > run.cast",
    r#"tag set billing --overview "Amounts are in cents." --file src/billing.rs"#,
    "tag list",
    "worktree list",
    "worktree clean --dry-run",
    "doctor",
    r#"doctor --agent acp --agent-command "opencode acp""#,
    "demo",
    "serve",
    "serve --listen 0.0.0.0:7411 --max-pods 8",
    "tool list_tasks",
    r#"tool get_task '{"task_id": "search"}'"#,
    "mcp",
    "skills install",
    "skills install --dir .claude/skills",
    "completions bash > ~/.local/share/bash-completion/completions/conveyor-agent",
    "completions zsh > ~/.zfunc/_conveyor-agent",
    "completions fish > ~/.config/fish/completions/conveyor-agent.fish",
];

/// Gives every command, at any depth, the examples that begin with its name.
pub fn add_to(program: Command) -> Command {
    program.mut_subcommands(|command| add_under("", command))
}

fn add_under(parents: &str, command: Command) -> Command {
    let start = format!("{parents}{} ", command.get_name());
    let own = EXAMPLES.iter().filter(|it| it.starts_with(&start) || **it == start.trim_end());
    let help = own.fold("Examples:".to_owned(), |help, it| help + "\n  conveyor-agent " + it);
    command.after_help(help).mut_subcommands(|inner| add_under(&start, inner))
}
