//! A job over TCP among three hosts, which are network namespaces of the test's own.

use std::collections::BTreeSet;
use std::process::Command;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::drop_in::FLAGS;
use crate::resume::shop;
use crate::support::{Invocation, Running, Sandbox, assert_same, wait_for};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/three-hosts");

struct Network<'a>(&'a Sandbox);

impl<'a> Network<'a> {
    fn create(sandbox: &'a Sandbox) -> Self {
        let network = Self(sandbox);
        let up = Command::new(SCRIPT).arg("up").arg(sandbox.path("")).output().unwrap();
        let cause = String::from_utf8_lossy(&up.stderr);
        assert!(up.status.success(), "this test needs root and network namespaces: {cause}");
        network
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
        let run = sandbox.shuffle(FLAGS).args("--ip-config hosts");
        run.under(&[SCRIPT, "run", sandbox.path("").to_str().unwrap()])
    }

    /// The different settings with which ssh has connected since the last call.
    fn ssh_settings(&self) -> Vec<String> {
        let log = self.0.text("ssh-settings.log");
        self.0.remove("ssh-settings.log");
        Vec::from_iter(BTreeSet::from_iter(log.lines().map(str::to_owned)))
    }

    /// Waits for a rank to be at work on the host, and says whether any process there has the secret.
    fn has_secret(&self, host: usize, running: &Running) -> bool {
        let read = |process: &i32, file: &str| {
            let bytes = std::fs::read(format!("/proc/{process}/{file}")).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        wait_for("a rank on the host", || {
            assert!(!running.stderr().contains("error: "), "{}", running.stderr());
            self.processes(host).iter().any(|id| read(id, "cmdline").contains("--home-ranks"))
        });
        assert!(!self.0.text("ssh.log").contains("hush"));
        self.processes(host).iter().any(|id| read(id, "environ").contains("ACCESS_KEY=hush"))
    }

    fn kill(&self, host: usize) {
        // Some end by themselves once the first is gone.
        for process in self.processes(host).into_iter().rev().filter_map(Pid::from_raw) {
            assert!(matches!(kill_process(process, Signal::KILL), Ok(()) | Err(Errno::SRCH)));
        }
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
    let network = Network::create(&sandbox);
    sandbox.write("hooks3", json!({"fault": [10, {"slow": 1000}]}).to_string());
    let running = network.dispatch(&[1, 2, 3]).start();
    wait_for("host 3 to be at work", || {
        running.stderr().contains("injected fault") || running.stderr().contains("rror")
    });
    let cores = std::thread::available_parallelism().unwrap().get();
    assert!(running.stderr().contains(&format!("ranks: {}", 3 * cores)), "{}", running.stderr());
    network.kill(3);
    assert_ne!(running.finish().code, 0);
    wait_for("the other hosts to be idle", || (0..4).all(|n| network.processes(n).is_empty()));

    let resumed = network.dispatch(&[1, 2]).args("--ranks 3").succeeds();
    assert!(resumed.summary()["ranks"] == 3 && !resumed.stages("reused").is_empty());
    assert_same(&sandbox.snapshot("out"), &expected);
}

#[test]
fn partitions_follow_the_lines_of_the_host_list() {
    let (sandbox, _) = shop();
    let network = Network::create(&sandbox);
    let run = network.dispatch(&[3, 1, 1]).args("--out-dir own/out --ranks 3");
    run.fails(6, &["--local-disks"]);
    run.args("--local-disks").succeeds();
    let parts = |host: usize| {
        Vec::from_iter((0..3).filter(|part| sandbox.exists(&format!("disk{host}/out/part{part}"))))
    };
    assert_eq!([parts(3), parts(1)], [vec![0], vec![1, 2]]);
}

#[test]
fn the_users_settings_of_ssh_hold() {
    let (sandbox, _) = shop();
    let network = Network::create(&sandbox);
    let run = network.dispatch(&[1, 2]).args("--ranks 2");
    sandbox.write("ssh_config", "Port 2200\nHost 10.77.0.2\nStrictHostKeyChecking yes\n");
    let refused = run.outcome();
    assert!(refused.code != 0 && refused.stderr.contains("Host key verification failed"));
    assert!(!sandbox.exists("out"));

    sandbox.write("known_hosts", "10.77.0.2\n");
    run.succeeds();
    let expected = ["ask", "true"].map(|value| format!("port 2200 stricthostkeychecking {value}"));
    assert_eq!(network.ssh_settings(), expected);
}

/// A job starts, and only one with S3 carries keys, to known hosts alone. `with_mpi` puts an MPI's launcher on a run's PATH.
fn check_start_and_keys(with_mpi: impl Fn(Invocation) -> Invocation) {
    let (sandbox, expected) = shop();
    let network = Network::create(&sandbox);
    let run = with_mpi(network.dispatch(&[2, 1]))
        .env("AWS_ACCESS_KEY_ID", "id")
        .env("AWS_SECRET_ACCESS_KEY", "hush");
    let outcome = run.clone().args("--ssh-port 2222 --log-level debug").succeeds();
    let cores = std::thread::available_parallelism().unwrap().get();
    assert_eq!(outcome.summary()["ranks"], 2 * cores);
    outcome.says(&["rank 0 runs under MPI_THREAD_MULTIPLE"]);
    assert_same(&sandbox.snapshot("out"), &expected);
    assert_eq!(network.ssh_settings(), ["port 2222 stricthostkeychecking accept-new"]);

    let secret_arrives = |run: Invocation| {
        let running = run.args("--ranks 2").start();
        let has_secret = network.has_secret(1, &running);
        (0..3).for_each(|host| network.kill(host));
        has_secret
    };
    sandbox.write("hooks1", json!({"fault": [1, {"slow": 1000}]}).to_string());
    sandbox.remove(".out.shuffle");
    assert!(!secret_arrives(run.clone()));

    // Nothing listens there in the hosts' own networks, so the job waits.
    let with_s3 = run.args("--work-dir s3://work/w").env("AWS_ENDPOINT_URL", "http://127.0.0.1:9");
    let with_s3 = with_s3.env("AWS_ALLOW_HTTP", "true").env("AWS_REGION", "us-east-1");
    sandbox.write("ssh_config", "StrictHostKeyChecking no\n");
    sandbox.write("known_hosts", "10.77.0.2\n");
    network.ssh_settings();
    with_s3.fails(6, &["cannot verify the key of 10.77.0.1", "AWS_SECRET_ACCESS_KEY"]);
    sandbox.write("known_hosts", "10.77.0.1\n10.77.0.2\n");
    assert!(secret_arrives(with_s3));
    assert_eq!(network.ssh_settings(), ["port 22 stricthostkeychecking true"]);
}

/// One of those that `scripts/other-mpis` installs, over TCP.
fn other_mpi(name: &str) -> impl Fn(Invocation) -> Invocation {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/other-mpis");
    let installed = Command::new(script).arg(name).output().unwrap();
    assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
    let prefix = String::from_utf8(installed.stdout).unwrap();
    let path = format!("{}/bin:{}", prefix.trim(), std::env::var("PATH").unwrap());
    move |run| {
        let run = run.env("PATH", &path).env("LD_LIBRARY_PATH", "");
        let run = run.env("UCX_TLS", "self,tcp").env("UCX_NET_DEVICES", "eth0");
        run.env("FI_PROVIDER", "tcp").env("FI_TCP_IFACE", "eth0")
    }
}

#[test]
fn a_host_list_works_under_the_systems_mpi() {
    check_start_and_keys(|run| run);
}

#[test]
fn a_host_list_works_under_open_mpi_5() {
    check_start_and_keys(other_mpi("openmpi5"));
}

#[test]
fn a_host_list_works_under_intel_mpi() {
    check_start_and_keys(other_mpi("impi"));
}

#[test]
fn a_host_list_works_under_mpich() {
    check_start_and_keys(other_mpi("mpich"));
}
