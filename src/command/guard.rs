//! What keeps a rank's child processes from outliving it.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::comm::is_launcher_variable;

/// Leads the process group of a rank's commands. When the rank ends, even by SIGKILL, the guard's
/// input closes, and it removes the rank's files and kills the group.
pub struct Guard(Child);

impl Guard {
    pub fn start(files: Option<&Path>) -> io::Result<Self> {
        let script = "trap '' HUP INT TERM; read -r _; rm -rf -- \"$@\"; kill -s KILL 0";
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script, "guard"]).args(files).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    /// A command in the guard's group, which does not take itself for a rank.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.process_group(self.0.id() as i32);
        for (name, _) in std::env::vars_os() {
            if is_launcher_variable(&name.to_string_lossy()) {
                command.env_remove(name);
            }
        }
        command
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}
