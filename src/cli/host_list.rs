//! `--ip-config`: starting a job through mpirun on the hosts of one of DGL's lists.

use std::net::{ToSocketAddrs, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::args::JobArgs;
use super::print::print;
use super::{locate, run};
use crate::error::{InFile, Result, ensure, error, quoted};
use crate::executor;
use crate::formats::document::read_text;
use crate::table::starts;

/// Bridges that every host has at one address, on which Open MPI would wait for ever; and its own
/// defaults.
const UNUSABLE_INTERFACES: &str = "docker0,virbr0,127.0.0.1/8,sppp";

pub struct HostList {
    hosts: IndexSet<String>,
    /// The host on each line.
    lines: Vec<usize>,
    ssh_port: u16,
}

/// What a host can give a job.
#[derive(Serialize, Deserialize)]
struct Capacity {
    /// Its position among the hosts.
    host: usize,
    cores: u64,
    memory: u64,
}

pub fn print_capacity(host: usize) -> Result<()> {
    let cores = run::default_ranks() as u64;
    let memory = executor::memory_for_ranks(1);
    print(serde_json::json!(Capacity { host, cores, memory }))
}

impl HostList {
    /// A line may go on with a port, as those of DGL's training do.
    pub fn read(path: &Path, ssh_port: u16) -> Result<Self> {
        let text = read_text(&locate::from_here(path)?, 16)?;
        let mut list = Self { hosts: IndexSet::new(), lines: Vec::new(), ssh_port };
        for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
            let first_word = line.split_whitespace().next();
            let Some(host) = first_word.filter(|word| !word.starts_with('#')) else { continue };
            // It ends up on the command lines of mpirun and ssh.
            let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
            ensure!(
                host.chars().all(is_plain) && !host.starts_with('-') || host == "::1",
                Input,
                "{}, line {number}: {} is not a host's name or IPv4 address",
                path.display(),
                quoted(host)
            );
            list.lines.push(list.hosts.insert_full(host.to_owned()).0);
        }
        Ok(list)
    }

    pub fn names_others(&self) -> bool {
        !self.hosts.iter().all(|host| is_this_machine(host))
    }

    /// For a dry run, which takes the hosts to be like this one.
    pub fn guess_ranks(&self) -> u32 {
        (self.hosts.len() * run::default_ranks()) as u32
    }

    /// Becomes mpirun, so that signals reach the job and the exit status is the job's.
    pub fn start(&self, job: &JobArgs) -> Result<()> {
        let ranks = self.ranks_by_host(job)?;
        let firsts = starts(ranks.iter().copied());
        let homes = Vec::from_iter(self.lines.iter().map(|&host| firsts[host].to_string()));
        let mut arguments = Vec::from_iter(std::env::args_os().skip(1));
        arguments.push(format!("--home-ranks={}", homes.join(",")).into());
        let failure = self.mpirun(|host| (ranks[host], arguments.clone()))?.exec();
        Err(error!(Environment, "cannot start mpirun: {failure}"))
    }

    /// `--ranks` in all, or else one a core, as far as `--memory` for each fits.
    fn ranks_by_host(&self, job: &JobArgs) -> Result<Vec<u64>> {
        let hosts = self.hosts.len();
        if let Some(ranks) = job.ranks {
            let share = |host| crate::table::share(ranks.into(), host, hosts).count().max(1) as u64;
            return Ok((0..hosts).map(share).collect());
        }
        let mut asking =
            self.mpirun(|host| (1, vec!["capacity".into(), host.to_string().into()]))?;
        let answers = asking.stdin(Stdio::null()).stderr(Stdio::inherit()).output();
        let answers =
            answers.map_err(|cause| error!(Environment, "cannot start mpirun: {cause}"))?;
        let answers = String::from_utf8_lossy(&answers.stdout).into_owned();
        // A login script may print anything.
        let capacities: Vec<Capacity> = answers.lines().flat_map(serde_json::from_str).collect();
        let ranks_of = |(host, name): (usize, &String)| {
            let silent = || error!(Environment, "mpirun could not start this program on {name}");
            let found = capacities.iter().find(|found| found.host == host).ok_or_else(silent)?;
            let fitting = job.memory.map_or(u64::MAX, |each| found.memory / each.as_u64().max(1));
            Ok(found.cores.min(fitting).max(1))
        };
        self.hosts.iter().enumerate().map(ranks_of).collect()
    }

    /// `job` gives each host's number of ranks and their arguments. Ranks ascend with the hosts.
    fn mpirun(&self, job: impl Fn(usize) -> (u64, Vec<std::ffi::OsString>)) -> Result<Command> {
        let program = std::env::current_exe().reading("this program".as_ref())?;
        let folder = locate::from_here("".as_ref())?;
        let mut mpirun = Command::new("mpirun");
        mpirun.args(["-bind-to", "none"]);
        let jobs = Vec::from_iter((0..self.hosts.len()).map(job));
        let slots = self.hosts.iter().zip(&jobs).map(|(host, job)| format!("{host}:{}", job.0));
        let slots = Vec::from_iter(slots);
        // MPICH's takes one list of hosts for all commands, and fills it in order.
        let takes_one_list = is_hydra();
        if takes_one_list {
            mpirun.args(["-hosts", &slots.join(",")]);
        }
        for (at, (ranks, arguments)) in jobs.into_iter().enumerate() {
            ensure!(arguments.iter().all(|word| word != ":"), Plan, "`:` cannot be an argument");
            mpirun.args((at > 0).then_some(":"));
            if !takes_one_list {
                mpirun.args(["-host", &slots[at]]);
            }
            mpirun.args(["-n", &ranks.to_string(), "-wdir"]);
            mpirun.args([&folder, &program]).args(arguments);
        }
        mpirun.envs(self.settings());
        Ok(mpirun)
    }

    /// Each MPI reads its own of these.
    fn settings(&self) -> Vec<(&'static str, String)> {
        let given = |name: &str| std::env::var(name).ok();
        let mut settings = Vec::new();
        // Fresh containers know no host's key, and nobody is there to answer. ssh takes the first
        // value of an option, so the user's own come before.
        for name in ["OMPI_MCA_plm_rsh_args", "PRTE_MCA_plm_ssh_args", "HYDRA_LAUNCHER_EXTRA_ARGS"]
        {
            let own = given(name).map_or(String::new(), |own| own + " ");
            let port = self.ssh_port;
            settings.push((name, format!("-p {port} {own}-o StrictHostKeyChecking=accept-new")));
        }
        // DGL's users work as root in containers as a rule.
        settings.push(("OMPI_ALLOW_RUN_AS_ROOT", "1".to_owned()));
        settings.push(("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1".to_owned()));
        for (name, other) in [
            ("OMPI_MCA_btl_tcp_if_exclude", "OMPI_MCA_btl_tcp_if_include"),
            ("OMPI_MCA_oob_tcp_if_exclude", "OMPI_MCA_oob_tcp_if_include"),
        ] {
            if given(name).or(given(other)).is_none() {
                settings.push((name, UNUSABLE_INTERFACES.to_owned()));
            }
        }
        // By name, so that no secret stands on a command line.
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let names = names.filter(|name| name.starts_with("AWS_"));
        let forwarded =
            Vec::from_iter(given("OMPI_MCA_mca_base_env_list").into_iter().chain(names));
        settings.extend(
            (!forwarded.is_empty()).then(|| ("OMPI_MCA_mca_base_env_list", forwarded.join(";"))),
        );
        settings
    }
}

fn is_hydra() -> bool {
    let version = Command::new("mpirun").arg("--version").output();
    version.is_ok_and(|version| version.stdout.starts_with(b"HYDRA"))
}

/// Only this machine's own addresses can be bound. Nothing is sent.
fn is_this_machine(host: &str) -> bool {
    let is_own = |address| UdpSocket::bind(address).is_ok();
    rustix::system::uname().nodename().to_bytes() == host.as_bytes()
        || (host, 0).to_socket_addrs().into_iter().flatten().any(is_own)
}
