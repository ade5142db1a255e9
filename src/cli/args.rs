//! The flags that several commands share.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, Subcommand, ValueEnum};

#[derive(Clone, Copy, ValueEnum)]
pub enum LogLevel {
    Debug,
    Info,
    #[value(alias = "warn")]
    Warning,
    #[value(alias = "critical")]
    Error,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct PlanArgs {
    /// A TOML or JSON plan, or the name of a shipped one
    pub plan: PathBuf,
    /// Override one of the plan's parameters
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub plan: PlanArgs,
    /// Where checkpoints go: a folder, or s3://bucket/key [default: .shuffle/<plan name>]
    #[arg(long, value_name = "DIR")]
    pub work_dir: Option<PathBuf>,
    #[command(flatten)]
    pub job: JobArgs,
    #[command(flatten)]
    pub scope: ScopeArgs,
}

#[derive(Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    pub run: RunChoice,
    #[command(flatten)]
    pub job: JobArgs,
    #[command(flatten)]
    pub scope: ScopeArgs,
}

#[derive(Args)]
pub struct JobArgs {
    /// The memory of one rank, such as 256MiB or 2GB [default: half of the host's or the Slurm
    /// job's, shared among its ranks]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<ByteSize>,
    /// Threads to run as ranks where there is no launcher [default: one a core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub ranks: Option<u32>,
    /// Skip syncs: the results survive kills, but not power cuts
    #[arg(long)]
    pub no_sync: bool,
    /// Each host has its own work directory and output folder; partition i ends on host i mod hosts
    #[arg(long)]
    pub local_disks: bool,
    /// A rank on each line of the host list. `dispatch` gives it to the ranks that it starts
    #[arg(long, hide = true, value_delimiter = ',')]
    pub home_ranks: Vec<usize>,
    /// End the job when an MPI rank has not answered for this long; a slow rank still answers
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    pub rank_timeout: Option<u64>,
    /// Say what would run and why, and estimate memory and disk; change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Print a summary as one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args, Default)]
pub struct ScopeArgs {
    /// Run this stage, and those that depend on it, even if they are done
    #[arg(long, value_name = "STAGE")]
    pub force: Vec<String>,
    /// Run only this stage and what it needs
    #[arg(long, value_name = "STAGE")]
    pub until: Option<String>,
}

/// Which run is meant. With neither, it is the latest below `.shuffle`.
#[derive(Args)]
pub struct RunChoice {
    /// The plan that was run [default: that of the latest run from this folder]
    pub plan: Option<PathBuf>,
    /// Its work directory [default: .shuffle/<plan name>]
    #[arg(long, value_name = "DIR")]
    pub work_dir: Option<PathBuf>,
}

/// A run, or a plan that has not run.
#[derive(Args)]
pub struct Subject {
    #[command(flatten)]
    pub run: RunChoice,
    /// Use the plan with these settings, not with the recorded ones
    #[arg(long = "set", value_name = "KEY=VALUE", requires = "plan")]
    pub settings: Vec<String>,
}

#[derive(Args)]
pub struct StatusArgs {
    #[command(flatten)]
    pub subject: Subject,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct ReportArgs {
    #[command(flatten)]
    pub subject: Subject,
    /// The file to write
    #[arg(long, short, value_name = "FILE", default_value = "report.html")]
    pub out: PathBuf,
}

#[derive(Args)]
pub struct GraphArgs {
    #[command(flatten)]
    pub subject: Subject,
    /// The language to print
    #[arg(long, value_enum, default_value = "dot")]
    pub format: DiagramFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum DiagramFormat {
    Dot,
    Mermaid,
}

#[derive(Args)]
pub struct CleanArgs {
    #[command(flatten)]
    pub run: RunChoice,
    /// List what would go, with sizes; delete nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Delete the whole work directory, so that the next run starts from nothing
    #[arg(long)]
    pub all: bool,
}

#[derive(Subcommand)]
pub enum Benchmark {
    /// Time the collectives over branching factors and, under a launcher, beside MPI's own
    Collectives(CollectivesArgs),
}

#[derive(Args)]
pub struct CollectivesArgs {
    /// The message sizes
    #[arg(long, value_delimiter = ',', default_value = "1KiB,64KiB,1MiB,16MiB")]
    pub sizes: Vec<ByteSize>,
    /// The branching factors to try beside the flat tree
    #[arg(long, value_delimiter = ',', default_value = "2,4", value_parser = clap::value_parser!(u32).range(2..))]
    pub branching: Vec<u32>,
    /// Just these collectives
    #[arg(long, value_delimiter = ',', value_parser = crate::comm::COLLECTIVES)]
    pub only: Vec<String>,
    /// How often to time each
    #[arg(long, default_value = "11", value_parser = clap::value_parser!(u32).range(1..))]
    pub repeats: u32,
    /// Threads to run as ranks where there is no launcher [default: one a core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub ranks: Option<u32>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}
