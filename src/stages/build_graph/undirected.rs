//! The edge tables whose files give each edge in both directions, so that `reverse` has nothing to
//! add to them.

use super::graph_spec::BuildGraph;
use super::relations::servable;
use super::tables::GraphTable;
use crate::source::Source;
use crate::stages::prelude::*;
use crate::table::graph::{Kind, split_edge_type};

const ADVICE: &str = "so `reverse` would repeat some of them; give the two kinds of file two \
                      tables with different relations";

impl BuildGraph {
    /// The edge tables whose own files have their ids.
    pub(super) fn edge_files(&self) -> Vec<GraphTable<'_>> {
        let mut tables = self.tables();
        tables.retain(|table| {
            table.kind == Kind::Edges && !table.by_position && table.reading.has_path()
        });
        tables
    }

    /// For each edge table, whether it is undirected. `listing` is of the `edge_files`. All ranks call it.
    pub(super) fn find_undirected(&self, comm: &Comm, listing: &Listing) -> Result<Vec<bool>> {
        let mut undirected = vec![false; self.edges.len()];
        let tables = self.edge_files().into_iter();
        for ((table, files), largest) in tables.zip(&listing.tables).zip(listing.sample().tables) {
            let [source, destination] = self.ends(&self.edges[table.position]);
            let open = |files: &[_]| table.reading.open_files(&comm.alone(), files);
            if source != destination || !comm.once(|| Ok(open(&largest)?.is_text()))? {
                continue;
            }
            // A file without rows has no say, and may not open alone.
            let claim =
                |opened: Source| (opened.rows > 0).then(|| opened.model().claims.undirected);
            let claims = comm
                .in_turn(files, |file| Ok(open(std::slice::from_ref(file)).ok().and_then(claim)))?;
            let first_that = |claim| claims.iter().position(|own| *own == Some(claim));
            if let (Some(one), Some(other)) = (first_that(true), first_that(false)) {
                let [one, other] = [one, other].map(|at| files[at].path.display());
                bail!(Input, "{one} has undirected edges and {other} directed ones, {ADVICE}");
            }
            undirected[table.position] = first_that(true).is_some();
        }
        Ok(undirected)
    }

    /// Whether an edge type has both directions already. `undirected` is by edge table.
    pub(super) fn is_undirected(&self, edge_type: &str, undirected: &[bool]) -> Result<bool> {
        let [source, relation, destination] = split_edge_type(edge_type).unwrap_or_default();
        let mut claims = Vec::new();
        for (table, is_undirected) in self.edges.iter().zip(undirected) {
            let has_relation = match self.relation(table) {
                None => true,
                Some("") => relation == self.unnamed_relation(),
                Some(name) => servable(&[name.to_owned()]) == [relation],
            };
            if !table.by_position && has_relation && self.ends(table) == [source, destination] {
                claims.push(*is_undirected);
            }
        }
        ensure!(
            !(claims.contains(&true) && claims.contains(&false)),
            Input,
            "`{edge_type}` has undirected edges and directed ones, {ADVICE}"
        );
        Ok(claims.contains(&true))
    }
}
