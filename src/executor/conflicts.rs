//! Refuses a plan that would write where it reads.
//!
//! A stage may read what another writes only if it comes `after` that one.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::options::Plan;
use super::step::Step;
use crate::comm::Comm;
use crate::dataset::Dataset;
use crate::disk;
use crate::error::{Result, bail};
use crate::formats::glob_overlap::{GlobOverlap, identify};
use crate::formats::pattern::Purpose;
use crate::plan::Target;
use crate::store::WorkDir;
use crate::store::publish::Publisher;

/// The places in which the plan's input folders and patterns look for files.
pub struct Searches<'a> {
    plan: &'a Plan,
    /// Each pattern, with the stage that reads it.
    patterns: Vec<(usize, PathBuf)>,
    overlap: GlobOverlap,
}

impl<'a> Searches<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        let mut patterns = Vec::new();
        for (at, stage) in plan.stages.iter().enumerate() {
            // Files that are named outright are left to `check_sources`.
            let open = stage.built.op.patterns().into_iter().filter(|pattern| !pattern.is_file());
            patterns.extend(open.map(|pattern| (at, pattern)));
        }
        let overlap =
            GlobOverlap::of(patterns.iter().map(|(_, pattern)| pattern.as_path()), Purpose::Table);
        Self { plan, patterns, overlap }
    }

    /// Checks all that the plan alone tells, before anything is written.
    pub fn check_plan(&mut self, work: &WorkDir) -> Result<()> {
        let plan = self.plan;
        for (at, stage) in plan.stages.iter().enumerate() {
            let Some(target) = &stage.built.target else { continue };
            target.folder().map_or(Ok(()), |folder| self.check_path(at, folder))?;
            if !matches!(target, Target::Staged { .. }) {
                self.check_path(at, &target.path())?;
            }
        }
        let folders = plan.stages.iter().enumerate().flat_map(|(at, stage)| {
            stage
                .interface
                .outputs
                .iter()
                .map(move |port| (at, work.result_folder(&stage.name, "0").output(port.name)))
        });
        let checkpoints = folders.map(|(at, folder)| (Some(at), folder.join("0.pack")));
        for (writer, path) in [(None, work.run_record())].into_iter().chain(checkpoints) {
            if let Some((reader, pattern)) = self.finder(writer, &path) {
                bail!(
                    Plan,
                    "stage `{reader}` reads {}, which would take in the files of the work \
                     directory {}; choose another --work-dir",
                    pattern.display(),
                    work.path().display()
                );
            }
        }
        Ok(())
    }

    /// Checks the files that a stage is about to write into its folder.
    pub fn check_files(&mut self, writer: usize, outputs: &[Dataset]) -> Result<()> {
        let target = self.plan.stages[writer].built.target.as_ref();
        let Some(folder) = target.and_then(Target::folder) else { return Ok(()) };
        let files = outputs.iter().flat_map(|output| &output.files);
        let mut names = files.flat_map(|files| files.stamps.keys());
        names.try_for_each(|name| self.check_path(writer, &folder.join(name)))
    }

    fn check_path(&mut self, writer: usize, path: &Path) -> Result<()> {
        let name = &self.plan.stages[writer].name;
        let Some((reader, pattern)) = self.finder(Some(writer), path) else { return Ok(()) };
        bail!(
            Plan,
            "stage `{name}` would write {} where stage `{reader}` reads {}, so the output would \
             become input; write it elsewhere",
            path.display(),
            pattern.display()
        )
    }

    /// A stage that would find `path` without waiting for its writer, and the pattern that does.
    fn finder(&mut self, writer: Option<usize>, path: &Path) -> Option<(&str, &Path)> {
        let found = self.overlap.finders(path).into_iter().map(|at| &self.patterns[at]);
        let mut early = found
            .filter(|(reader, _)| !writer.is_some_and(|writer| awaits(self.plan, *reader, writer)));
        early.next().map(|(reader, pattern)| (&*self.plan.stages[*reader].name, pattern.as_path()))
    }
}

/// Refuses to replace or delete a file that is read. Files in an output folder that are not in its
/// ledger are safe: publishing never touches them.
pub fn check_sources(comm: &Comm, plan: &Plan, steps: &[Step]) -> Result<()> {
    let mut read = Vec::new();
    for (at, step) in steps.iter().enumerate() {
        let sources = step.recipe().into_iter().flat_map(|recipe| recipe.sources.keys());
        read.extend(sources.map(|path| (at, path.clone())));
    }
    let mut replaced = comm.on_root(|| replaced_files(plan))?;
    // Device numbers differ between hosts, so the ranks only sift out files that may be the same.
    let inodes = |files: &[(usize, PathBuf)]| {
        comm.in_turn(files, |(_, path)| match !disk::properties(path).is_posix {
            true => Ok(Some(xxhash_rust::xxh3::xxh3_64(path.as_os_str().as_encoded_bytes()))),
            false => Ok(path.metadata().ok().map(|found| found.ino())),
        })
    };
    let replaced_inodes = inodes(&replaced)?;
    if replaced_inodes.iter().all(Option::is_none) {
        return Ok(());
    }
    let read_inodes = inodes(&read)?;
    comm.on_root(|| {
        let keep_shared = |files: &mut Vec<_>, inodes: &[Option<u64>], others: &[Option<u64>]| {
            let others = BTreeSet::from_iter(others.iter().flatten());
            let mut are_shared = inodes.iter().map(|i| i.is_some_and(|i| others.contains(&i)));
            files.retain(|_| are_shared.next() == Some(true));
        };
        keep_shared(&mut replaced, &replaced_inodes, &read_inodes);
        keep_shared(&mut read, &read_inodes, &replaced_inodes);
        check_apart(plan, &replaced, &read)
    })
}

/// Each with the stage that would replace it.
fn replaced_files(plan: &Plan) -> Result<Vec<(usize, PathBuf)>> {
    let mut files = Vec::new();
    for (at, stage) in plan.stages.iter().enumerate() {
        let paths = match &stage.built.target {
            Some(Target::File(path)) => vec![path.clone()],
            Some(Target::Published { folder, marker }) => {
                let ours = Publisher::new(folder, marker).ledger()?;
                let names = ours.iter().map(String::as_str).chain([marker.as_str()]);
                names.map(|name| folder.join(name)).collect()
            }
            Some(Target::Staged { .. }) | None => Vec::new(),
        };
        files.extend(paths.into_iter().map(|path| (at, path)));
    }
    Ok(files)
}

fn check_apart(
    plan: &Plan,
    replaced: &[(usize, PathBuf)],
    read: &[(usize, PathBuf)],
) -> Result<()> {
    let mut writers = HashMap::<_, Vec<usize>>::new();
    for (writer, path) in replaced {
        identify(path).into_iter().for_each(|file| writers.entry(file).or_default().push(*writer));
    }
    let mut awaited = BTreeSet::new();
    for (reader, source) in read {
        for &writer in identify(source).and_then(|file| writers.get(&file)).into_iter().flatten() {
            if awaited.insert((reader, writer)) && !awaits(plan, *reader, writer) {
                bail!(
                    Plan,
                    "stage `{}` would write over {}, which stage `{}` reads; write elsewhere than \
                     into {}",
                    plan.stages[writer].name,
                    source.display(),
                    plan.stages[*reader].name,
                    disk::parent(source).display()
                );
            }
        }
    }
    Ok(())
}

/// Whether `reader` looks for its files only once those of `writer` are in place.
fn awaits(plan: &Plan, reader: usize, writer: usize) -> bool {
    if plan.stages[reader].after.is_empty() {
        return false;
    }
    let mut earlier = BTreeSet::new();
    let mut open = vec![reader];
    while let Some(at) = open.pop() {
        open.extend(plan.stages[at].predecessors().filter(|before| earlier.insert(*before)));
    }
    if !matches!(plan.stages[writer].built.target, Some(Target::Staged { .. })) {
        return earlier.contains(&writer);
    }
    let publishes = |at: &usize| plan.stages[*at].links().any(|link| link.stage == writer);
    earlier.iter().any(publishes)
}
