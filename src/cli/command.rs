//! The commands, and the flags that all have.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use super::args::{
    Benchmark, CleanArgs, GraphArgs, LogFormat, LogLevel, PlanArgs, ReportArgs, ResumeArgs,
    RunArgs, StatusArgs,
};
use super::construct::ConstructArgs;
use super::dispatch::DispatchArgs;
use super::init::InitArgs;
use super::show::ShowArgs;

const EXAMPLES: &str = "\
Examples:
  shuffle run demo
  mpirun -n 8 shuffle run partition --set graph=G/metadata.json --set parts=16 --set out=OUT
  shuffle run dispatch --set graph=G/metadata.json --set assignment=A --set out=OUT --dry-run
  shuffle resume";

const RUN_EXAMPLES: &str = "\
Examples:
  shuffle run demo --set parts=8 --memory 256MiB
  mpirun -n 8 shuffle run dispatch --set graph=G/metadata.json --set assignment=A --set out=OUT
  shuffle run partition --set graph=G/metadata.json --until assignment --json";

const SHOW_EXAMPLES: &str = "\
Examples:
  shuffle show buys.parquet
  shuffle show plan.toml recent --set since=2025-01-01 -n 20
  shuffle show partitions --table user";

const DISPATCH_EXAMPLE: &str = "\
Example:
  shuffle dispatch --in-dir G --partitions-dir A --out-dir OUT --ip-config hosts.txt --save-orig-nids";

const CONSTRUCT_EXAMPLE: &str = "\
Example:
  shuffle construct --conf-file config.json --output-dir OUT --graph-name shop --num-parts 4";

/// Runs plans of stages over data too large for one machine, above all to partition graphs for
/// distributed GNN training.
#[derive(Parser)]
#[command(name = "shuffle", version, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// The least important messages to show
    #[arg(
        long,
        alias = "logging-level",
        global = true,
        value_enum,
        ignore_case = true,
        default_value = "info",
        help_heading = "Logging"
    )]
    pub log_level: LogLevel,
    /// The form of messages; `json` is one object a line, with the rank
    #[arg(long, global = true, value_enum, default_value = "text", help_heading = "Logging")]
    pub log_format: LogFormat,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a plan, picking up where an earlier run left off
    #[command(after_help = RUN_EXAMPLES)]
    Run(RunArgs),
    /// Go on with the last run, under its recorded plan and settings
    Resume(ResumeArgs),
    /// Partition a chunked graph, with the flags of DGL's dispatch_data.py
    #[command(infer_long_args = true, args_override_self = true, after_help = DISPATCH_EXAMPLE)]
    Dispatch(Box<DispatchArgs>),
    /// Build and partition a graph from tables, with the flags and the configuration of
    /// GraphStorm's gconstruct
    #[command(infer_long_args = true, args_override_self = true, after_help = CONSTRUCT_EXAMPLE)]
    Construct(Box<ConstructArgs>),
    /// Write a shipped plan, a plan for a folder of tables, or the stand-ins for DGL's tools that GraphStorm calls
    Init(InitArgs),
    /// Print the columns, the count and the first rows of a stage, a table or a published graph
    #[command(after_help = SHOW_EXAMPLES)]
    Show(ShowArgs),
    /// Check a plan, without reading its inputs
    Validate(PlanArgs),
    /// Show which stages are done, and why the others are not
    Status(StatusArgs),
    /// Print a plan's DAG for Graphviz or Mermaid
    Graph(GraphArgs),
    /// Write an HTML page about a run
    Report(ReportArgs),
    /// Delete checkpoints and unpublished files; outputs stay
    Clean(CleanArgs),
    /// Measure this machine or cluster
    #[command(subcommand)]
    Bench(Benchmark),
    /// Print the JSON Schema of plans
    Schema {
        /// Print the stage reference instead
        #[arg(long)]
        markdown: bool,
    },
    /// Print what this host can give a job. `dispatch` asks the hosts of its list
    #[command(hide = true)]
    Capacity { host: usize },
    /// Print where a partition's arrays lie. The Python module asks for it
    #[command(hide = true)]
    Arrays { partitions: PathBuf, part: usize },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}
