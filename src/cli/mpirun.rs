//! The command line and the variables with which each MPI's launcher starts a job on named hosts.

use std::ffi::OsString;
use std::process::Command;

use super::locate;
use crate::error::{InFile, Result, ensure, error};

/// Bridges that every host has at one address, on which Open MPI would wait for ever; and its own
/// defaults.
const UNUSABLE_INTERFACES: &str = "docker0,virbr0,127.0.0.1/8,sppp";

/// The MPI implementation whose `mpirun` is on the PATH.
#[derive(Clone, Copy, PartialEq)]
pub enum Mpirun {
    /// Open MPI before version 5.
    Orte,
    /// Open MPI 5 and later.
    Prrte,
    Mpich,
    Intel,
}

/// What one host runs.
pub struct HostJob<'a> {
    pub host: &'a str,
    pub ranks: u64,
    pub arguments: Vec<OsString>,
}

impl Mpirun {
    pub fn find() -> Result<Self> {
        let answer = Command::new("mpirun").arg("--version").output();
        let answer = answer.map_err(|cause| error!(Environment, "cannot start mpirun: {cause}"))?;
        let version = String::from_utf8_lossy(&answer.stdout);
        let major = version.split_once(") ").and_then(|(_, number)| number.split('.').next());
        Ok(if version.starts_with("HYDRA") {
            Self::Mpich
        } else if version.starts_with("Intel(R) MPI") {
            Self::Intel
        } else if major.and_then(|major| major.parse().ok()).is_some_and(|major: u32| major < 5) {
            Self::Orte
        } else {
            Self::Prrte
        })
    }

    /// The variable that holds the arguments which it gives to ssh.
    pub fn ssh_variable(self) -> &'static str {
        match self {
            Self::Orte => "OMPI_MCA_plm_rsh_args",
            Self::Prrte => "PRTE_MCA_plm_ssh_args",
            Self::Mpich => "HYDRA_LAUNCHER_EXTRA_ARGS",
            Self::Intel => "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
        }
    }

    /// Runs this program, bound to no core. Ranks ascend with the hosts.
    pub fn command(self, jobs: &[HostJob]) -> Result<Command> {
        let program = std::env::current_exe().reading("this program".as_ref())?;
        let folder = locate::from_here("".as_ref())?;
        let slots = Vec::from_iter(jobs.iter().map(|job| format!("{}:{}", job.host, job.ranks)));
        // Intel's mpirun is a script around this program, and passes no signal on to it.
        let mut command =
            Command::new(if self == Self::Intel { "mpiexec.hydra" } else { "mpirun" });
        match self {
            Self::Orte | Self::Prrte => self.set_up_open_mpi(command.args(["--bind-to", "none"])),
            // It takes one list of hosts for all commands, and fills it in order.
            Self::Mpich => _ = command.args(["-bind-to", "none", "-hosts", &slots.join(",")]),
            Self::Intel => _ = command.env("I_MPI_PIN", "0"),
        }
        for (at, job) in jobs.iter().enumerate() {
            ensure!(
                job.arguments.iter().all(|word| word != ":"),
                Plan,
                "`:` cannot be an argument"
            );
            if at > 0 {
                command.arg(":");
            }
            match self {
                Self::Orte | Self::Prrte => _ = command.args(["--host", &slots[at]]),
                Self::Intel => _ = command.args(["-host", job.host]),
                Self::Mpich => {}
            }
            command.args(["-n", &job.ranks.to_string(), "-wdir"]);
            command.args([&folder, &program]).args(&job.arguments);
        }
        Ok(command)
    }

    fn set_up_open_mpi(self, command: &mut Command) {
        // DGL's users work as root in containers as a rule.
        command.env("OMPI_ALLOW_RUN_AS_ROOT", "1").env("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1");
        // Version 5 finds its daemons' network by itself, and crashes on a name that a host lacks.
        let mut networks = vec!["OMPI_MCA_btl_tcp"];
        if self == Self::Orte {
            networks.push("OMPI_MCA_oob_tcp");
        }
        for network in networks {
            let names = [format!("{network}_if_exclude"), format!("{network}_if_include")];
            if names.iter().all(|name| std::env::var_os(name).is_none()) {
                command.env(&names[0], UNUSABLE_INTERFACES);
            }
        }
    }

    /// Gives the ranks these variables of ours, by name, so that no value stands on a command line.
    /// This machine then connects to every host itself, so only its own known hosts count.
    pub fn forward(self, command: &mut Command, names: &[String], hosts: usize) {
        const LIST: &str = "OMPI_MCA_mca_base_env_list";
        let list = Vec::from_iter(std::env::var(LIST).into_iter().chain(names.iter().cloned()));
        // The other two pass on the whole environment, and MPICH's has no tree.
        match self {
            Self::Orte => {
                command.env(LIST, list.join(";")).env("OMPI_MCA_plm_rsh_no_tree_spawn", "1");
            }
            Self::Prrte => {
                command.env(LIST, list.join(";")).env("PRTE_MCA_plm_ssh_no_tree_spawn", "1");
            }
            Self::Intel => _ = command.env("I_MPI_HYDRA_BRANCH_COUNT", hosts.max(2).to_string()),
            Self::Mpich => {}
        }
    }
}
