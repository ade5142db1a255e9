//! What `--ip-config` adds to the user's settings of ssh, which is as little as it can.

use std::process::{Command, Stdio};

use crate::error::{Result, ensure};

/// The arguments that mpirun gives to ssh. ssh takes the first value of an option.
pub struct SshArguments(Vec<String>);

impl SshArguments {
    /// The user's own, from the launcher's `variable`, and a `port` that was asked for.
    pub fn of_user(variable: &str, port: Option<u16>) -> Self {
        let own = std::env::var(variable).unwrap_or_default();
        let mut words = Vec::from_iter(own.split_whitespace().map(str::to_owned));
        if let Some(port) = port {
            words.splice(0..0, ["-p".to_owned(), port.to_string()]);
        }
        Self(words)
    }

    pub fn joined(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| self.0.join(" "))
    }

    fn ssh(&self) -> Command {
        let mut ssh = Command::new("ssh");
        ssh.args(&self.0).stdin(Stdio::null());
        ssh
    }

    /// Fresh containers know no host's key, and nobody is there to answer. So new keys are accepted
    /// if ssh would ask about them on every host, which is its default.
    pub fn accept_new_keys_unless_set(&mut self, hosts: &[&str]) {
        let would_ask = |host: &&str| {
            let Ok(settings) = self.ssh().args(["-G", "-T", host]).output() else { return false };
            let settings = String::from_utf8_lossy(&settings.stdout);
            settings.lines().any(|line| line == "stricthostkeychecking ask")
        };
        if hosts.iter().all(would_ask) {
            self.0.extend(["-o".to_owned(), "StrictHostKeyChecking=accept-new".to_owned()]);
        }
    }

    /// For a job that carries `secret`. ssh enforces it; the trial is for a message with a remedy.
    pub fn require_known_keys(&mut self, hosts: &[&str], secret: &str) -> Result<()> {
        self.0.splice(0..0, ["-o".to_owned(), "StrictHostKeyChecking=yes".to_owned()]);
        for host in hosts {
            let mut trial = self.ssh();
            trial.args(["-o", "BatchMode=yes", "-o", "ConnectTimeout=10", host, "true"]);
            // mpirun tells of any other failure, or starts the ranks without ssh.
            let Ok(trial) = trial.output() else { continue };
            ensure!(
                !String::from_utf8_lossy(&trial.stderr).contains("Host key verification failed"),
                Environment,
                "ssh cannot verify the key of {host}, so {secret} is not sent there; check the key \
                 and add it to known_hosts, or unset {secret} and give each host credentials of \
                 its own"
            );
        }
        Ok(())
    }
}
