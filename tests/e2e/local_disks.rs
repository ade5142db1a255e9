//! `--local-disks`. Each host is a folder here: its ranks work in it, and all paths lead through
//! `/proc/self/cwd`.

use std::path::Path;

use serde_json::{Value, json};

use crate::buckets::shop_in_bucket;
use crate::resume::{flip_last_byte, shop};
use crate::support::{BINARY, Invocation, Sandbox, Snapshot, assert_same, shipped};

pub const HERE: &str = "/proc/self/cwd";

/// Runs `shuffle` with a rank in each of the folders.
pub fn on_hosts(sandbox: &Sandbox, hosts: &str, arguments: &str) -> Invocation {
    let mut launcher = vec!["mpirun".to_owned()];
    for host in hosts.split(' ') {
        std::fs::create_dir_all(sandbox.path(host)).unwrap();
        let folder = sandbox.path(host).display().to_string();
        launcher.extend(["-n", "1", "-wdir", &folder, BINARY].map(str::to_owned));
        launcher.extend(arguments.split_whitespace().chain([":"]).map(str::to_owned));
    }
    // The last rank's command is the invocation's own.
    launcher.truncate(launcher.iter().rposition(|word| word == BINARY).unwrap());
    sandbox.shuffle(arguments).under(&Vec::from_iter(launcher.iter().map(String::as_str)))
}

/// The arguments that run a shipped plan on the graph below `root`.
fn plan_on(plan: &str, root: &str) -> String {
    format!(
        "run {} --json --set graph={root}/graph/metadata.json --set assignment={root}/assignment \
         --set out={HERE}/out --work-dir {HERE}/work-{plan}",
        shipped(plan)
    )
}

fn from_shared_folder(sandbox: &Sandbox) -> String {
    plan_on("dispatch.toml", sandbox.path("").to_str().unwrap()) + " --local-disks"
}

fn copy_input(sandbox: &Sandbox, host: &str) {
    for folder in ["graph", "assignment"] {
        for (name, bytes) in sandbox.snapshot(folder) {
            sandbox.write(&format!("{host}/{folder}/{}", name.display()), bytes);
        }
    }
}

/// Each host has just the index and the partitions that DGL would give it.
#[track_caller]
pub fn assert_placed(sandbox: &Sandbox, hosts: &[&str], expected: &Snapshot) {
    for (at, host) in hosts.iter().enumerate() {
        let is_own = |name: &Path| {
            let parts = (at..64).step_by(hosts.len());
            name == "metadata.json"
                || parts.into_iter().any(|p| name.starts_with(format!("part{p}")))
        };
        let own = expected.clone().into_iter().filter(|(name, _)| is_own(name));
        assert_same(&sandbox.snapshot(&format!("{host}/out")), &own.collect());
    }
}

fn modified(sandbox: &Sandbox, name: &str) -> std::time::SystemTime {
    sandbox.path(name).metadata().unwrap().modified().unwrap()
}

#[test]
fn partitions_end_on_their_hosts_and_follow_when_those_change() {
    let (sandbox, expected) = shop();
    let arguments = from_shared_folder(&sandbox);
    on_hosts(&sandbox, "a b a b b", &arguments).cramped().succeeds();
    assert_placed(&sandbox, &["a", "b"], &expected);
    assert!(on_hosts(&sandbox, "a b", &arguments).succeeds().stages("ran").is_empty());

    on_hosts(&sandbox, "a b c d", &arguments).succeeds();
    assert_placed(&sandbox, &["a", "b", "c", "d"], &expected);
    let verify = plan_on("verify.toml", sandbox.path("").to_str().unwrap()) + " --local-disks";
    on_hosts(&sandbox, "a b c", &verify).succeeds();
    flip_last_byte(&sandbox.path("c/out/part2/node_feat.dgl"));
    on_hosts(&sandbox, "a b c", &verify).fails(9, &["part2/node_feat.dgl"]);
}

#[test]
fn the_files_of_surviving_hosts_stay_when_one_is_lost() {
    let (sandbox, expected) = shop();
    on_hosts(&sandbox, "a b c", &from_shared_folder(&sandbox)).succeeds();
    let written = modified(&sandbox, "b/out/part1/graph.dgl");
    let status = sandbox.shuffle("status --json --work-dir b/work-dispatch.toml").succeeds();
    assert!(status.stages("pending").is_empty());

    sandbox.remove("a");
    let resume = format!("resume --json --work-dir {HERE}/work-dispatch.toml");
    let resumed = on_hosts(&sandbox, "new b c new", &resume).succeeds();
    assert_placed(&sandbox, &["new", "b", "c"], &expected);
    assert_eq!(modified(&sandbox, "b/out/part1/graph.dgl"), written);
    assert_eq!(resumed.stage("write_node_features")["facts"]["files_reused"], 2);
}

#[test]
fn a_run_that_fails_anywhere_resumes_with_or_without_that_hosts_disk() {
    let (sandbox, expected) = shop();
    let arguments = from_shared_folder(&sandbox);
    let run = |hooks: Value| on_hosts(&sandbox, "a b c", &arguments).hooks(hooks);
    let mut warnings = String::new();
    for (at, lost) in (12..).step_by(13).zip(["b", "nothing", "a"].into_iter().cycle()) {
        ["a", "b", "c"].iter().for_each(|host| sandbox.remove(host));
        if run(json!({"piece": 200, "fault": [at, "error"]})).outcome().code == 0 {
            break;
        }
        sandbox.remove(lost);
        warnings += &run(json!({"piece": 200})).succeeds().stderr;
        assert_placed(&sandbox, &["a", "b", "c"], &expected);
    }
    assert!(warnings.contains("starting over for partition"), "{warnings}");
}

#[test]
fn copies_of_the_input_must_be_alike_but_need_not_be_everywhere() {
    let (sandbox, expected) = shop();
    ["a", "b"].iter().for_each(|host| copy_input(&sandbox, host));
    let arguments = plan_on("dispatch.toml", HERE) + " --local-disks";
    let run = on_hosts(&sandbox, "a b c", &arguments);
    run.succeeds();
    assert_placed(&sandbox, &["a", "b", "c"], &expected);
    copy_input(&sandbox, "c");
    assert!(run.succeeds().stages("ran").is_empty());
    flip_last_byte(&sandbox.path("b/graph/feat-0.npy"));
    run.fails(3, &["feat-0.npy: the copies of rank 0", "and rank 1", "differ"]);

    sandbox.write("a/rows/0.csv", "key\n2\n");
    sandbox.write("b/rows/1.csv", "key\n1\n");
    let sort = format!(
        "run {} --local-disks --set input={HERE}/rows --set out={HERE}/sorted.csv --work-dir {HERE}/w",
        shipped("sort.toml")
    );
    on_hosts(&sandbox, "a b", &sort).fails(3, &["1.csv: rank 0", "lacks this file"]);
    std::fs::rename(sandbox.path("a/rows/0.csv"), sandbox.path("b/rows/0.csv")).unwrap();
    on_hosts(&sandbox, "a b", &sort).succeeds();
    assert_eq!(sandbox.text("a/sorted.csv"), "key\n1\n2\n");
}

#[test]
fn large_copies_of_one_size_and_time_are_told_apart() {
    let sandbox = Sandbox::new();
    for (host, key) in [("a", "1\n"), ("b", "2\n")] {
        let name = format!("{host}/rows.csv");
        sandbox.write(&name, format!("key\n{}", key.repeat(200_000)));
        let file = std::fs::File::open(sandbox.path(&name)).unwrap();
        file.set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    let sort = format!(
        "run {} --local-disks --set input={HERE}/rows.csv --set out={HERE}/out --work-dir {HERE}/w",
        shipped("sort.toml")
    );
    on_hosts(&sandbox, "a b", &sort).fails(3, &["rows.csv: the copies of rank 0", "differ"]);
}

#[test]
fn a_computed_assignment_is_the_same_on_local_disks() {
    let (sandbox, _) = shop();
    let settings = "--set parts=3 --set format=graphbolt";
    let graph = sandbox.path("graph/metadata.json").display().to_string();
    let arguments = format!("run {} --set graph={graph} {settings}", shipped("partition.toml"));
    sandbox.shuffle(&arguments).args("--set out=out --set assignment=parts").succeeds();
    let places = format!("--set out={HERE}/out --set assignment={HERE}/parts --work-dir {HERE}/w");
    on_hosts(&sandbox, "a b b", &format!("{arguments} {places} --local-disks"))
        .cramped()
        .succeeds();
    assert_placed(&sandbox, &["a", "b"], &sandbox.snapshot("out"));
    assert_same(&sandbox.snapshot("a/parts"), &sandbox.snapshot("parts"));
}

#[test]
fn with_the_work_directory_in_a_bucket_a_run_goes_on_on_new_hosts() {
    let (sandbox, s3, expected) = shop_in_bucket();
    let arguments = plan_on("dispatch.toml", "s3://data");
    let arguments = arguments.replace(&format!("{HERE}/work"), "s3://data/work") + " --local-disks";
    on_hosts(&sandbox, "a b", &format!("{arguments} --until write_graph")).s3(s3.port).succeeds();
    let resume = "resume --json --work-dir s3://data/work-dispatch.toml";
    let resumed = on_hosts(&sandbox, "x y z", resume).s3(s3.port).succeeds();
    assert!(resumed.stages("reused").contains(&"routed_edges".to_owned()));
    assert_placed(&sandbox, &["x", "y", "z"], &expected);
}

#[test]
fn without_the_flag_folders_that_are_not_shared_are_refused_and_with_it_shared_ones_work() {
    let (sandbox, expected) = shop();
    let root = sandbox.path("").display().to_string();
    let own = plan_on("dispatch.toml", &root);
    let refused = |arguments: &str, code, what: &str| {
        on_hosts(&sandbox, "a b", arguments).fails(code, &[what, "--local-disks"]);
    };
    refused(&own, 6, "the work directory");
    let shared_work = own.replace(&format!("{HERE}/work"), &format!("{root}work"));
    refused(&shared_work, 6, "the output folder");
    let shared = shared_work.replace(&format!("{HERE}/out"), &format!("{root}out"));
    let own_input = shared.replace(&format!("{root}/graph"), &format!("{HERE}/graph"));
    refused(&own_input, 3, "if only some hosts have it");
    copy_input(&sandbox, "a");
    let outcome = on_hosts(&sandbox, "a b", &own_input).outcome();
    assert!(outcome.code != 0 && outcome.stderr.contains("--local-disks"), "{}", outcome.stderr);
    copy_input(&sandbox, "b");
    refused(&own_input, 6, ".npy is not on a file system that all ranks share");

    on_hosts(&sandbox, "a b", &format!("{shared} --local-disks")).succeeds();
    assert_same(&sandbox.snapshot("out"), &expected);
}
