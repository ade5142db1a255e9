//! Before and after a run: `--dry-run`, `status`, `graph` and `clean`.

use crate::support::graph::Graph;
use crate::support::{Sandbox, assert_same, files_below, shipped};

#[test]
fn a_dry_run_gives_reasons_and_estimates_and_changes_nothing() {
    let sandbox = Sandbox::new();
    let run = |arguments: &str| {
        sandbox
            .run(
                "demo.toml",
                "--set nodes=20000 --set edges=100000 --set method=random --set out=out",
            )
            .args(arguments)
    };
    let planned = run("--dry-run").succeeds();
    assert!(files_below(&sandbox.path("")).is_empty() && planned.stages("reused").is_empty());
    run("").succeeds();
    let written: usize = sandbox.snapshot("out").values().map(Vec::len).sum();
    let ratio = planned.summary()["estimate"]["output_bytes"].as_f64().unwrap() / written as f64;
    assert!((0.9..1.1).contains(&ratio), "{ratio}");

    let before = sandbox.snapshot(".shuffle");
    assert!(run("--dry-run").succeeds().stages("pending").is_empty());
    let changed = run("--dry-run --set parts=16").succeeds();
    assert_eq!(changed.stage("owners")["reason"], "parts: 4 -> 16");
    assert_eq!(changed.stage("renumbered")["reason"], "input `owners` changed");
    assert_same(&sandbox.snapshot(".shuffle"), &before);
}

#[test]
fn status_shows_what_is_done_and_what_failed() {
    let sandbox = Graph::shop(2).saved();
    sandbox.shuffle("status").fails(2, &["nothing to show"]);
    sandbox.write("assignment/user.txt", "7\n");
    sandbox.dispatch("").fails(3, &["user.txt"]);
    let status = sandbox.shuffle("status --json").succeeds();
    assert_eq!(status.stages("failed"), ["owners"]);
    assert_eq!(status.stages("reused"), ["edge_features", "edges", "node_features"]);
    assert!(
        sandbox
            .shuffle("status")
            .arg(&shipped("dispatch.toml"))
            .succeeds()
            .stdout
            .contains("partition 7 is out of range")
    );
}

#[test]
fn graph_prints_dot_and_mermaid() {
    let sandbox = Sandbox::new();
    sandbox.write("p.toml", "version = 1\n[stages.end]\nop = 'generate'\n[stages.node]\nop = 'distinct'\ninputs.rows = 'end.edges'\nafter = 'end'");
    let dot = sandbox.shuffle("graph p.toml").succeeds().stdout;
    assert!(
        dot.contains("\"end\" -> \"node\" [label=\"edges\"];") && dot.contains("[style=dashed]"),
        "{dot}"
    );
    let mermaid = sandbox.shuffle("graph p.toml --format mermaid").succeeds().stdout;
    assert_eq!(
        mermaid,
        "flowchart TD\n  s0[\"end<br>generate\"]\n  s1[\"node<br>distinct\"]\n  s0 -->|edges| s1\n  s0 -.-> s1\n"
    );
}

#[test]
fn clean_previews_and_then_frees_all_but_the_output() {
    let sandbox = Graph::shop(2).saved();
    sandbox.dispatch("").succeeds();
    let published = sandbox.snapshot("out");
    sandbox.dispatch("--set format=csc --until write_graph").succeeds();
    sandbox.write(".shuffle/dispatch/mine.txt", "mine");
    let all_files = || files_below(&sandbox.path(""));
    let before = all_files();

    let preview = sandbox.shuffle("clean --dry-run").succeeds().stdout;
    assert!(
        preview.contains("KiB")
            && preview.contains("out/.shuffle/write_graph.")
            && preview.contains("would free"),
        "{preview}"
    );
    assert_eq!(all_files(), before);
    sandbox.shuffle("clean").succeeds();
    assert!(!all_files().iter().any(|path| path.to_string_lossy().contains("shuffle/")
        && path.extension().is_some_and(|e| e == "npy" || e == "dgl")));
    assert!(
        sandbox
            .dispatch("")
            .succeeds()
            .stages("reused")
            .contains(&"write_node_features".to_owned())
    );
    sandbox.shuffle("clean --all").succeeds();
    assert_eq!(
        files_below(&sandbox.path(".shuffle/dispatch")),
        [sandbox.path(".shuffle/dispatch/mine.txt")]
    );
    assert_same(&sandbox.snapshot("out"), &published);
}

#[test]
fn the_report_is_one_page_in_which_names_stay_text() {
    let mut graph = Graph::shop(3);
    graph.nodes[0].name = "<img src=x>".to_owned();
    graph.edges[0].name = "user:buys:<img src=x>".to_owned();
    let sandbox = graph.saved();
    sandbox.dispatch("--until quality").threads(2).succeeds();
    sandbox.shuffle("report").succeeds();
    let page = sandbox.text("report.html");
    for part in [
        "type &lt;img src=x&gt;",
        "rank 1",
        "class=\"pending\"",
        "class=\"done\"",
        "edges from partition 2 to 0",
    ] {
        assert!(page.contains(part), "{part}");
    }
    assert!(page.contains("href=\"#group-") && page.contains("<summary>partitions ("));
    let page = page.replace("href=\"#group-", "");
    assert!(
        ["<img", "<script", "href=", "http:", "https:"].iter().all(|part| !page.contains(part))
    );
}
