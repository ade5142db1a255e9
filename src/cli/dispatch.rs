//! `dispatch`: the shipped dispatch plan behind the flags of DGL's `dispatch_data.py`.

use std::path::{Path, PathBuf};

use clap::Args;

use super::args::{JobArgs, ScopeArgs};
use super::host_list::HostList;
use super::run::{Occasion, Order};
use super::{locate, run};
use crate::comm::launcher;
use crate::disk;
use crate::error::Result;
use crate::formats::chunked::ChunkedGraph;
use crate::plan::{Source, shipped};
use crate::table::graph::Kind;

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
    /// One host a line; each runs a rank for each core. If it names only this machine, or is left
    /// out, no ssh is needed
    #[arg(long, value_name = "FILE")]
    ip_config: Option<PathBuf>,
    /// The port of the other hosts' ssh servers [default: as in ssh's settings]
    #[arg(long, value_name = "PORT")]
    ssh_port: Option<u16>,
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
    // That is how a script prints that it has no list.
    let list = args.ip_config.take().filter(|path| path != Path::new("None") || path.exists());
    if let Some(list) = list.filter(|_| launcher(args.job.ranks.is_some()).is_none()) {
        let refuse = |error| run::refusal(&args.job, &error);
        let hosts = HostList::read(&list, args.ssh_port).map_err(refuse)?;
        if hosts.names_others() && !args.job.dry_run {
            return hosts.start(&args.job, args.uses_s3()).map_err(refuse);
        }
        args.job.ranks = args.job.ranks.or(hosts.names_others().then(|| hosts.guess_ranks()));
    }
    args.job.rank_timeout =
        args.job.rank_timeout.or(Some(args.process_group_timeout).filter(|seconds| *seconds > 0));
    run::launch(args.prepare(), &args.job, &ScopeArgs::default(), Occasion::Run)
}

impl DispatchArgs {
    /// Whether a folder, or a file that the graph's metadata names, is in a bucket.
    fn uses_s3(&self) -> bool {
        let is_remote = |path: &Path| disk::properties(path).is_remote;
        let metadata = Path::new(&self.in_dir).join(&self.metadata_filename);
        let folders = [&self.in_dir, &self.partitions_dir, &self.out_dir].map(Path::new);
        if folders.into_iter().chain(self.work_dir.as_deref()).any(is_remote) {
            return true;
        }
        // The job reports a graph that cannot be read.
        let Ok(graph) = ChunkedGraph::load(&metadata) else { return false };
        let features = graph.features(Kind::Nodes).iter().chain(graph.features(Kind::Edges));
        let groups = features.map(|feature| &feature.group).chain(graph.edges.values());
        groups.flat_map(|group| group.paths()).any(|path| is_remote(&path))
    }

    fn prepare(&self) -> Result<Order> {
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
        let (name, text) = shipped::find("dispatch").expect("it is shipped");
        let source = Source::of_text(name.as_ref(), text.to_owned(), &settings)?;
        let work = locate::work_dir_for_output(self.work_dir.as_deref(), self.out_dir.as_ref())?;
        Ok(Order { source, work, local_disks: self.job.local_disks, warnings: Vec::new() })
    }
}
