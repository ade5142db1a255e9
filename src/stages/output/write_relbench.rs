use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int64Type, TimestampNanosecondType};
use arrow_array::{Array, ArrayRef, BooleanArray};
use arrow_schema::{DataType, TimeUnit};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::mapped_files::{Content, MappedFiles};
use crate::dataflow::Worker;
use crate::features::frame::{NEVER, TIME, as_ticks, ticks_per_second};
use crate::output::staging::merge;
use crate::plan::Fallback;
use crate::sql::{self, is_moment};
use crate::stages::database::{About, ENTITY, LABEL, Links, ROW, TaskSummary};
use crate::stages::prelude::*;

/// Writes a `database` as a [folder for RelBench](database.md#relbench), which is complete once it
/// holds `manifest.yaml`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WriteRelbench {
    /// The output folder.
    out: UserPath,
}

const OF_GRAPH: &str = "That of `graph`, if left out.";

pub static INTERFACE: Interface = Interface::new(
    "write_relbench",
    &[
        Port::one("graph", "A `database` stage.").of(Holds::Graph),
        Port::optional("rows", OF_GRAPH).or(Fallback::Sibling),
        Port::optional("row_labels", OF_GRAPH).or(Fallback::Sibling),
        Port::optional("about", OF_GRAPH).of(Holds::State).or(Fallback::Sibling),
    ],
    &[Port::one("files", "The published folder.").of(Holds::Files)],
);

const MANIFEST: &str = "manifest.yaml";
const SEED_TIME: &str = "timestamp";

/// RelBench takes a time in any other unit for this one, without a word.
const NANOSECONDS: DataType = DataType::Timestamp(TimeUnit::Nanosecond, None);

/// What becomes of a stored column in its file.
#[derive(Clone)]
enum Conversion {
    /// Integers, of which this one stands for a null.
    NullAt(i64, DataType),
    SecondsToTime,
    Cast(DataType),
}

impl Conversion {
    fn data_type(&self) -> DataType {
        match self {
            Self::NullAt(_, to) | Self::Cast(to) => to.clone(),
            Self::SecondsToTime => NANOSECONDS,
        }
    }

    fn apply(&self, array: &ArrayRef) -> Result<ArrayRef> {
        match self {
            Self::NullAt(null, to) => {
                let is_null =
                    BooleanArray::from_unary(array.as_primitive::<Int64Type>(), |value| {
                        value == *null
                    });
                if is_null.true_count() == 0 {
                    return Ok(arrow_cast::cast(array, to)?);
                }
                Ok(arrow_cast::cast(&arrow_select::nullif::nullif(array, &is_null)?, to)?)
            }
            Self::SecondsToTime => {
                let seconds = array.as_primitive::<Int64Type>();
                Ok(Arc::new(seconds.unary::<_, TimestampNanosecondType>(|time| {
                    time.saturating_mul(1_000_000_000)
                })))
            }
            Self::Cast(to) => sql::cast(array, to, false),
        }
    }
}

fn add_table(
    files: &mut MappedFiles,
    path: &str,
    table: &Table,
    conversions: Vec<Conversion>,
) -> Result<()> {
    let columns = table.columns.iter().zip(&conversions);
    let schema = columns.map(|(column, how)| Column::new(&column.name, how.data_type())).collect();
    let convert = move |batch: Batch| {
        batch
            .0
            .iter()
            .zip(&conversions)
            .map(|(array, how)| how.apply(array))
            .collect::<Result<_>>()
            .map(Batch)
    };
    files.add_table(path, table, schema, Arc::new(convert)).map(drop)
}

/// The type for a feature of times: nanoseconds, unless one lies beyond them, as 9999-12-31 does.
fn type_of_times(worker: Option<&Worker>, column: &Column) -> Result<DataType> {
    let Some(worker) = worker else { return Ok(NANOSECONDS) };
    let table = Table::new(column.rows(), vec![column.clone()]);
    let beyond = worker.tally("checking times", &table, |beyond: &mut u64, _, batch| {
        let per_second = ticks_per_second(batch.0[0].data_type());
        let most = (i64::MAX / (1_000_000_000 / per_second)).unsigned_abs();
        let ticks = as_ticks(&batch.0[0]).map_err(|(_, cause)| error!(Input, "{cause}"))?;
        *beyond += ticks.iter().filter(|tick| **tick != NEVER && tick.unsigned_abs() > most).count()
            as u64;
        Ok(())
    })?;
    Ok(if beyond == 0 { NANOSECONDS } else { DataType::Timestamp(TimeUnit::Microsecond, None) })
}

/// JSON is YAML too.
fn text_of(manifest: &Value) -> String {
    format!("{manifest:#}\n")
}

fn manifest_of(name: &str, task: &TaskSummary) -> Value {
    let mut manifest = json!({
        "name": name,
        "kind": "external",
        "task_type": task.task_type,
        "time_col": SEED_TIME,
        "timedelta": task.window,
    });
    let own = match &task.linked {
        None => json!({"entity_table": task.entity, "entity_col": ENTITY, "target_col": LABEL}),
        Some(linked) => json!({
            "src_entity_table": task.entity,
            "src_entity_col": ENTITY,
            "dst_entity_table": linked,
            "dst_entity_col": LABEL,
            "eval_k": task.eval_k,
        }),
    };
    merge(&mut manifest, &own);
    manifest
}

/// The files, and the text of the manifest. Without a `worker` they are an estimate.
fn contents(worker: Option<&Worker>, inputs: &Inputs) -> Result<(MappedFiles, String)> {
    let (Some(rows), Some(about)) = (inputs.optional("rows"), inputs.optional("about")) else {
        bail!(Plan, "its input `graph` must name a `database` stage");
    };
    let About { cuts, tables, manifests } = about.state_as()?;
    let Some(cuts) = cuts else {
        bail!(Plan, "RelBench needs the database's `val_timestamp` and `test_timestamp`");
    };
    let mut files = MappedFiles::default();
    let mut described = IndexMap::new();
    for (name, Links { has_key, has_time, foreign_keys }) in &tables {
        let table = rows.table(name)?;
        let mut conversions = Vec::new();
        for column in &table.columns {
            conversions.push(match foreign_keys.get(&column.name) {
                Some(target) => {
                    Conversion::NullAt(rows.table(target)?.rows as i64, DataType::Int64)
                }
                None if *has_time && column.name == TIME => Conversion::NullAt(NEVER, NANOSECONDS),
                None if is_moment(&column.data_type) => {
                    Conversion::Cast(type_of_times(worker, column)?)
                }
                None => Conversion::Cast(column.data_type.clone()),
            });
        }
        add_table(&mut files, &format!("db/{name}.parquet"), table, conversions)?;
        let (pkey, time_col) = (has_key.then_some(ROW), has_time.then_some(TIME));
        described.insert(name, json!({"pkey": pkey, "time_col": time_col, "fkeys": foreign_keys}));
    }

    for (name, mut manifest) in manifests {
        manifest["name"] = name.as_str().into();
        files.add(format!("tasks/{name}/{MANIFEST}"), Content::Text(text_of(&manifest)))?;
    }
    if let Some(labels) = inputs.optional("row_labels").filter(|labels| !labels.tables.is_empty()) {
        for (name, task) in labels.state_as::<IndexMap<String, TaskSummary>>()? {
            files.add(
                format!("tasks/{name}/{MANIFEST}"),
                Content::Text(text_of(&manifest_of(&name, &task))),
            )?;
        }
        for (name, table) in &labels.tables {
            let mut table = table.select(&[TIME, ENTITY, LABEL])?;
            SEED_TIME.clone_into(&mut table.columns[0].name);
            let mut conversions = vec![Conversion::SecondsToTime];
            conversions.extend(
                table.columns[1..].iter().map(|column| Conversion::Cast(column.data_type.clone())),
            );
            add_table(&mut files, &format!("tasks/{name}.parquet"), &table, conversions)?;
        }
    }
    // Without nine decimals, pandas 3 gives the seeds of a task's SQL another unit than nanoseconds.
    let [val, test] = cuts.map(|cut| format!("{cut}.000000000"));
    let name = inputs.one("graph").graph.as_ref().map(|graph| &graph.name);
    let manifest = json!({
        "name": name,
        "manifest_version": 1,
        "val_timestamp": val,
        "test_timestamp": test,
        "tables": described,
    });
    Ok((files, text_of(&manifest)))
}

impl Operator for WriteRelbench {
    fn target(&self) -> Option<Target> {
        Some(Target::Published { folder: self.out.to_path_buf(), marker: MANIFEST.to_owned() })
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        contents(None, inputs)?.0.estimate(&self.out, MANIFEST)
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let (files, manifest) = worker.resumable("checking", || contents(Some(worker), inputs))?;
        Ok(vec![files.publish(context, &self.out, MANIFEST, &manifest)?])
    }
}
