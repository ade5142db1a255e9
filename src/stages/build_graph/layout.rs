//! The stages of `build_graph` while they are being laid out.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::stage::BuildGraph;
use super::tables::GraphTable;
use crate::plan::{Feed, Link, Member};
use crate::stages::operator::{Op, built};
use crate::stages::prelude::*;

pub type Feeds = Vec<(&'static str, Feed)>;

pub fn all(port: &'static str, feeds: impl IntoIterator<Item = Feed>) -> Feeds {
    feeds.into_iter().map(|feed| (port, feed)).collect()
}

pub struct Layout<'a> {
    pub graph: &'a BuildGraph,
    pub members: Vec<Member<Op>>,
    /// The output of `take_ids`, by the table's name.
    pub taken_ids: HashMap<String, Feed>,
    /// That of `number_ids`, by node type.
    pub ids: IndexMap<&'a str, Feed>,
    /// Where the numbers of each column of ids are, by its name.
    pub numbers: HashMap<String, Feed>,
    /// Once the edges are linked.
    pub fates: Option<Feed>,
    pub labelled: Vec<Feed>,
    pub front: Feeds,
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
            labelled: Vec::new(),
            front: Vec::new(),
        }
    }

    /// Returns the stage's first outputs.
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

    pub fn ids_of(&self, table: &GraphTable) -> Feed {
        self.taken_ids[&table.name()].clone()
    }

    /// The input of a stage that reads the table, if that is another stage's.
    pub fn rows_of(table: &GraphTable) -> Feeds {
        let keys = vec![table.list(), table.position.to_string(), "rows".to_owned()];
        all("rows", table.rows.clone().map(|reference| Feed::Outside { keys, reference }))
    }
}
