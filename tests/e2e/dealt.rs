//! Headers and checks of earlier results are shared among the ranks, and done once.

use std::fs;

use crate::support::{Outcome, Sandbox};

const FILES: u64 = 40;
const READ: &str = "stages.rows = { op = 'read', path = 'in' }";

fn read_by_rank(outcome: &Outcome) -> Vec<u64> {
    serde_json::from_value(outcome.summary()["bytes_read_by_rank"].clone()).unwrap()
}

fn read_outside_stages(outcome: &Outcome) -> u64 {
    read_by_rank(outcome).iter().sum::<u64>()
        - outcome.stage("rows")["bytes_read"].as_u64().unwrap()
}

fn with_arrays() -> Sandbox {
    let sandbox = Sandbox::new();
    for file in 0..FILES {
        let array = crate::support::files::npy("<i8", &[3], &[1i64, 2, 3]);
        sandbox.write(&format!("in/part{file}.npy"), array);
    }
    sandbox
}

#[test]
fn each_header_is_read_once_by_one_rank_and_not_again_when_all_is_done() {
    let sandbox = with_arrays();
    let run = sandbox.stages(READ);
    for run in [run.clone().threads(4), run.mpi(4)] {
        sandbox.forget();
        let first = run.succeeds();
        assert_eq!(read_outside_stages(&run.succeeds()), 0);
        let file = sandbox.read("in/part0.npy").len() as u64;
        let by_rank = read_by_rank(&first);
        let share = FILES / 4 * file;
        assert!(by_rank.iter().all(|bytes| (1..share * 3 / 2).contains(bytes)), "{by_rank:?}");
    }
}

#[test]
fn of_several_bad_headers_the_first_is_named_on_any_number_of_ranks() {
    let sandbox = with_arrays();
    for file in [7, 8, 9, 10, 30] {
        sandbox.write(&format!("in/part{file}.npy"), b"\x93NUMPY\x01\x00\xff");
    }
    let run = sandbox.stages(READ);
    for run in [run.clone().threads(1), run.clone().threads(5), run.mpi(3)] {
        run.fails(3, &["stage `rows`", "part7.npy"]);
    }
}

#[test]
fn one_large_shard_is_checked_by_all_ranks_and_damage_is_found_in_any_share() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.csv", format!("key\n{}", "12345678901\n".repeat(50_000)));
    let run = sandbox.stages(READ);
    let checkpoint = run.clone().threads(1).succeeds().stage("rows")["bytes_written"].as_u64();
    let check = run.clone().threads(5);
    let reused = check.succeeds();
    assert_eq!(reused.stages("reused"), ["rows"]);
    let by_rank = read_by_rank(&reused);
    assert!(by_rank.iter().all(|bytes| Some(*bytes * 6) > checkpoint), "{by_rank:?}");

    for tenth in [1, 5, 9] {
        let pack = &sandbox.stored_files(".shuffle/plan", "rows", "rows")[0];
        let mut bytes = fs::read(pack).unwrap();
        bytes[40_000 * tenth] ^= 1;
        fs::write(pack, bytes).unwrap();
        let reason = check.succeeds().stage("rows")["reason"].to_string();
        assert!(reason.contains(".pack is missing or damaged"), "{reason}");
        run.clone().args("--force rows").threads(1).succeeds();
    }
}
