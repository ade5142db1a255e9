//! The command line: arguments, messages and exit codes.

mod args;
mod arrays;
mod bar;
mod bench;
mod closing;
mod command;
mod construct;
mod diagram;
mod dispatch;
mod host_list;
mod init;
mod inspect;
mod latest;
mod locate;
mod log;
mod mpirun;
mod overview;
mod print;
mod propose;
mod report;
mod run;
mod show;
mod ssh;
mod tables;

use std::panic::catch_unwind;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::error::{Error, Result};
use crate::plan::reference;
use crate::stages::operators;
use args::Benchmark;
use command::{Cli, Command};
use print::print;

/// Runs the `shuffle` command with the process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    log::start(cli.log_level, cli.log_format);
    crate::budget::tune_allocator();
    match catch_unwind(|| execute(cli.command))
        .unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::report(&error);
            error.exit_code().into()
        }
    }
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Run(args) => run::run(&args),
        Command::Resume(args) => run::resume(&args),
        Command::Dispatch(args) => dispatch::dispatch(*args),
        Command::Construct(args) => construct::construct(*args),
        Command::Init(args) => init::init(&args),
        Command::Show(args) => show::show(&args),
        Command::Validate(args) => inspect::validate(&args),
        Command::Status(args) => inspect::status(&args),
        Command::Graph(args) => inspect::graph(&args),
        Command::Report(args) => report::report(&args),
        Command::Clean(args) => inspect::clean(&args),
        Command::Bench(Benchmark::Collectives(args)) => bench::collectives(&args),
        Command::Schema { markdown: true } => print(reference::markdown(operators()).trim_end()),
        Command::Schema { markdown: false } => {
            print(format_args!("{:#}", reference::json_schema(operators())))
        }
        Command::Capacity { host } => host_list::print_capacity(host),
        Command::Arrays { partitions, part } => arrays::print_places(&partitions, part),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "shuffle", &mut script);
            print(String::from_utf8_lossy(&script))
        }
    }
}
