//! Need flows backwards from the plan's outputs. A finished stage runs again only if something of
//! its that is needed is gone or damaged.

use std::collections::BTreeSet;
use std::path::Path;

use super::options::Plan;
use super::step::{Assumptions, State, Step};
use super::wiring::Wiring;
use crate::comm::Comm;
use crate::dataset::Dataset;
use crate::disk;
use crate::error::Result;
use crate::plan::{Behaviour, Interface, Link};
use crate::store::{Manifest, Site, first_damaged, written};
use crate::table::files_of;

/// The information from which the dirty check decides which stages must run.
pub struct Need<'a> {
    pub comm: &'a Comm,
    pub site: &'a Site,
    pub plan: &'a Plan,
    pub wiring: &'a Wiring,
    pub until: Option<&'a BTreeSet<usize>>,
    pub assumed: Assumptions<'a>,
}

impl Need<'_> {
    /// Decides each stage's state, from the last to the first. All ranks call it.
    pub fn trace(&self, steps: &mut [Step]) -> Result<()> {
        let count = steps.len();
        let is_last = |at: usize| self.until.is_none_or(|last| last.contains(&at));
        let mut in_scope = Vec::from_iter((0..count).map(is_last));
        let mut is_awaited = vec![false; count];
        let mut is_doubted = vec![false; count];
        for (at, stage) in self.plan.stages.iter().enumerate().rev() {
            let is_needed = |output: &usize| {
                let readers = self.wiring.readers(Link { stage: at, output: *output });
                self.wiring.kept[at] || readers.iter().any(|&r| steps[r].state == State::Pending)
            };
            let needed = Vec::from_iter((0..stage.interface.outputs.len()).filter(is_needed));
            let step = &mut steps[at];
            step.state = State::Done;
            match &step.manifest {
                None if !in_scope[at] => {
                    step.state = State::Postponed;
                    step.reason = "comes after --until".to_owned();
                }
                None if is_awaited[at] || self.wiring.kept[at] || !needed.is_empty() => {
                    step.state = State::Pending
                }
                None => step.reason = "nothing needs it".to_owned(),
                Some(_) if !in_scope[at] || self.assumed.other_hosts_are_whole => {}
                Some(manifest) => {
                    let in_doubt =
                        is_doubted[at] || !manifest.synced && !self.assumed.unsynced_are_whole;
                    let mut loss = step.loss.clone();
                    for &output in &needed {
                        if loss.is_none() {
                            loss = self.find_loss(at, &manifest.outputs[output], in_doubt)?;
                        }
                    }
                    step.examined = !needed.is_empty();
                    if let Some(loss) = loss {
                        step.state = State::Pending;
                        step.reason = loss;
                        // Publishing again must not take a damaged file back from its writer.
                        for link in stage.links() {
                            is_doubted[link.stage] |= in_doubt;
                        }
                    }
                }
            }
            if step.state == State::Done && step.manifest.is_some() {
                step.previous = None;
            } else if step.state == State::Pending && !self.assumed.other_hosts_are_whole {
                self.check_previous(stage.interface, &mut step.previous)?;
            }
            for before in stage.predecessors() {
                in_scope[before] |= in_scope[at];
            }
            for &before in stage.after.iter().chain(&stage.awaits) {
                is_awaited[before] |= step.state == State::Pending;
            }
        }
        Ok(())
    }

    /// Leaves a stage's previous result no rows to reuse, unless all are intact.
    fn check_previous(&self, interface: &Interface, previous: &mut Option<Manifest>) -> Result<()> {
        let Some((manifest, at)) = previous.as_mut().zip(interface.reused_output()) else {
            return Ok(());
        };
        let output = &mut manifest.outputs[at];
        if interface.behaviour == Behaviour::Remembering {
            if first_damaged(self.comm, output.shards())?.is_some() {
                *output = Dataset::default();
            }
        } else if !output.is_stored()
            || output.by_file.is_empty()
            || first_damaged(self.comm, output.shards())?.is_some()
        {
            output.by_file.clear();
        }
        Ok(())
    }

    /// What is missing from an output of stage `at`, if anything is. The ranks share the checksums.
    /// An output that this run has made needs none, but it may have been freed.
    fn find_loss(&self, at: usize, output: &Dataset, in_doubt: bool) -> Result<Option<String>> {
        let comm = self.comm;
        if !self.wiring.access[at].covers(output.needs()) {
            return Ok(Some("its rows are needed as a checkpoint".to_owned()));
        }
        let lost: Option<&Path> = if self.assumed.fresh[at] {
            let files = Vec::from_iter(files_of(output.shards()));
            let are_there = comm.in_turn(&files, |file| Ok(disk::find(file)?.is_some()))?;
            are_there.iter().position(|is_there| !is_there).map(|at| files[at])
        } else if let Some(files) = &output.files {
            return written::find_loss(comm, self.site.disks(&files.folder), files, in_doubt);
        } else {
            first_damaged(comm, output.shards())?.map(|shard| &*shard.path)
        };
        let Some(pack) = lost else { return Ok(None) };
        let reason = comm.once(|| match disk::is_folder(disk::parent(pack))? {
            true => Ok(format!("checkpoint {} is missing or damaged", pack.display())),
            false => Ok("its checkpoint was freed, and is needed again".to_owned()),
        });
        reason.map(Some)
    }
}
