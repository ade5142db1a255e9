//! Work directories of every released format open whole.

use std::path::Path;

use crate::support::{Sandbox, assert_same, files_below};

const READERS: &str = "
[stages]
a = { op = 'write', inputs.rows = 'graph.edges', out = 'out/edges.csv' }
b = { op = 'write', inputs.rows = 'graph.features', out = 'out/features.csv' }
c = { op = 'write', inputs.rows = 'owners', out = 'out/owners.csv' }
d = { op = 'write', inputs.rows = 'tasks', out = 'out/tasks.csv' }
";

#[test]
fn the_checkpoints_of_each_version_are_reused_and_read_as_fresh_ones_are() {
    let sandbox = Sandbox::new();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored");
    let plan = std::fs::read_to_string(stored.join("plan.toml")).unwrap();
    sandbox.write("plan.toml", format!("{plan}{READERS}"));
    sandbox.run("plan.toml", "").succeeds();
    let expected = sandbox.snapshot("out");

    for version in ["1", "2"] {
        sandbox.forget();
        for file in files_below(&stored.join(version)) {
            let name = file.strip_prefix(&stored).unwrap().to_str().unwrap();
            sandbox.write(name, std::fs::read(&file).unwrap());
        }
        let outcome = sandbox.run("plan.toml", &format!("--work-dir {version}")).succeeds();
        assert_eq!(outcome.stages("reused"), ["graph", "owners", "tasks"]);
        assert_same(&sandbox.snapshot("out"), &expected);
    }
}
