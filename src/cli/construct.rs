//! `construct`: the flags of GraphStorm's gconstruct, for the plan that its configuration becomes.

use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};

use super::args::{JobArgs, ScopeArgs};
use super::print::print;
use super::run::{Occasion, Order};
use super::{locate, run};
use crate::comm::launcher;
use crate::error::Result;
use crate::gconstruct::{Request, Translation, translate};
use crate::plan::Source;
use crate::table::graph::MOST_PARTS;

#[derive(Args)]
pub struct ConstructArgs {
    /// The configuration, in gconstruct's or GSProcessing's dialect. Its paths start from the
    /// working directory
    #[arg(long, value_name = "FILE")]
    conf_file: PathBuf,
    /// Where the partitions and the maps of ids go
    #[arg(long, value_name = "DIR")]
    output_dir: PathBuf,
    /// Letters, digits, `_` and `-`. The partitions' index is NAME.json
    #[arg(long, value_name = "NAME", value_parser = graph_name)]
    graph_name: String,
    /// How many partitions
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=MOST_PARTS as i64))]
    num_parts: u32,
    /// `metis` is shuffle's min-cut
    #[arg(long, value_enum, default_value = "metis")]
    part_method: PartMethod,
    /// Partitions, the whole graph as NAME.dgl, or both
    #[arg(long, value_enum, value_name = "FORMAT", num_args = 1.., default_value = "DistDGL")]
    output_format: Vec<OutputFormat>,
    /// Add every edge the other way too, with its masks
    #[arg(long)]
    add_reverse_edges: bool,
    /// Drop the edges whose ends are in no node table, and the unknown ids of split files
    #[arg(long)]
    skip_nonexist_edges: bool,
    /// Let NaN and infinity through
    #[arg(long)]
    no_feature_validate: bool,
    /// `true` or `1` writes the partitions in GraphBolt's format, in place of graph.dgl
    #[arg(long, value_name = "BOOL", default_value = "false", action = clap::ArgAction::Set)]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    use_graphbolt: bool,
    /// Write the fitted configuration here, not as data_transform_new.json in the output
    #[arg(long, value_name = "FILE")]
    output_conf_file: Option<PathBuf>,
    /// Another seed gives other masks and partitions
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u32,
    /// Keep the graph's checkpoints, so that a later run builds only what has changed
    #[arg(long)]
    keep_graph: bool,
    /// The last output. Its nodes keep their order and their partitions, and its transforms carry over
    #[arg(long, value_name = "DIR")]
    previous: Option<PathBuf>,
    /// Fit the transforms anew in spite of --previous
    #[arg(long, requires = "previous")]
    refit: bool,
    /// Print the plan, which `shuffle run` takes, and do nothing else
    #[arg(long)]
    print_plan: bool,
    /// The most cores to use where there is no launcher [default: all]
    #[arg(long, value_name = "N")]
    num_processes: Option<u32>,
    /// Likewise; the largest of the three counts
    #[arg(long, value_name = "N")]
    num_processes_for_nodes: Option<u32>,
    /// Likewise
    #[arg(long, value_name = "N")]
    num_processes_for_edges: Option<u32>,
    /// A folder to hold the work directory
    #[arg(long, value_name = "DIR")]
    ext_mem_workspace: Option<PathBuf>,
    /// Accepted and ignored: --memory decides what is held in memory
    #[arg(long = "ext-mem-feat-size", value_name = "N")]
    _ext_mem_feat_size: Option<u64>,
    /// Accepted and ignored: every node type gets its map of ids
    #[arg(long = "remap-node-id")]
    _remap_node_id: bool,
    /// Where checkpoints go [default: .<name of the output folder>.shuffle, beside it]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    scope: ScopeArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum PartMethod {
    Metis,
    Random,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OutputFormat {
    #[value(name = "DistDGL")]
    Partitions,
    #[value(name = "DGL")]
    Whole,
}

/// GraphStorm's rule, which its training checks again.
fn graph_name(name: &str) -> Result<String, &'static str> {
    let is_word = name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    match is_word && !name.chars().all(|c| c.is_numeric()) {
        true => Ok(name.to_owned()),
        false => Err("expected letters, digits, `_` and `-`, and not only digits"),
    }
}

pub fn construct(mut args: ConstructArgs) -> Result<()> {
    let translation = args.translate();
    let launcher = launcher(args.job.ranks.is_some());
    if args.print_plan {
        let Translation { plan, warnings } = translation?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        return print(plan.trim_end());
    }
    let processes =
        [args.num_processes, args.num_processes_for_nodes, args.num_processes_for_edges];
    let most = processes.into_iter().flatten().max().filter(|_| launcher.is_none());
    args.job.ranks = args.job.ranks.or(most.map(|most| most.clamp(1, run::default_ranks() as u32)));
    let order = translation.and_then(|translation| args.order(translation));
    run::launch(order, &args.job, &args.scope, Occasion::Run)
}

impl ConstructArgs {
    fn translate(&self) -> Result<Translation> {
        translate(&Request {
            here: locate::from_here(Path::new(""))?,
            config: &self.conf_file,
            out: locate::from_here(&self.output_dir)?,
            fitted_config: self.output_conf_file.as_deref().map(locate::from_here).transpose()?,
            name: &self.graph_name,
            parts: self.output_format.contains(&OutputFormat::Partitions).then_some(self.num_parts),
            writes_whole: self.output_format.contains(&OutputFormat::Whole),
            cuts_few_edges: self.part_method == PartMethod::Metis,
            adds_reverse: self.add_reverse_edges,
            skips_unknown: self.skip_nonexist_edges,
            keeps_nan: self.no_feature_validate,
            uses_graphbolt: self.use_graphbolt,
            keeps_graph: self.keep_graph,
            previous: self.previous.as_deref().map(locate::from_here).transpose()?,
            refits: self.refit,
            seed: self.seed,
        })
    }

    fn order(&self, Translation { plan, warnings }: Translation) -> Result<Order> {
        let name = self.output_dir.file_name().unwrap_or_default();
        let spilled = self.ext_mem_workspace.as_ref().map(|folder| folder.join(name));
        let given =
            self.work_dir.clone().or(spilled.map(|path| path.with_added_extension("shuffle")));
        Ok(Order {
            source: Source::of_text("construct.toml".as_ref(), plan, &[])?,
            work: locate::work_dir_for_output(given.as_deref(), &self.output_dir)?,
            local_disks: self.job.local_disks,
            warnings,
        })
    }
}
