//! `--ip-config`: starting a job through mpirun on the hosts of one of DGL's lists.

use std::net::{ToSocketAddrs, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::args::JobArgs;
use super::mpirun::{HostJob, Mpirun};
use super::print::print;
use super::ssh::SshArguments;
use super::{locate, run};
use crate::error::{Result, ensure, error, quoted};
use crate::executor;
use crate::formats::document::read_text;
use crate::table::starts;

/// The variables of AWS that give access.
const SECRETS: [&str; 3] =
    ["AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_CONTAINER_AUTHORIZATION_TOKEN"];

/// The hosts that an `--ip-config` file lists, and the ssh port that reaches them.
pub struct HostList {
    hosts: IndexSet<String>,
    /// The host on each line.
    lines: Vec<usize>,
    ssh_port: Option<u16>,
}

/// How the hosts are reached.
struct Access {
    mpirun: Mpirun,
    ssh: SshArguments,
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
    pub fn read(path: &Path, ssh_port: Option<u16>) -> Result<Self> {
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
    /// Only a job that `uses_s3` gets the variables of AWS.
    pub fn start(&self, job: &JobArgs, uses_s3: bool) -> Result<()> {
        let access = self.access(uses_s3)?;
        let ranks = self.ranks_by_host(job, &access)?;
        let firsts = starts(ranks.iter().copied());
        let homes = Vec::from_iter(self.lines.iter().map(|&host| firsts[host].to_string()));
        let mut arguments = Vec::from_iter(std::env::args_os().skip(1));
        arguments.push(format!("--home-ranks={}", homes.join(",")).into());
        let mut mpirun = self.mpirun(&access, uses_s3, |host| (ranks[host], arguments.clone()))?;
        let failure = mpirun.exec();
        Err(error!(Environment, "cannot start mpirun: {failure}"))
    }

    fn access(&self, uses_s3: bool) -> Result<Access> {
        let mpirun = Mpirun::find()?;
        let mut ssh = SshArguments::of_user(mpirun.ssh_variable(), self.ssh_port);
        let hosts = self.hosts.iter().map(String::as_str);
        let others = Vec::from_iter(hosts.filter(|host| !is_this_machine(host)));
        match SECRETS.into_iter().find(|name| uses_s3 && std::env::var_os(name).is_some()) {
            Some(secret) => ssh.require_known_keys(&others, secret)?,
            None => ssh.accept_new_keys_unless_set(&others),
        }
        Ok(Access { mpirun, ssh })
    }

    /// `--ranks` in all, or else one a core, as far as `--memory` for each fits.
    fn ranks_by_host(&self, job: &JobArgs, access: &Access) -> Result<Vec<u64>> {
        let hosts = self.hosts.len();
        if let Some(ranks) = job.ranks {
            let share = |host| crate::table::share(ranks.into(), host, hosts).count().max(1) as u64;
            return Ok((0..hosts).map(share).collect());
        }
        let mut asking = self
            .mpirun(access, false, |host| (1, vec!["capacity".into(), host.to_string().into()]))?;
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

    /// `job` gives each host's number of ranks and their arguments.
    fn mpirun(
        &self,
        access: &Access,
        uses_s3: bool,
        job: impl Fn(usize) -> (u64, Vec<std::ffi::OsString>),
    ) -> Result<Command> {
        let mut jobs = Vec::new();
        for (at, host) in self.hosts.iter().enumerate() {
            let (ranks, arguments) = job(at);
            jobs.push(HostJob { host, ranks, arguments });
        }
        let mut command = access.mpirun.command(&jobs)?;
        if let Some(arguments) = access.ssh.joined() {
            command.env(access.mpirun.ssh_variable(), arguments);
        }
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let of_aws = Vec::from_iter(names.filter(|name| name.starts_with("AWS_")));
        if uses_s3 && !of_aws.is_empty() {
            access.mpirun.forward(&mut command, &of_aws, jobs.len());
        } else {
            // Some launchers pass on all that they are given.
            for name in of_aws {
                command.env_remove(name);
            }
        }
        Ok(command)
    }
}

/// Only this machine's own addresses can be bound. Nothing is sent.
fn is_this_machine(host: &str) -> bool {
    let is_own = |address| UdpSocket::bind(address).is_ok();
    rustix::system::uname().nodename().to_bytes() == host.as_bytes()
        || (host, 0).to_socket_addrs().into_iter().flatten().any(is_own)
}
