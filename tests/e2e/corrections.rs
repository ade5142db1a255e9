//! Of what format 1's release finished, just the results that were wrong are made again.

use serde_json::Value;

use crate::support::Sandbox;

/// Makes a manifest as that release stored it, and tells whether it differed.
fn forget_corrections(sandbox: &Sandbox, stage: &str) -> bool {
    let path = format!(".shuffle/plan/shuffle-stages/{stage}/manifest.json");
    let mut body: Value = sandbox.json(&path)["body"].take();
    let had_any = body["recipe"].as_object_mut().unwrap().remove("corrections").is_some();
    let checksum = crc32fast::hash(body.to_string().as_bytes());
    sandbox.write(&path, format!(r#"{{"version":1,"checksum":{checksum},"body":{body}}}"#));
    had_any
}

#[test]
fn a_wrong_result_runs_again_and_says_so_and_a_right_one_is_reused() {
    let graph =
        |settings: &str| format!("op = 'build_graph', edges = [{{ path = 'in.csv' }}]{settings}");
    let read = "op = 'read', path = 'in.csv'".to_owned();
    for (text, stage, reason) in [
        ("src,dst\n1,2\n", graph(", split = [0.8, 0.1, 0.1]"), None),
        ("a,b\n1,2.5\n", read.clone(), None),
        ("a,b\n1,2.50\n", read, Some("values do not change")),
        ("id,src,dst\n0,1,2\n", graph(""), Some("which columns are the ends")),
        ("1,2\n", graph(", split = [1, 0, 0], split_on = 'edges'"), Some("same mask")),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("in.csv", text);
        let run = sandbox.stages(&format!("stages.rows = {{ {stage} }}"));
        run.succeeds();
        assert_eq!(forget_corrections(&sandbox, "rows"), reason.is_some());
        let again = run.succeeds();
        assert_eq!(again.stages("ran").len(), usize::from(reason.is_some()));
        reason.inspect(|reason| again.says(&["is corrected", reason]));
    }
}
