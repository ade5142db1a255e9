use std::path::Path;
use std::time::Duration;

use arrow_schema::DataType;
use indexmap::{IndexMap, IndexSet};
use serde_json::Value;

use super::cells;
use super::rows::{listed_columns, task_table};
use super::tasks::Tasks;
use crate::command::outcomes;
use crate::command::process::{LONGEST_OUTPUT, Runner};
use crate::command::scripts;
use crate::command::sent_files::send_files;
use crate::command::task::{Task, run_task};
use crate::command::template::{self, Segment};
use crate::dataflow::Collector;
use crate::disk;
use crate::error::{InFile, suggest};
use crate::formats::glob_overlap::GlobOverlap;
use crate::formats::listing;
use crate::formats::pattern::Purpose;
use crate::operator::Commands;
use crate::params::{Patterns, is_default};
use crate::plan::{Behaviour, absolute};
use crate::source::keys;
use crate::stages::prelude::*;
use crate::store::watch::Sources;

/// Runs a command once for each row, on whichever rank is free. The command never passes through a
/// shell. Finished tasks survive a crash, and do not run again.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Map {
    /// The program and its arguments. `{name}` stands for a column's value, or for the path of one
    /// of the `files`. `{{name}}` is the text `{name}`.
    #[schemars(extend("format" = "command"))]
    command: Vec<String>,
    /// In place of `rows`: single values, as the column `value`, or tables that have the same keys.
    values: Option<Vec<Value>>,
    /// In place of `rows`: `[first, end]`, the integers from `first` to just before `end`, as the
    /// column `value`.
    range: Option<[i64; 2]>,
    /// Files that are sent to every rank once, by name. If one changes, all tasks run again.
    #[serde(default)]
    files: IndexMap<String, UserPath>,
    /// Files, folders or patterns that the command reads where they lie. If one changes, all tasks
    /// run again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    watch: Option<Patterns>,
    /// The files that each task makes, with `{name}` as in `command`, from its working directory. A
    /// task fails if it does not make one, and runs again if one is deleted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("format" = "templates"))]
    makes: Vec<String>,
    /// The columns of `rows` that are meant to give options, code, or nothing. In the others, such a
    /// cell is refused before any task starts.
    #[serde(default, skip_serializing_if = "is_default")]
    trusted: Names,
    /// The command's working directory. That of the run, if left out.
    dir: Option<UserPath>,
    /// How often to try a failed task again.
    #[serde(default)]
    retries: u32,
    /// The seconds after which an attempt is killed, with status 124. No limit, if 0.
    #[serde(default)]
    timeout: f64,
    /// Record a failed task's status and go on, instead of failing the stage.
    #[serde(default)]
    allow_failure: bool,
    /// The most ranks that one manager serves.
    #[serde(default = "sixteen")]
    branching: usize,
    /// The tasks that a rank is handed at a time. It gives back those that wait behind a slow one.
    #[serde(default = "four")]
    batch_size: usize,
}

fn sixteen() -> usize {
    16
}

fn four() -> usize {
    4
}

pub static INTERFACE: Interface = Interface {
    behaviour: Behaviour::Commands,
    ..Interface::new(
        "map",
        &[Port::optional("rows", "One table, with a task a row.")],
        &[Port::one(
            "rows",
            "The rows, with `status`, `attempts`, and `output`, which is stdout without its last \
             newline.",
        )],
    )
};

const MOST_TASKS: u64 = 1 << 32;

fn results() -> Vec<Column> {
    [Column::ids(&["status", "attempts"]), vec![Column::new("output", DataType::Utf8)]].concat()
}

impl Map {
    /// The command's words, and then the files that it makes.
    fn arguments(&self) -> Vec<Vec<Segment>> {
        self.command.iter().chain(&self.makes).map(|argument| template::parse(argument)).collect()
    }

    /// The columns that the command names.
    fn named(&self, rows: &Table) -> Result<Table> {
        let arguments = self.arguments();
        let mut names = IndexSet::new();
        for name in template::names(&arguments) {
            let known = rows.columns.iter().map(|column| &column.name).chain(self.files.keys());
            match (rows.column(name), self.files.contains_key(name)) {
                (Ok(_), true) => bail!(Plan, "`{name}` is both a column and a file"),
                (Ok(column), _) if column.data_type.is_nested() => {
                    bail!(Plan, "column `{name}` holds lists, which cannot be an argument")
                }
                (Ok(_), _) => drop(names.insert(name)),
                (_, false) => bail!(
                    Plan,
                    "`{{{name}}}` is no column or file ({}); write `{{{{{name}}}}}` for the text \
                     itself",
                    suggest(name, known)
                ),
                _ => {}
            }
        }
        rows.select(&Vec::from_iter(names))
    }

    /// Refuses the cells that would be more than values. The plan's own `values` are its author's.
    fn check_cells(&self, context: &Context, inputs: &Inputs, named: &Table) -> Result<()> {
        if inputs.optional("rows").is_none() {
            return Ok(());
        }
        let mut slots = cells::slots(&self.command, &self.makes);
        slots.retain(|slot| {
            let is_trusted = self.trusted.0.iter().any(|name| name == slot.column());
            !is_trusted && !self.files.contains_key(slot.column())
        });
        cells::check(&context.worker, named, &slots)
    }

    /// Where the command works.
    fn dir(&self) -> Result<PathBuf> {
        match &self.dir {
            Some(dir) => Ok(dir.to_path_buf()),
            None => std::env::current_dir().reading("the working directory".as_ref()),
        }
    }

    fn watch_patterns(&self) -> Vec<PathBuf> {
        self.watch.iter().flat_map(Patterns::listed).map(|path| path.to_path_buf()).collect()
    }

    fn run_tasks(&self, context: &Context, named: &Table, tasks: Option<&mut Tasks>) -> Result<()> {
        let comm = context.worker.comm;
        let folder = tempfile::Builder::new()
            .prefix("shuffle-map-")
            .tempdir()
            .writing(&std::env::temp_dir())?;
        let sent = self.files.iter().map(|(name, path)| (name.as_str(), &**path));
        let files = send_files(comm, sent, folder.path())?;
        let arguments = self.arguments();
        // Tasks see only copies from here on, and rank 0 has its own eye on the watched files.
        context.watch.finish(comm)?;
        let dir = &self.dir()?;
        let timeout = (self.timeout > 0.0).then(|| Duration::from_secs_f64(self.timeout));
        let mut runner = Runner::new(comm.health(), folder.path(), self.dir.as_deref(), timeout);
        let patterns = if self.makes.is_empty() { Vec::new() } else { self.watch_patterns() };
        let mut watched = GlobOverlap::of(patterns.iter().map(PathBuf::as_path), Purpose::Watch);
        let work = |task: Task| {
            let column = |name: &str| named.position(name).expect("the names were checked");
            let value =
                |name: &str| files.get(name).unwrap_or_else(|| &task.values[column(name)]).as_str();
            let mut command =
                Vec::from_iter(arguments.iter().map(|argument| template::fill(argument, value)));
            let mut to_make = Vec::new();
            for file in command.drain(self.command.len()..) {
                let file =
                    absolute(dir, file.as_ref()).map_err(|why| error!(Plan, "`makes`: {why}"))?;
                if let Some(&pattern) = watched.finders(&file).first() {
                    bail!(
                        Plan,
                        "`makes` has {}, which `watch` takes in with {}, so no task would ever be \
                         done",
                        file.display(),
                        patterns[pattern].display()
                    );
                }
                to_make.push(file);
            }
            run_task(&mut runner, task.row, &command, to_make, self.retries)
        };
        comm.with_branching(self.branching, || {
            comm.map_feed(tasks.map(|tasks| tasks as _), self.batch_size, work)
        })
    }
}

impl Commands for Map {
    fn scripts(&self) -> Result<Vec<PathBuf>> {
        let dir = self.dir()?;
        let mut found = scripts::named_by(&self.command, &dir);
        for made in &self.makes {
            found.remove(&scripts::within(&dir, made));
        }
        Ok(Vec::from_iter(found))
    }

    fn tuning(&self) -> &[&str] {
        // Only where failures are results might more patience change one.
        match self.allow_failure {
            true => &["branching", "batch_size", "trusted"],
            false => &["branching", "batch_size", "trusted", "retries", "timeout"],
        }
    }

    fn find_loss(&self, journal: &Path) -> Result<Option<String>> {
        let mut lost = None;
        if !self.makes.is_empty() {
            outcomes::replay(journal, |outcome| {
                if lost.is_none() {
                    lost =
                        outcome.lost_file()?.map(|file| format!("{} is missing", file.display()));
                }
                Ok(())
            })?;
        }
        Ok(lost)
    }
}

impl Operator for Map {
    fn commands(&self) -> Option<&dyn Commands> {
        Some(self)
    }

    fn check(&self) -> Result<(), Fault> {
        if self.command.is_empty() {
            return Err(Fault::new(&["command"], "expected a program and its arguments"));
        }
        if self.dir.as_deref().is_some_and(|dir| !disk::properties(dir).is_posix) {
            return Err(Fault::new(&["dir"], "a command cannot work in a bucket"));
        }
        if self.range.is_some_and(|[first, end]| end < first || end.abs_diff(first) > MOST_TASKS) {
            return Err(Fault::new(
                &["range"],
                format!("expected [first, end] with 0 to {MOST_TASKS} values"),
            ));
        }
        if let Some(values) = &self.values {
            listed_columns(values)?;
        }
        Fault::unless_within("timeout", self.timeout, 0.0..=1e9)?;
        Fault::unless_within("branching", self.branching, 2..=1 << 20)?;
        Fault::unless_within("batch_size", self.batch_size, 1..=1 << 16)
    }

    fn list(&self, comm: &Comm) -> Result<Listing> {
        let watched = listing::watched(comm, &self.watch_patterns())?;
        let sent = self.files.values().map(|path| path.to_path_buf());
        Ok(Listing::of_named(sent.chain(watched).collect()))
    }

    fn open(&self, _: &Comm, listing: &Listing) -> Result<Headers> {
        let watched: Vec<PathBuf> = listing.named[self.files.len()..].to_vec();
        Ok(Box::new(watched))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let rows =
            task_table(inputs, self.values.as_deref(), self.range, |planned, _| Ok(planned))?;
        self.named(&rows)?;
        rows.select(&self.trusted.0)?;
        let count = rows.rows;
        let sizes = self.files.values().filter_map(|path| Some(disk::open(path).ok()?.1));
        let largest_file = sizes.max().unwrap_or(0);
        let planned = results()
            .into_iter()
            .map(|column| Column::planned(&column.name, column.data_type, count, 8 * count));
        let estimate = Estimate::of([Dataset::lone(rows.with_columns(planned)?)]);
        let memory = largest_file + count / 4 + LONGEST_OUTPUT as u64;
        Ok(Estimate { is_open_ended: true, ..estimate.holding(memory) })
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let folder = &context.outputs[0];
        let rows = task_table(inputs, self.values.as_deref(), self.range, |planned, batch| {
            worker.compute(folder, &planned, planned.schema(), batch)
        })?;
        let mut named = self.named(&rows)?;
        // A command gets a cell as its text had it.
        for column in &mut named.columns {
            if column.spelling.is_some() || column.has_bare_wholes {
                *column = keys::as_text(worker, column)?;
            }
        }
        self.check_cells(context, inputs, &named)?;
        let open = || {
            let watched = Sources::look_alone(inputs.headers::<Vec<PathBuf>>());
            Tasks::open(context, &named, watched, self.allow_failure)
        };
        let mut tasks = if worker.comm.is_root() { Some(open()?) } else { None };
        let ran = self.run_tasks(context, &named, tasks.as_mut());
        ran.and(tasks.as_mut().map_or(Ok(()), Tasks::sync))?;
        if worker.comm.any(tasks.as_ref().is_some_and(|tasks| tasks.remaining > 0))? {
            worker.note_commit()?;
        }
        let mut collector = Collector::new(worker, folder);
        tasks.map_or(Ok(()), |tasks| tasks.results(|batch| collector.push(0, &batch)))?;
        let results = collector.finish(results())?;
        ensure!(
            results.rows == rows.rows,
            Disk,
            "the record of finished tasks was damaged during the run; run again"
        );
        Ok(vec![Dataset::lone(rows.with_columns(results.columns)?)])
    }
}
