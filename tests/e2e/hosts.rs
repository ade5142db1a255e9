//! A job over TCP among three hosts, which are network namespaces of the test's own.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::drop_in::FLAGS;
use crate::resume::shop;
use crate::support::{Invocation, Sandbox, assert_same, wait_for};

/// Namespace 0 has the bridge and the launcher. Host `i` is `10.77.0.i`.
struct Network(String);

fn ip(arguments: &str) -> Option<String> {
    let output = Command::new("ip").args(arguments.split(' ')).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

impl Network {
    fn create() -> Option<Self> {
        let network = Self(format!("shuffle{}", std::process::id()));
        let name = &network.0;
        for host in 0..4 {
            ip(&format!("netns add {name}-{host}"))?;
            ip(&format!("-n {name}-{host} link set lo up"))?;
        }
        ip(&format!("-n {name}-0 link add br0 up type bridge"))?;
        ip(&format!("-n {name}-0 addr add 10.77.0.254/24 dev br0"))?;
        for host in 1..4 {
            ip(&format!(
                "-n {name}-0 link add v{host} up master br0 type veth peer name eth0 netns {name}-{host}"
            ))?;
            ip(&format!("-n {name}-{host} addr add 10.77.0.{host}/24 dev eth0"))?;
            ip(&format!("-n {name}-{host} link set eth0 up"))?;
        }
        ip(&format!("netns exec {name}-1 unshare -u true")).map(|_| network)
    }

    fn processes(&self, host: usize) -> Vec<i32> {
        ip(&format!("netns pids {}-{host}", self.0))
            .unwrap()
            .lines()
            .map(|id| id.parse().unwrap())
            .collect()
    }

    /// `shuffle dispatch` on these hosts. A stand-in for ssh enters their namespaces, and gives
    /// host 3 the test hooks.
    fn dispatch(&self, sandbox: &Sandbox, hosts: &[usize], hooks: serde_json::Value) -> Invocation {
        let ssh = format!(
            "#!/bin/sh\necho \"$*\" >> {log}\nuntil [ \"${{1#10.77.0.}}\" != \"$1\" ]; do shift; done\nhost=${{1##*.}}; shift\n\
             [ $host = 3 ] && export SHUFFLE_TEST='{hooks}'\nexec ip netns exec {}-$host unshare -u sh -c \"hostname node$host; $*\"\n",
            self.0,
            log = sandbox.path("ssh.log").display(),
        );
        sandbox.write("bin/ssh", ssh);
        std::fs::set_permissions(sandbox.path("bin/ssh"), PermissionsExt::from_mode(0o755))
            .unwrap();
        sandbox.write(
            "hosts",
            hosts.iter().map(|host| format!("10.77.0.{host}\n")).collect::<String>(),
        );
        let path = format!("{}:{}", sandbox.path("bin").display(), std::env::var("PATH").unwrap());
        let settings = [
            ("PATH", path.as_str()),
            ("HYDRA_LAUNCHER_EXEC", sandbox.path("bin/ssh").to_str().unwrap().to_owned().leak()),
            ("HYDRA_IFACE", "br0"),
            ("OMPI_MCA_plm_rsh_no_tree_spawn", "1"),
            ("OMPI_MCA_btl", "self,tcp"),
            ("OMPI_MCA_btl_tcp_if_include", "10.77.0.0/24"),
            ("OMPI_MCA_oob_tcp_if_include", "10.77.0.0/24"),
        ];
        let run = sandbox.shuffle(FLAGS).args("--ip-config hosts --ssh-port 2222").under(&[
            "ip",
            "netns",
            "exec",
            &format!("{}-0", self.0),
        ]);
        settings.into_iter().fold(run, |run, (name, value)| run.env(name, value))
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        (0..4).for_each(|host| drop(ip(&format!("netns del {}-{host}", self.0))));
    }
}

#[test]
fn a_job_that_loses_a_host_resumes_on_the_others() {
    let Some(network) = Network::create() else {
        // Written past the test harness, which would hide it.
        return std::io::Write::write_all(
            &mut std::io::stderr(),
            b"SKIPPED: network namespaces cannot be made here\n",
        )
        .unwrap();
    };
    let (sandbox, expected) = shop();
    let running =
        network.dispatch(&sandbox, &[1, 2, 3], json!({"fault": [10, {"slow": 1000}]})).start();
    wait_for("host 3 to be at work", || {
        running.stderr().contains("injected fault") || running.stderr().contains("rror")
    });
    assert!(
        running.stderr().contains("ranks: 3") && sandbox.text("ssh.log").contains("-p 2222"),
        "{}",
        running.stderr()
    );
    // Some end by themselves once the first is gone.
    for process in network.processes(3).into_iter().rev().filter_map(Pid::from_raw) {
        assert!(matches!(kill_process(process, Signal::KILL), Ok(()) | Err(Errno::SRCH)));
    }
    assert_ne!(running.finish().code, 0);
    wait_for("the other hosts to be idle", || {
        (0..4).all(|host| network.processes(host).is_empty())
    });

    let resumed = network.dispatch(&sandbox, &[1, 2], json!({})).succeeds();
    assert!(resumed.summary()["ranks"] == 2 && !resumed.stages("reused").is_empty());
    assert_same(&sandbox.snapshot("out"), &expected);
}
