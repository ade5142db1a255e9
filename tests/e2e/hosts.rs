//! A job over TCP among three hosts, which are network namespaces of the test's own.

use std::process::Command;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::drop_in::FLAGS;
use crate::resume::shop;
use crate::support::{Invocation, Sandbox, assert_same, wait_for};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/three-hosts");

struct Network<'a>(&'a Sandbox);

impl<'a> Network<'a> {
    fn create(sandbox: &'a Sandbox) -> Option<Self> {
        let network = Self(sandbox);
        if network.call("up", &[]).is_some() {
            return Some(network);
        }
        // Written past the test harness, which would hide it.
        let notice = b"SKIPPED: network namespaces cannot be made here\n";
        std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap();
        None
    }

    fn call(&self, action: &str, rest: &[&str]) -> Option<String> {
        let output =
            Command::new(SCRIPT).arg(action).arg(self.0.path("")).args(rest).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn processes(&self, host: usize) -> Vec<i32> {
        let listed = self.call("pids", &[&host.to_string()]).unwrap();
        listed.lines().map(|id| id.parse().unwrap()).collect()
    }

    fn dispatch(&self, hosts: &[usize]) -> Invocation {
        let sandbox = self.0;
        sandbox.write("hosts", String::from_iter(hosts.iter().map(|n| format!("10.77.0.{n}\n"))));
        let run = sandbox.shuffle(FLAGS).args("--ip-config hosts --ssh-port 2222");
        run.under(&[SCRIPT, "run", sandbox.path("").to_str().unwrap()])
    }
}

impl Drop for Network<'_> {
    fn drop(&mut self) {
        self.call("down", &[]);
    }
}

#[test]
fn a_job_takes_every_core_and_resumes_on_the_others_when_it_loses_a_host() {
    let (sandbox, expected) = shop();
    let Some(network) = Network::create(&sandbox) else { return };
    sandbox.write("hooks3", json!({"fault": [10, {"slow": 1000}]}).to_string());
    let running = network.dispatch(&[1, 2, 3]).env("AWS_SECRET_ACCESS_KEY", "hush").start();
    wait_for("host 3 to be at work", || {
        running.stderr().contains("injected fault") || running.stderr().contains("rror")
    });
    let cores = std::thread::available_parallelism().unwrap().get();
    assert!(running.stderr().contains(&format!("ranks: {}", 3 * cores)), "{}", running.stderr());
    let ssh = sandbox.text("ssh.log");
    assert!(ssh.contains("-p 2222 -o StrictHostKeyChecking=accept-new") && !ssh.contains("hush"));
    let has_the_key = |process: &i32| {
        let variables = std::fs::read(format!("/proc/{process}/environ")).unwrap_or_default();
        String::from_utf8_lossy(&variables).contains("AWS_SECRET_ACCESS_KEY=hush")
    };
    assert!(network.processes(3).iter().any(has_the_key));

    // Some end by themselves once the first is gone.
    for process in network.processes(3).into_iter().rev().filter_map(Pid::from_raw) {
        assert!(matches!(kill_process(process, Signal::KILL), Ok(()) | Err(Errno::SRCH)));
    }
    assert_ne!(running.finish().code, 0);
    wait_for("the other hosts to be idle", || (0..4).all(|n| network.processes(n).is_empty()));

    let resumed = network.dispatch(&[1, 2]).args("--ranks 3").succeeds();
    assert!(resumed.summary()["ranks"] == 3 && !resumed.stages("reused").is_empty());
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn partitions_follow_the_lines_of_the_host_list() {
    let (sandbox, _) = shop();
    let Some(network) = Network::create(&sandbox) else { return };
    let run = network.dispatch(&[3, 1, 1]).args("--out-dir own/out --ranks 3");
    run.fails(6, &["--local-disks"]);
    run.args("--local-disks").succeeds();
    let parts = |host: usize| {
        Vec::from_iter((0..3).filter(|part| sandbox.exists(&format!("disk{host}/out/part{part}"))))
    };
    assert_eq!([parts(3), parts(1)], [vec![0], vec![1, 2]]);
}
