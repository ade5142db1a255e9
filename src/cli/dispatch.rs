//! `dispatch`: the shipped dispatch plan behind the flags of DGL's `dispatch_data.py`.

use std::net::{ToSocketAddrs, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use clap::Args;

use super::args::{JobArgs, ScopeArgs};
use super::{init, locate, run};
use crate::comm::launcher;
use crate::error::{InFile, Result, ensure, error, quoted};
use crate::formats::document::read_text;
use crate::plan::Source;
use crate::store::WorkDir;

#[derive(Args)]
pub struct DispatchArgs {
    /// The folder of the chunked graph
    #[arg(long, value_name = "DIR")]
    in_dir: String,
    /// The graph's metadata file in that folder
    #[arg(long, value_name = "NAME", default_value = "metadata.json")]
    metadata_filename: String,
    /// The folder of the assignment
    #[arg(long, value_name = "DIR")]
    partitions_dir: String,
    /// Where metadata.json and the partitions go
    #[arg(long, value_name = "DIR")]
    out_dir: String,
    /// One host a line, one rank each. If it names only this machine, or is left out, no ssh is
    /// needed
    #[arg(long, value_name = "FILE")]
    ip_config: Option<PathBuf>,
    /// The port of the other hosts' ssh servers
    #[arg(long, value_name = "PORT", default_value_t = 22)]
    ssh_port: u16,
    /// The default of --rank-timeout. Unlike DGL's, it never ends a job that is only slow
    #[arg(long, value_name = "SECONDS", default_value_t = 1800)]
    process_group_timeout: u64,
    /// Write orig_nids.dgl
    #[arg(long)]
    save_orig_nids: bool,
    /// Write orig_eids.dgl
    #[arg(long)]
    save_orig_eids: bool,
    /// Any of coo, csc and csr, with commas
    #[arg(long, value_name = "LIST", default_value = "coo")]
    graph_formats: String,
    /// Write GraphBolt's format in place of graph.dgl
    #[arg(long)]
    use_graphbolt: bool,
    /// GraphBolt: store the edges' ids
    #[arg(long)]
    store_eids: bool,
    /// GraphBolt: store which nodes a partition owns
    #[arg(long)]
    store_inner_node: bool,
    /// GraphBolt: store which edges a partition owns
    #[arg(long)]
    store_inner_edge: bool,
    /// Accepted and ignored: MPI picks its own ports
    #[arg(long = "master-port", value_name = "PORT")]
    _master_port: Option<String>,
    /// Accepted and ignored: no Python runs
    #[arg(long = "python-path", value_name = "PATH")]
    _python_path: Option<String>,
    /// The integer that a null in an integer feature becomes; with `nan` the feature becomes
    /// float64
    #[arg(long, value_name = "VALUE", default_value = "nan", allow_negative_numbers = true)]
    fill_nulls: String,
    /// Where checkpoints go [default: .<name of the output folder>.shuffle, beside it]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    #[command(flatten)]
    job: JobArgs,
}

pub fn dispatch(mut args: DispatchArgs) -> Result<()> {
    let hosts = args
        .ip_config
        .as_deref()
        .filter(|_| launcher(args.job.ranks.is_some()).is_none())
        .map(read_hosts)
        .transpose()
        .map_err(|error| run::refusal(&args.job, &error))?
        .unwrap_or_default();
    if !hosts.iter().all(|host| is_this_machine(host)) {
        if !args.job.dry_run {
            return start_on(&hosts, args.ssh_port)
                .map_err(|error| run::refusal(&args.job, &error));
        }
        args.job.ranks = args.job.ranks.or(Some(hosts.len() as u32));
    }
    args.job.rank_timeout =
        args.job.rank_timeout.or(Some(args.process_group_timeout).filter(|seconds| *seconds > 0));
    run::launch(args.prepare(), &args.job, &ScopeArgs::default(), "everything is up to date")
}

impl DispatchArgs {
    fn prepare(&self) -> Result<(Source, WorkDir)> {
        let settings = [
            format!("graph={}", Path::new(&self.in_dir).join(&self.metadata_filename).display()),
            format!("assignment={}", self.partitions_dir),
            format!("out={}", self.out_dir),
            format!(
                "format={}",
                if self.use_graphbolt { "graphbolt" } else { &self.graph_formats }
            ),
            format!("fill_nulls={}", self.fill_nulls),
            format!("save_orig_nids={}", self.save_orig_nids),
            format!("save_orig_eids={}", self.save_orig_eids),
            format!("store_eids={}", self.store_eids),
            format!("store_inner_node={}", self.store_inner_node),
            format!("store_inner_edge={}", self.store_inner_edge),
        ];
        let (out, (name, text)) = (locate::from_here(self.out_dir.as_ref())?, init::DISPATCH);
        let beside = out
            .with_file_name(format!(".{}.shuffle", out.file_name().unwrap_or_default().display()));
        Ok((
            Source::of_text(name.as_ref(), text.to_owned(), &settings)?,
            WorkDir(locate::from_here(self.work_dir.as_ref().unwrap_or(&beside))?),
        ))
    }
}

/// A line may go on with a port, as those of DGL's training do.
fn read_hosts(path: &Path) -> Result<Vec<String>> {
    let (text, mut hosts) = (read_text(path, 16)?, Vec::new());
    for (line, number) in text.trim_start_matches('\u{feff}').lines().zip(1..) {
        let Some(host) = line.split_whitespace().next().filter(|word| !word.starts_with('#'))
        else {
            continue;
        };
        // It ends up on the command lines of mpirun and ssh.
        let plain =
            host.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter))
                && !host.starts_with('-');
        ensure!(
            plain || host == "::1",
            Input,
            "{}, line {number}: {} is not a host's name or IPv4 address",
            path.display(),
            quoted(host)
        );
        hosts.push(host.to_owned());
    }
    Ok(hosts)
}

/// Only this machine's own addresses can be bound. Nothing is sent.
fn is_this_machine(host: &str) -> bool {
    let is_own = |address| UdpSocket::bind(address).is_ok();
    rustix::system::uname().nodename().to_bytes() == host.as_bytes()
        || (host, 0).to_socket_addrs().into_iter().flatten().any(is_own)
}

/// Becomes mpirun, so that signals reach the job and the exit status is the job's.
fn start_on(hosts: &[String], ssh_port: u16) -> Result<()> {
    ensure!(
        cfg!(feature = "mpi"),
        Environment,
        "--ip-config names other machines, but this build has no MPI"
    );
    let (program, folder) = (
        std::env::current_exe().reading("this program".as_ref())?,
        locate::from_here("".as_ref())?,
    );
    let mut mpirun = Command::new("mpirun");
    mpirun
        .args(["-host", &hosts.join(","), "-n", &hosts.len().to_string(), "-wdir"])
        .args([folder, program])
        .args(std::env::args_os().skip(1));
    // Each MPI reads its own of these. DGL's users work as root in containers as a rule.
    for name in ["OMPI_MCA_plm_rsh_args", "PRTE_MCA_plm_ssh_args", "HYDRA_LAUNCHER_EXTRA_ARGS"] {
        mpirun.env(
            name,
            format!("-p {ssh_port} {}", std::env::var(name).unwrap_or_default()).trim_end(),
        );
    }
    mpirun.envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")]);
    Err(error!(Environment, "cannot start mpirun: {}", mpirun.exec()))
}
