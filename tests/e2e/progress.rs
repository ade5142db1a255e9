//! Progress inside a stage: a killed run leaves its units of work to the next.
//!
//! Time is counted in disk operations, and work in the bytes that are written to packs.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int64Array, StringArray};
use fastrand::Rng;
use parquet::basic::Compression;
use serde_json::{Value, json};

use crate::local_disks::{HERE, on_hosts};
use crate::support::files::parquet_with;
use crate::support::{Outcome, Sandbox, Snapshot, assert_same, files_below};

const ROWS: i64 = 6000;
const NODES: i64 = 2500;

const SORT: &str = "op = 'sort', inputs.rows = 'left', key = 'word, key'";
const JOIN: &str =
    "op = 'join', inputs = { left = 'left', right = 'right' }, on = 'key', how = 'left'";
const FILTERED_JOIN: &str = "op = 'join', inputs = { left = 'few', right = 'left' }, on = 'key'";
const REDUCE: &str =
    "op = 'reduce', inputs.rows = 'left', by = 'word', compute = { n = 'count', x = 'sum(x)' }";
const TOTAL: &str = "op = 'reduce', inputs.rows = 'long', compute.x = 'sum(x)'";
const DISTINCT: &str = "op = 'distinct', inputs.rows = 'left', by = 'key'";
const SHUFFLE: &str = "op = 'shuffle', inputs.rows = 'left', by = 'range', key = 'x', buckets = 5";
const LOOKUP: &str = "op = 'lookup', inputs = { rows = 'left', table = 'right' }, id = 'key', \
                      columns = 'name'";
const SCAN: &str = "op = 'scan', inputs.rows = 'long', column = 'x', into = 'y'";
const LIMIT: &str = "op = 'limit', inputs.rows = 'left', by = 'key', order = 'x DESC', last = 2";
const WINDOW: &str = "op = 'window', inputs.rows = 'left', by = 'word', order = 'key', \
                      compute = { place = 'rank', total = 'sum(x)' }";
const FULL_JOIN: &str =
    "op = 'join', inputs = { left = 'few', right = 'right' }, on = 'key', how = 'full'";
const SPREAD: &str = "op = 'reduce', inputs.rows = 'left', by = 'word', \
                      compute = { keys = 'count(DISTINCT key)', x = 'stddev(2 * x)' }";
const CORE: &str =
    "op = 'k_core', inputs.rows = 'edges', source = 'from', destination = 'to', k = 3";
const COMPONENTS: &str =
    "op = 'components', inputs.rows = 'edges', source = 'from', destination = 'to'";

fn save(sandbox: &Sandbox, name: &str, columns: Vec<(&str, ArrayRef)>) {
    let rows = columns[0].1.len();
    let file = parquet_with(columns, rows.div_ceil(40), Compression::UNCOMPRESSED, None);
    sandbox.write(&format!("{name}.parquet"), file);
}

fn tables() -> Sandbox {
    let sandbox = Sandbox::new();
    let mut rng = Rng::with_seed(1);
    let mut keys = |rows| Int64Array::from_iter_values((0..rows).map(|_| rng.i64(0..NODES)));
    let words = |keys: &Int64Array| -> ArrayRef {
        Arc::new(StringArray::from_iter_values(keys.values().iter().map(|key| format!("w{key}"))))
    };
    let floats = |rows: i64| -> ArrayRef {
        Arc::new(Float64Array::from_iter_values((0..rows).map(|row| (row as f64).tan())))
    };
    let [left, word, other, right, few] = [ROWS, ROWS, ROWS, NODES, 300].map(&mut keys);
    let all = Int64Array::from_iter_values((0..NODES).rev());
    save(&sandbox, "edges", vec![("from", words(&word)), ("to", words(&other))]);
    save(&sandbox, "nodes", vec![("id", words(&all))]);
    save(
        &sandbox,
        "left",
        vec![("key", Arc::new(left)), ("word", words(&word)), ("x", floats(ROWS))],
    );
    save(&sandbox, "right", vec![("key", Arc::new(right)), ("name", words(&all))]);
    save(&sandbox, "few", vec![("key", Arc::new(few))]);
    let names = Vec::from_iter((0..40).map(|column| format!("c{column}")));
    let wide = names.iter().map(|name| (name.as_str(), Arc::new(keys(200)) as ArrayRef));
    let numbers = Int64Array::from_iter_values((0..200).map(|row| row * 7 % 200));
    save(&sandbox, "wide", wide.chain([("row", Arc::new(numbers) as ArrayRef)]).collect());
    save(&sandbox, "long", vec![("x", floats(140_000))]);
    sandbox
}

/// A plan whose stage `work` has these settings.
fn plan_with(settings: &str, root: &str, out: &str) -> String {
    let mut plan = format!(
        "version = 1\n[stages]\nwork = {{ {settings} }}
        write = {{ op = 'write', inputs.rows = 'work', out = '{out}/rows.parquet' }}\n"
    );
    for name in ["left", "right", "few", "long", "wide", "edges"] {
        if settings.contains(&format!("'{name}'")) {
            plan += &format!("{name} = {{ op = 'read', path = '{root}/{name}.parquet' }}\n");
        }
    }
    plan
}

fn graph_plan(nodes: &str) -> String {
    format!(
        "version = 1\n[stages.work]\nop = 'build_graph'\n{nodes}
        [[stages.work.edges]]\npath = 'edges.parquet'\nsource = 'from'\ndestination = 'to'
        source_type = 'n'\ndestination_type = 'n'
        [stages.write]\nop = 'write'\ninputs.rows = 'work.edges'\nout = 'out/edges'"
    )
}

const LISTED_NODES: &str = "nodes = [{ path = 'nodes.parquet', type = 'n', id = 'id' }]";

/// A plan, with the output of a run that commits nothing.
struct Job {
    sandbox: Sandbox,
    expected: Snapshot,
    batch: usize,
}

/// What a run did.
struct Traced {
    outcome: Outcome,
    operations: u64,
    pack_bytes: u64,
}

impl Job {
    fn new(plan: &str) -> Self {
        let sandbox = tables();
        sandbox.write("plan.toml", plan);
        sandbox.run("plan.toml", "").threads(1).succeeds();
        let expected = sandbox.snapshot("out");
        sandbox.forget();
        Self { sandbox, expected, batch: if plan.contains("'long'") { 1 << 17 } else { 4096 } }
    }

    fn of(settings: &str) -> Self {
        Self::new(&plan_with(settings, ".", "out"))
    }

    /// Commits at every chance, unless `hooks` say otherwise.
    fn run(&self, ranks: usize, hooks: Value) -> Traced {
        let sandbox = &self.sandbox;
        sandbox.remove("trace");
        // A run that is killed at its first operation logs nothing.
        sandbox.write("trace/log", "");
        let mut all = json!({"commit_interval": 0, "batch": self.batch, "piece": 1 << 20, "trace": sandbox.path("trace")});
        all.as_object_mut().unwrap().extend(hooks.as_object().unwrap().clone());
        let outcome =
            sandbox.run("plan.toml", "--log-level debug").threads(ranks).hooks(all).outcome();
        let log = sandbox.text("trace/log");
        let mut pack_bytes = 0;
        for line in log.lines() {
            let write = &serde_json::from_str::<Value>(line).unwrap()[1]["Write"];
            if write[0].as_str().is_some_and(|path| path.ends_with(".pack")) {
                pack_bytes += write[2].as_u64().unwrap();
            }
        }
        Traced { outcome, operations: log.lines().count() as u64, pack_bytes }
    }

    /// Checks the output of a run that has ended well, and removes all that it left.
    #[track_caller]
    fn finish(&self, run: Traced) -> Traced {
        assert_eq!(run.outcome.code, 0, "{}", run.outcome.stderr);
        assert_same(&self.sandbox.snapshot("out"), &self.expected);
        self.sandbox.forget();
        run
    }

    /// Kills each run after a quarter of an undisturbed one, and gives the next other ranks.
    #[track_caller]
    fn ends_although_always_killed(&self, sharded: bool) {
        let whole = self.finish(self.run(2, json!({"sharded": sharded})));
        let hooks = json!({"sharded": sharded, "fault": [whole.operations / 4, {"signal": 9}]});
        let mut written = 0;
        for (kills, ranks) in [2, 3, 1].into_iter().cycle().enumerate().take(9) {
            let run = self.run(ranks, hooks.clone());
            written += run.pack_bytes;
            if run.outcome.code != 128 + 9 {
                self.finish(run);
                assert!(kills >= 3, "it was killed only {kills} times");
                let allowed = whole.pack_bytes * 3 / 2;
                assert!(written <= allowed, "{written} bytes, not at most {allowed}");
                return;
            }
        }
        panic!("it does not end");
    }

    fn work_files(&self, extension: &str) -> Vec<PathBuf> {
        let mut files = files_below(&self.sandbox.path(".shuffle"));
        files.retain(|file| file.extension().is_some_and(|found| found == extension));
        files
    }

    /// Spoils a pack, removes one, tears a journal's last line or spoils any of its lines.
    fn damage(&self, rng: &mut Rng) {
        let extension = if rng.bool() { "pack" } else { "jsonl" };
        let Some(file) = rng.choice(self.work_files(extension)) else { return };
        let mut bytes = std::fs::read(&file).unwrap();
        let is_written = |at: &usize| bytes[*at] != 0;
        let Some(at) = rng.choice(Vec::from_iter((0..bytes.len()).filter(is_written))) else {
            return;
        };
        match rng.u8(..4) {
            0 => return std::fs::remove_file(file).unwrap(),
            1 => bytes.truncate(at),
            _ => bytes[at] ^= 1,
        }
        std::fs::write(file, bytes).unwrap();
    }

    /// Kills runs at random points. Each has other ranks and batches, and so other buckets and
    /// strategies, and finds something damaged.
    fn survives_any_history(&self) {
        let operations = self.finish(self.run(2, json!({}))).operations;
        let mut rng = Rng::with_seed(operations);
        let mut kills = 0;
        while kills < 8 {
            for attempt in 0.. {
                let at = if attempt < 5 { rng.u64(1..operations / 2) } else { u64::MAX };
                let hooks = json!({
                    "batch": self.batch << rng.u8(..3),
                    "sharded": rng.bool(),
                    "fault": [at, {"signal": 9}],
                });
                let run = self.run(rng.usize(1..4), hooks);
                if run.outcome.code != 128 + 9 {
                    self.finish(run);
                    break;
                }
                kills += 1;
                self.damage(&mut rng);
            }
        }
    }
}

#[test]
fn a_sort_that_is_always_killed_ends_with_little_more_work() {
    Job::of(SORT).ends_although_always_killed(false);
}

#[test]
fn a_join_that_is_always_killed_ends_with_little_more_work() {
    let job = Job::of(JOIN);
    job.ends_although_always_killed(false);
    job.ends_although_always_killed(true);
}

#[test]
fn a_join_of_rows_that_are_selected_on_the_way_is_committed_too() {
    let join = "op = 'join', inputs = { left = 'some', right = 'right' }, on = 'key'";
    let select = "some = { op = 'select', inputs.rows = 'left', where = 'key % 8 > 0' }
        left = { op = 'read', path = 'left.parquet' }";
    Job::new(&(plan_with(join, ".", "out") + select)).ends_although_always_killed(false);
}

#[test]
fn other_operators_that_are_always_killed_end_with_little_more_work() {
    for settings in [REDUCE, DISTINCT, SHUFFLE, LOOKUP] {
        println!("{settings}");
        Job::of(settings).ends_although_always_killed(settings == SHUFFLE);
    }
}

#[test]
fn a_graph_whose_building_is_always_killed_is_built_with_little_more_work() {
    Job::new(&graph_plan("")).ends_although_always_killed(false);
    Job::new(&graph_plan(LISTED_NODES)).ends_although_always_killed(true);
}

#[test]
fn preparing_that_is_always_killed_ends_with_little_more_work() {
    for settings in [LIMIT, WINDOW, SPREAD, CORE, COMPONENTS] {
        println!("{settings}");
        Job::of(settings).ends_although_always_killed(settings == CORE);
    }
}

#[test]
fn prepared_tables_are_the_same_after_kills_and_damage() {
    for settings in [LIMIT, WINDOW, FULL_JOIN, SPREAD, CORE, COMPONENTS] {
        println!("{settings}");
        Job::of(settings).survives_any_history();
    }
}

#[test]
fn tables_are_the_same_after_kills_damage_and_changes_of_ranks_and_budget() {
    for settings in [SORT, JOIN, FILTERED_JOIN, REDUCE, TOTAL, DISTINCT, SHUFFLE, LOOKUP, SCAN] {
        println!("{settings}");
        Job::of(settings).survives_any_history();
    }
}

#[test]
fn wide_tables_are_the_same_after_kills_damage_and_changes_of_ranks_and_budget() {
    for settings in [
        "op = 'sort', inputs.rows = 'wide', key = 'c3'",
        "op = 'shuffle', inputs.rows = 'wide', by = 'hash', key = 'c3', buckets = 3",
        "op = 'lookup', inputs = { rows = 'wide', table = 'wide' }, id = 'row', prefix = 'p'",
    ] {
        println!("{settings}");
        Job::of(settings).survives_any_history();
    }
}

#[test]
fn partitions_are_the_same_after_kills_damage_and_changes_of_ranks_and_budget() {
    let plan = "version = 1\n[stages.work]\nplan = 'edge-list'\n[stages.work.params]
        edges = 'edges.parquet'\nsource = 'from'\ndestination = 'to'\nhomogeneous = true
        method = 'random'\nparts = 3\nout = 'out'";
    Job::new(plan).survives_any_history();
}

#[test]
fn graphs_are_the_same_after_kills_damage_and_changes_of_ranks_and_budget() {
    for nodes in ["", LISTED_NODES] {
        Job::new(&graph_plan(nodes)).survives_any_history();
    }
}

#[test]
fn a_kill_around_a_stages_commit_costs_no_work_and_leaves_no_scratch() {
    let job = Job::of(LIMIT);
    let whole = job.finish(job.run(1, json!({})));
    let log = job.sandbox.text("trace/log");
    let is_commit = |line: &str| line.contains("Rename") && line.contains("/work.");
    let commit = log.lines().position(is_commit).unwrap();
    for at in commit - 8..commit + 4 {
        let first = job.run(1, json!({"fault": [at, {"signal": 9}]}));
        assert_eq!(first.outcome.code, 128 + 9);
        let second = job.run(2, json!({}));
        assert_eq!(job.work_files("pack"), Vec::<PathBuf>::new(), "after a kill at {at}");
        let written = first.pack_bytes + job.finish(second).pack_bytes;
        assert!(written < whole.pack_bytes * 21 / 20, "{written} after a kill at {at}");
    }
}

#[test]
fn a_torn_line_costs_its_unit_alone() {
    let job = Job::of(SORT);
    let whole = job.finish(job.run(2, json!({})));
    let first = job.run(2, json!({"fault": [whole.operations * 2 / 3, {"signal": 9}]}));
    let logs = job.work_files("jsonl");
    assert!(!logs.is_empty());
    for log in logs {
        let lines = std::fs::read(&log).unwrap();
        std::fs::write(log, &lines[..lines.len() - 9]).unwrap();
    }
    let second = job.finish(job.run(2, json!({})));
    assert!(first.pack_bytes + second.pack_bytes < whole.pack_bytes * 9 / 8);
}

#[test]
fn a_request_to_stop_commits_inside_a_stage_and_the_next_run_goes_on() {
    let job = Job::of(JOIN);
    let never = json!({"commit_interval": 1000, "sharded": true});
    let whole = job.finish(job.run(1, never.clone()));
    let log = job.sandbox.text("trace/log");
    let first_write = log.lines().find(|line| line.contains("Write") && line.contains("/work."));
    let start = &serde_json::from_str::<Value>(first_write.unwrap()).unwrap()[0];
    // Without a clock, a stage records finished work only once it has been interrupted.
    let mut written = Vec::new();
    for at in [start.as_u64().unwrap(), whole.operations / 3] {
        let mut hooks = never.clone();
        hooks["fault"] = json!([at, {"signal": libc::SIGUSR1}]);
        let stopped = job.run(1, hooks);
        assert_eq!(stopped.outcome.code, 75, "{}", stopped.outcome.stderr);
        written.push(stopped.pack_bytes);
    }
    let last = job.finish(job.run(2, never));
    assert_eq!(last.outcome.stage("work")["status"], "ran");
    let [before, after, whole] = [written.iter().sum(), last.pack_bytes, whole.pack_bytes];
    assert!(before > whole / 4 && after > whole / 8, "{before} and {after} of {whole}");
    assert!(before + after < whole * 9 / 8, "{before} and {after} of {whole}");
}

#[test]
fn a_join_whose_hash_table_takes_longer_than_a_run_goes_on_in_buckets() {
    let job = Job::of(JOIN);
    let spreads = |run: &Traced| run.outcome.stderr.contains("both are spread");
    let whole = job.run(1, json!({}));
    assert!(!spreads(&job.finish(whole)));
    let log = job.sandbox.text("trace/log");
    let is_first_row =
        |line: &str| line.contains("Write") && line.contains(".pack") && !line.contains("scratch");
    let at = log.lines().position(is_first_row).unwrap() + 1;
    assert_eq!(job.run(1, json!({"fault": [at, {"signal": 9}]})).outcome.code, 128 + 9);
    assert!(spreads(&job.finish(job.run(1, json!({})))));
}

#[test]
fn only_the_units_of_a_lost_host_are_done_again_on_mpi() {
    let settings =
        "op = 'join', inputs = { left = 'left', right = 'few' }, on = 'key', how = 'left'";
    let job = Job::of(settings);
    let sandbox = &job.sandbox;
    let root = sandbox.path("").display().to_string();
    // The small result at which a run ends has a copy on another host, so that must not be `work`.
    let count = "count = { op = 'reduce', inputs.rows = 'work', compute.n = 'count' }";
    sandbox.write("hosts.toml", plan_with(settings, &root, &format!("{HERE}/out")) + count);
    let arguments = format!("run {root}/hosts.toml --json --work-dir {HERE}/work --local-disks");
    let written = |hosts: &str, more: &str| {
        let outcome = on_hosts(sandbox, hosts, &format!("{arguments} {more}")).succeeds();
        outcome.stage("work")["bytes_written"].as_u64().unwrap()
    };
    let whole = written("a b c", "--until count");
    sandbox.remove("a");
    let again = written("new b c", "");
    assert_same(&sandbox.snapshot("new/out"), &job.expected);
    assert!(again > whole / 4 && again < whole / 2, "{again} of {whole}");
}

const FEATURES: &str = "version = 1
[stages]
nodes = { op = 'write', inputs.rows = 'work.node_features', out = 'out/nodes' }
edges = { op = 'write', inputs.rows = 'work.edge_features', out = 'out/edges' }
state = { op = 'write_state', inputs.state = 'work.state', out = 'out/state.json' }
classes = { op = 'write_state', inputs.state = 'work.state', contents = 'edge_classes', out = 'out/classes.json' }
[stages.work]
op = 'build_graph'
missing = 'drop'
nodes = [
    { type = 'n', path = 'nodes.parquet', id = 'id' },
    { type = 'n', path = 'right.parquet', id = 'name', features = 'key' },
]
[[stages.work.edges]]
path = 'left.parquet'
source = 'word'
source_type = 'n'
destination = 'key'
destination_type = 'k'
features = 'x'
transforms.rank = { columns = 'x', transform = 'rank_gauss' }
transforms.share = { columns = 'x', transform = 'standard' }
tasks = [{ task = 'classification', column = 'word', count_classes = true }]";

#[test]
fn features_and_their_state_survive_any_history() {
    Job::new(FEATURES).survives_any_history();
}

#[test]
fn features_end_although_always_killed() {
    Job::new(FEATURES).ends_although_always_killed(false);
}
