//! The members that `previous` adds to a macro. The graph is built as ever, and then renumbered.

use std::path::Path;

use super::changes::{self, Changes};
use super::keep_order::{self, KeepOrder};
use super::reorder::{self, Aspect, Reorder};
use crate::operator::{Op, built};
use crate::plan::{Feed, Link, Member};
use crate::stages::prelude::*;

/// A macro's members while its outputs are put into the order of the last output.
pub struct Refresh<'a> {
    members: &'a mut Vec<Member<Op>>,
    order: Link,
}

fn add(
    members: &mut Vec<Member<Op>>,
    name: &str,
    interface: &'static Interface,
    op: impl Operator + Serialize + 'static,
    inputs: impl IntoIterator<Item = (&'static str, Link)>,
) -> Result<Link, Fault> {
    let inputs = inputs.into_iter().map(|(port, link)| (port, Feed::Member(link))).collect();
    members.push(Member { name: name.to_owned(), interface, built: built(op)?, inputs });
    Ok(Link { stage: members.len() - 1, output: 0 })
}

impl<'a> Refresh<'a> {
    /// Finds the order, gives it to the `edges` and the `ids`, and counts what has changed.
    pub fn begin(
        members: &'a mut Vec<Member<Op>>,
        previous: &Path,
        [edges, ids]: [&mut Link; 2],
        times: Option<Link>,
    ) -> Result<Self, Fault> {
        let inputs = [("edges", *edges), ("ids", *ids)].into_iter();
        let inputs = inputs.chain(times.map(|times| ("times", times)));
        let op = KeepOrder { previous: previous.to_owned() };
        let order = add(members, "keep_order", &keep_order::INTERFACE, op, inputs)?;
        let mut refresh = Self { members, order };
        refresh.reorder(edges, Aspect::Edges)?;
        refresh.reorder(ids, Aspect::Ids)?;

        let inputs = [("edges", *edges), ("survivors", Link { output: 1, ..order })];
        let op = Changes { previous: previous.to_owned() };
        add(refresh.members, "changes", &changes::INTERFACE, op, inputs)?;
        Ok(refresh)
    }

    /// Makes `output` that of a member which reorders it.
    pub fn reorder(&mut self, output: &mut Link, aspect: Aspect) -> Result<(), Fault> {
        let name = format!("{}_reordered", self.members[output.stage].name);
        let inputs = [("rows", *output), ("order", self.order)];
        *output = add(self.members, &name, &reorder::INTERFACE, Reorder { aspect }, inputs)?;
        Ok(())
    }
}
