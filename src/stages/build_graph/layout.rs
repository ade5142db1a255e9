//! The members of `build_graph` while they are being laid out.
//!
//! A member's parameters hold neither a table's position nor another member's name. They point into
//! its inputs by number, so a table can be inserted without changing the keys of the others.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::graph_spec::BuildGraph;
use super::tables::GraphTable;
use crate::features::SavedIndex;
use crate::operator::{Op, built};
use crate::plan::{Feed, Link, Member};
use crate::stages::prelude::*;

/// A member's inputs, each with its port.
pub type Feeds = Vec<(&'static str, Feed)>;

/// Puts all these feeds at one port.
pub fn at_port(port: &'static str, feeds: impl IntoIterator<Item = Feed>) -> Feeds {
    feeds.into_iter().map(|feed| (port, feed)).collect()
}

/// One table within a member's output.
#[derive(Clone)]
pub struct TableRef {
    pub feed: Feed,
    pub index: usize,
}

impl TableRef {
    pub fn first(feed: Feed) -> Self {
        Self { feed, index: 0 }
    }
}

/// The node numbers of one column of a table's ids.
#[derive(Clone)]
pub struct Numbers {
    pub table: TableRef,
    /// The nodes of their type, from `number_ids`.
    pub ids: Feed,
}

/// The members so far, and those of their outputs that later members read.
pub struct Layout<'a> {
    pub graph: &'a BuildGraph,
    pub members: Vec<Member<Op>>,
    /// The output of `take_ids`, by the table's name.
    pub taken_ids: HashMap<String, Feed>,
    /// The output of `number_ids`, by node type.
    pub ids: IndexMap<&'a str, Feed>,
    /// By a table's name and its column of ids. A type's first node table has none.
    pub numbers: HashMap<(String, usize), Numbers>,
    /// The output `fates` of `link_edges`, once the edges are linked.
    pub fates: Option<Feed>,
    /// All fits share the index of the graph's `saved` state.
    pub saved_index: SavedIndex,
    /// The inputs of the members that assemble the outputs.
    pub assembled: Feeds,
}

impl<'a> Layout<'a> {
    pub fn new(graph: &'a BuildGraph) -> Self {
        Self {
            graph,
            members: Vec::new(),
            taken_ids: HashMap::new(),
            ids: IndexMap::new(),
            numbers: HashMap::new(),
            fates: None,
            saved_index: SavedIndex::default(),
            assembled: Vec::new(),
        }
    }

    /// Adds a member, and returns its first outputs.
    pub fn add<const N: usize>(
        &mut self,
        name: String,
        interface: &'static Interface,
        op: impl Operator + Serialize + 'static,
        inputs: Feeds,
    ) -> Result<[Feed; N], Fault> {
        let stage = self.members.len();
        self.members.push(Member { name, interface, built: built(op)?, inputs });
        Ok(std::array::from_fn(|output| Feed::Member(Link { stage, output })))
    }

    /// The ids of a table's rows.
    pub fn ids_of(&self, table: &GraphTable) -> Feed {
        self.taken_ids[&keyed_name(table)].clone()
    }

    /// The numbers of each column of the ids of a table's rows.
    pub fn numbers_of(&self, table: &GraphTable) -> Vec<Numbers> {
        let columns = (0..2).filter_map(|column| self.numbers.get(&(keyed_name(table), column)));
        columns.cloned().collect()
    }

    /// The input of a member that reads the table, if that is another stage's.
    pub fn rows_of(table: &GraphTable) -> Feeds {
        let keys = vec![table.list(), table.position.to_string(), "rows".to_owned()];
        at_port("rows", table.rows.clone().map(|reference| Feed::Outside { keys, reference }))
    }
}

/// The name of the table that has the ids of a table's rows.
fn keyed_name(table: &GraphTable) -> String {
    format!("{}{}", table.list(), table.keyed_by)
}
