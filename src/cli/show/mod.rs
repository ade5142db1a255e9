//! `show`: the columns, the count and the first rows of a stage, a table or a published graph.

mod preview;

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;

use super::args::{JobArgs, ScopeArgs};
use super::print::{print, print_json, printable};
use super::run::{Occasion, Order, launch};
use super::{bar, locate, overview};
use crate::dataset::Dataset;
use crate::disk;
use crate::error::{InFile, Result, bail, ensure, error, suggest};
use crate::executor::Plan;
use crate::plan::{Holds, Source, shipped};
use crate::profile::{Contents, Features};
use crate::stages;
use crate::store::WorkDir;
use crate::table::{Column, Table};
use preview::Preview;

#[derive(Args)]
pub struct ShowArgs {
    /// A plan; or without STAGE, a table in any format, or the folder of a published graph
    #[arg(value_name = "PLAN|PATH")]
    subject: PathBuf,
    /// The stage to show, or STAGE.OUTPUT. It is run if it must be, with what it needs
    stage: Option<String>,
    /// How many rows to print
    #[arg(long, short = 'n', value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u64).range(..=100_000))]
    rows: u64,
    /// Just this table, such as a node type or an edge type
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// Also save all rows of the stage's one table here, as an Arrow file
    #[arg(long, value_name = "FILE", requires = "stage")]
    arrow: Option<PathBuf>,
    /// Override one of the plan's parameters
    #[arg(long = "set", value_name = "KEY=VALUE", requires = "stage")]
    settings: Vec<String>,
    /// Where checkpoints go [default: .shuffle/<plan name>]
    #[arg(long, value_name = "DIR", requires = "stage")]
    work_dir: Option<PathBuf>,
    #[command(flatten)]
    job: JobArgs,
}

pub fn show(args: &ShowArgs) -> Result<()> {
    if let Some(stage) = &args.stage {
        return args.show_stage(stage);
    }
    let name = args.subject.to_string_lossy();
    let path = locate::from_here(&args.subject)?;
    if name.ends_with(".toml") || shipped::find(&name).is_some() && !disk::exists(&path)? {
        let plan = stages::check(Source::read(&args.subject, &[])?)?;
        let own = plan.stages.iter().filter(|stage| stage.group.is_none()).map(|stage| &stage.name);
        let groups =
            plan.groups.iter().filter(|group| group.parent.is_none()).map(|group| &group.name);
        bail!(
            Plan,
            "{name} is a plan, so name one of its stages; {}",
            suggest("", own.chain(groups))
        );
    }
    match Contents::open(&path, Features::All)? {
        Some(contents) => args.show_graph(contents),
        None => args.show_files(&path),
    }
}

/// The name of the stages to run, and of the output to show if one is meant.
fn find<'n>(plan: &Plan, name: &'n str) -> Result<(&'n str, Option<&'n str>)> {
    let Err(unknown) = plan.find(name) else { return Ok((name, None)) };
    let Some((stage, output)) = name.rsplit_once('.') else { return Err(unknown) };
    let Ok(&[at]) = plan.find(stage).map(Vec::from_iter).as_deref() else { return Err(unknown) };
    let outputs = plan.stages[at].interface.outputs.iter().map(|port| port.name);
    ensure!(
        outputs.clone().any(|own| own == output),
        Plan,
        "`{stage}` has no output `{output}`; {}",
        suggest(output, outputs)
    );
    Ok((stage, Some(output)))
}

impl ShowArgs {
    fn run(
        &self,
        order: Order,
        until: Option<&str>,
        look: impl Fn(&Plan, &[&[Dataset]]) -> Result<()> + Sync,
    ) -> Result<()> {
        let scope = ScopeArgs { force: Vec::new(), until: until.map(str::to_owned) };
        let look = |plan: &Plan, outputs: &[&[Dataset]]| {
            bar::remove();
            look(plan, outputs)
        };
        launch(Ok(order), &self.job, &scope, Occasion::Show(&look))
    }

    fn show_stage(&self, name: &str) -> Result<()> {
        let source = Source::read(&self.subject, &self.settings)?;
        let (stage, output) = find(&stages::check(source.clone())?, name)?;
        let work = locate::work_dir(self.work_dir.as_deref(), &self.subject)?;
        let order = Order { source, work, local_disks: self.job.local_disks, warnings: Vec::new() };
        self.run(order, Some(stage), |plan, outputs| {
            let meant = plan.find(stage)?;
            let mut tables = Vec::new();
            // Of a group, only the last stages keep their results.
            for &at in &meant {
                let own = &plan.stages[at];
                if meant
                    .iter()
                    .any(|&other| plan.stages[other].links().any(|link| link.stage == at))
                {
                    continue;
                }
                if let Some(target) = &own.built.target
                    && let Some(contents) = Contents::open(&target.path(), Features::All)?
                {
                    return self.show_graph(contents);
                }
                let ports = own.interface.outputs.iter().zip(outputs[at]);
                let ports = Vec::from_iter(ports.filter(|(port, _)| {
                    !port.is_remembered
                        && port.holds != Holds::Files
                        && output.is_none_or(|name| name == port.name)
                }));
                for (port, dataset) in &ports {
                    for (name, table) in &dataset.tables {
                        let of_group = if meant.len() > 1 { &own.local_name[..] } else { "" };
                        let of_stage = if ports.len() > 1 { port.name } else { "" };
                        let words =
                            [of_group, of_stage, name].into_iter().filter(|word| !word.is_empty());
                        tables.push((Vec::from_iter(words).join("/"), table.clone()));
                    }
                }
            }
            let writes = meant.iter().find_map(|&at| plan.stages[at].built.target.as_ref());
            if let (Some(target), []) = (writes, &tables[..]) {
                let place = target.folder().cloned().unwrap_or_else(|| target.path());
                bail!(
                    Plan,
                    "`{name}` writes files, and has no rows of its own; show {} instead",
                    place.display()
                );
            }
            let tables = self.chosen(tables)?;
            if let Some(file) = &self.arrow {
                let [(_, table)] = &tables[..] else {
                    let names = tables.iter().map(|(name, _)| name);
                    bail!(
                        Plan,
                        "`{name}` has {} tables, so `table` must name one; {}",
                        tables.len(),
                        suggest("", names)
                    );
                };
                preview::save(table, file)?;
            }
            self.print(&self.previews(&tables)?)
        })
    }

    /// Reads tables through a plan of its own, so that their types and counts are those of any `read`.
    fn show_files(&self, path: &Path) -> Result<()> {
        let mut paths = vec![(String::new(), path.to_owned())];
        // This is the folder of `write_relbench`.
        if disk::is_folder(path)? && disk::exists(&path.join("manifest.yaml"))? {
            let name =
                |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            paths = disk::entries(&path.join("db"))?
                .into_iter()
                .map(|path| (name(&path), path))
                .collect();
            paths.sort();
        }
        let paths = self.chosen(paths)?;
        let stage_name = |word: &str, at: usize| match at {
            0 => word.to_owned(),
            _ => format!("{word}{at}"),
        };
        let mut stages = json!({});
        for (at, (_, path)) in paths.iter().enumerate() {
            let [read, head] = ["read", "head"].map(|word| stage_name(word, at));
            stages[&read] =
                json!({ "op": "read", "path": path.to_string_lossy().replace("${", "$${") });
            stages[&head] =
                json!({ "op": "limit", "inputs": { "rows": read }, "first": self.rows });
        }
        let text = json!({ "version": 1, "stages": stages }).to_string();
        let scratch = tempfile::tempdir().writing(&std::env::temp_dir())?;
        let source = Source::of_text("show.json".as_ref(), text, &[])?;
        let work = WorkDir(scratch.path().to_owned());
        self.run(
            Order { source, work, local_disks: false, warnings: Vec::new() },
            None,
            |plan, outputs| {
                let mut previews = Vec::new();
                for (at, (name, _)) in paths.iter().enumerate() {
                    let table = |word: &str| {
                        let stage = plan.find(&stage_name(word, at))?.first().copied();
                        stage
                            .map(|stage| &outputs[stage][0].tables[0])
                            .ok_or_else(|| error!(Bug, "a stage is gone"))
                    };
                    previews.push(Preview {
                        rows: table("read")?.rows,
                        ..Preview::of(name, table("head")?, self.rows)?
                    });
                }
                self.print(&previews)
            },
        )
    }

    fn show_graph(&self, contents: Contents) -> Result<()> {
        let contents = contents.with_masks_counted()?;
        if self.table.is_none() && !self.job.json {
            return print(printable(&overview::text(&contents)));
        }
        let mut tables = Vec::new();
        let mut masks = json!({});
        for members in contents.nodes.iter().chain(&contents.edges).chain(&contents.tasks) {
            let mut columns = Vec::new();
            for feature in &members.features {
                columns.extend(
                    feature.column.clone().map(|of| Column { name: feature.name.clone(), ..of }),
                );
                if let Some(marked) = feature.marked {
                    masks[&members.name][&feature.name] = marked.into();
                }
            }
            // Lists have other rows than their members.
            columns.retain(|column| {
                !column.name.ends_with(".offsets") && !column.name.ends_with(".values")
            });
            tables.push((members.name.clone(), Table::new(members.count, columns)));
        }
        let previews = self.previews(&self.chosen(tables)?)?;
        if !self.job.json {
            return self.print(&previews);
        }
        let mut object = preview::json(&previews);
        for (key, types) in [("nodes", &contents.nodes), ("edges", &contents.edges)] {
            object[key] = types.iter().map(|of| (of.name.clone(), json!(of.count))).collect();
        }
        (object["masks"], object["parts"]) = (masks, json!(contents.parts));
        print_json(&object)
    }

    /// The tables that `--table` leaves.
    fn chosen<T>(&self, mut tables: Vec<(String, T)>) -> Result<Vec<(String, T)>> {
        let Some(wanted) = &self.table else { return Ok(tables) };
        let advice = suggest(wanted, tables.iter().map(|(name, _)| name));
        tables.retain(|(name, _)| {
            name == wanted || name.strip_suffix(wanted).is_some_and(|rest| rest.ends_with('/'))
        });
        ensure!(!tables.is_empty(), Plan, "no table `{wanted}`; {advice}");
        Ok(tables)
    }

    fn previews(&self, tables: &[(String, Table)]) -> Result<Vec<Preview>> {
        tables.iter().map(|(name, table)| Preview::of(name, table, self.rows)).collect()
    }

    fn print(&self, previews: &[Preview]) -> Result<()> {
        if self.job.json {
            return print_json(&preview::json(previews));
        }
        let texts = Vec::from_iter(previews.iter().map(Preview::text));
        print(printable(&if texts.is_empty() {
            "no tables".to_owned()
        } else {
            texts.join("\n\n")
        }))
    }
}
