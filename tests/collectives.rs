//! One suite for every collective against a serial reference, on threads and on real MPI.

#[path = "e2e/support/mpi_settings.rs"]
mod mpi_settings;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use shuffle::comm::{self, Comm, Schedule};
use shuffle::{Error, Result};

/// A step `x -> a * x + b`. Chaining steps is associative, and does not commute.
type Step = [u32; 2];

fn chain([a, b]: Step, [c, d]: Step) -> Step {
    [a.wrapping_mul(c), b.wrapping_mul(c).wrapping_add(d)]
}

/// `length` scales the messages. Each rank has other contents.
fn suite(comm: &Comm, root: usize, length: usize) -> Result<()> {
    let rank = comm.rank();
    let size = comm.size();
    let text = |rank: usize| format!("{rank};").repeat(length);
    let steps = |rank: usize| {
        (0..length)
            .map(|at| [2 * (rank + at) as u32 + 3, (rank ^ at) as u32])
            .collect::<Vec<Step>>()
    };
    let texts = || (0..size).map(text);
    let join = |a: String, b: String| a + &b;
    let at_root = rank == root;

    assert!(comm.broadcast(root, at_root.then(|| text(root)))? == text(root));
    assert!(comm.reduce(root, text(rank), join)? == at_root.then(|| texts().collect()));
    assert!(comm.all_reduce(text(rank), join)? == texts().collect::<String>());
    assert!(comm.gather(root, text(rank))? == at_root.then(|| texts().collect()));
    assert!(comm.scatter(root, at_root.then(|| texts().collect()))? == text(rank));
    assert!(comm.scan(text(rank), join)? == texts().take(rank).reduce(join));
    let letter = |from: usize, to: usize| text(from * size + to).repeat((from + to) % 3);
    assert!(
        comm.all_to_all((0..size).map(|to| letter(rank, to)).collect())?
            == (0..size).map(|from| letter(from, rank)).collect::<Vec<_>>()
    );

    let mut array = if at_root { steps(root) } else { vec![[9, 9]; rank] };
    comm.broadcast_array(root, &mut array)?;
    assert!(array == steps(root));
    let chained = (0..size)
        .map(steps)
        .reduce(|a, b| a.into_iter().zip(b).map(|(a, b)| chain(a, b)).collect())
        .unwrap();
    let [mut reduced, mut everywhere] = [steps(rank), steps(rank)];
    comm.reduce_array(root, &mut reduced, chain)?;
    comm.all_reduce_array(&mut everywhere, chain)?;
    assert!(everywhere == chained && (!at_root || reduced == chained));
    comm.barrier()
}

fn map_suite(comm: &Comm, tasks: usize, length: usize) -> Result<()> {
    let task = |at: usize| at.to_string().repeat(length);
    let job = (comm.rank() == 0).then(|| ("!".to_owned(), (0..tasks).map(task).collect()));
    let results = comm.map(job, 1 + tasks % 3, |mark: &String, task: String| task + mark)?;
    assert!(results == (comm.rank() == 0).then(|| (0..tasks).map(|at| task(at) + "!").collect()));
    Ok(())
}

fn small_messages(comm: &Comm) -> Result<()> {
    for branching in [2, 3, comm.size().max(2)] {
        comm.set_branching(branching);
        (0..comm.size()).try_for_each(|root| suite(comm, root, (root + branching) % 3))?;
        map_suite(comm, 0, 1)?;
        map_suite(comm, 60 + branching, 1)?;
    }
    Ok(())
}

/// More chunks than the window holds, and a last chunk that is exactly full.
fn large_messages(comm: &Comm) -> Result<()> {
    comm.set_branching(2);
    suite(comm, comm.size() / 2, 5 << 19)?;
    for length in (1 << 20) - 6..1 << 20 {
        assert_eq!(comm.broadcast(0, Some("x".repeat(length)))?.len(), length);
    }
    map_suite(comm, 9, 5 << 20)
}

#[test]
fn on_threads() {
    (1..=17).for_each(|ranks| drop(comm::run_on_threads(ranks, small_messages).unwrap()));
    comm::run_on_threads(4, large_messages).unwrap();
}

#[test]
#[ignore = "it is one rank of `on_mpi`"]
fn as_one_rank() {
    let size = comm::run(1, |comm| {
        small_messages(comm).and_then(|()| large_messages(comm)).map(|()| comm.size())
    })
    .unwrap();
    println!("passed among {size}");
}

#[test]
fn on_mpi() {
    for ranks in [1, 2, 5] {
        let mut mpirun = std::process::Command::new("mpirun");
        mpirun
            .envs(mpi_settings::mpi_settings())
            .args(["-n", &ranks.to_string()])
            .arg(std::env::current_exe().unwrap());
        let output = mpirun.args(["--ignored", "--nocapture", "as_one_rank"]).output().unwrap();
        let passed = String::from_utf8_lossy(&output.stdout)
            .matches(&format!("passed among {ranks}"))
            .count();
        assert!(
            output.status.success() && passed == ranks,
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}

#[test]
fn schedules_for_ten_thousand_ranks_reach_each_once_at_logarithmic_depth() {
    const SIZE: usize = 10_000;
    for (root, branching) in [(0, 2), (1, 2), (4321, 3), (SIZE - 1, 4), (17, 16), (5000, 100)] {
        let mut reached = vec![0; SIZE];
        let mut level = vec![(root, None)];
        let mut depth = 0;
        while !level.is_empty() {
            let mut next = Vec::new();
            for (rank, parent) in level {
                let schedule = Schedule::tree(rank, SIZE, root, branching).unwrap();
                assert!(schedule.parent == parent && schedule.children().len() <= branching);
                reached[rank] += 1;
                next.extend(schedule.children().into_iter().map(|child| (child, Some(rank))));
            }
            level = next;
            depth += 1;
        }
        assert!(reached.iter().all(|times| *times == 1));
        assert!(depth <= SIZE.ilog(branching) + 3, "{depth} levels at branching {branching}");
    }
    assert_eq!(Schedule::tree(7, SIZE, 7, SIZE).unwrap().children().len(), SIZE - 1);
}

#[test]
fn a_failure_or_misuse_on_one_rank_ends_all() {
    let message =
        |body: fn(&Comm) -> Result<()>| comm::run_on_threads(5, body).unwrap_err().to_string();
    assert_eq!(
        message(|comm| if comm.rank() == 3 { Err(Error::other("mine")) } else { comm.barrier() }),
        "mine"
    );
    assert!(
        message(|comm| if comm.rank() == 2 { panic!("boom") } else { comm.barrier() })
            .contains("rank 2: panic: boom")
    );
    assert!(
        message(|comm| comm.reduce_array(0, &mut vec![0u8; comm.rank()], |a, _| a))
            .contains("elements")
    );
    assert!(message(|comm| comm.broadcast(5, Some(()))).contains("no rank 5"));
    assert!(
        message(|comm| comm
            .map((comm.rank() == 0).then(|| ((), vec![0; 9])), 1, |(), _: u8| -> u8 {
                panic!("task")
            })
            .map(drop))
        .contains("task")
    );
}

#[test]
fn no_task_waits_behind_a_slow_one() {
    // The slow task ends only after all the others, wherever in a batch it stands.
    for slow in [0, 1, 9, 20] {
        let done = AtomicUsize::new(0);
        let start = Instant::now();
        let work = |_: &(), task: usize| {
            while task == slow && done.load(SeqCst) < 39 {
                assert!(start.elapsed() < Duration::from_secs(60), "tasks are stuck");
                std::thread::sleep(Duration::from_millis(1));
            }
            std::thread::sleep(Duration::from_millis(1));
            done.fetch_add(1, SeqCst)
        };
        let results = comm::run_on_threads(6, |comm| {
            comm.set_branching(2);
            comm.map((comm.rank() == 0).then(|| ((), (0..40).collect())), 8, work)
        });
        assert_eq!(results.unwrap()[0].as_ref().unwrap()[slow], 39);
    }
}

#[test]
fn time_in_a_reduction_is_recorded_as_such() {
    let pause = Duration::from_millis(20);
    let timings = comm::run_on_threads(2, |comm| {
        comm.all_reduce((), |(), ()| std::thread::sleep(pause))?;
        Ok((comm.take_timings(), comm.take_timings()))
    });
    let [(root, afterwards), (leaf, _)] = timings.unwrap()[..] else { unreachable!() };
    assert!(
        root.reduce >= pause
            && afterwards.reduce.is_zero()
            && leaf.reduce.is_zero()
            && !leaf.wait.is_zero()
    );
}
