use std::sync::Arc;

use arrow_array::Int64Array;

use crate::dataflow::{Order, Rows, sort_into_table};
use crate::disk;
use crate::formats::listing;
use crate::formats::readback::Published;
use crate::formats::reader::{Dialect, Role};
use crate::stages::prelude::*;
use crate::stages::source::{Source, Want};
use crate::store::{read_batch, read_below, read_ids};
use crate::table::graph::Kind;
use crate::table::{ids, length};

/// Puts rows that are in partition order, such as trained embeddings, back into the order of the
/// graph's input.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RestoreOrder {
    /// The folder of the partitions, or their index. They must have the original ids.
    partitions: UserPath,
    /// What the rows are of.
    of: Kind,
    /// Their node or edge type. It may be left out where there is only one.
    #[serde(default, rename = "type")]
    of_type: String,
    /// Put a column `id` first: the user's id from `raw_id_mappings`, or else the input id.
    #[serde(default)]
    keyed: bool,
}

pub static INTERFACE: Interface = Interface::new(
    "restore_order",
    &[Port::one(
        "rows",
        "One table: partition 0's rows of the type, then partition 1's, and so on.",
    )],
    &[Port::one("rows", "The same rows, in input order.")],
);

const KEY: &str = "id";
const RAW_IDS: &str = "raw_id_mappings";

struct Opened {
    type_name: String,
    /// The type's input ids, in partition order.
    members: Table,
    raw_ids: Option<Source>,
}

impl RestoreOrder {
    /// The partitions, and the name of the type.
    fn find_type(&self) -> Result<(Published, String)> {
        let published = Published::open(&self.partitions)?;
        let all = published.members(self.of);
        let name = match all.tables.keys().collect::<Vec<_>>()[..] {
            [only] if self.of_type.is_empty() => only.clone(),
            _ => self.of_type.clone(),
        };
        all.table(&name).map_err(|error| error.within("`type`"))?;
        Ok((published, name))
    }

    fn keys(&self, context: &Context, raw_ids: Option<&Source>, like: &Table) -> Result<Table> {
        let worker = &context.worker;
        let folder = &context.outputs[0];
        let Some(source) = raw_ids else {
            let numbers = |rows: std::ops::Range<u64>| {
                Arc::new(Int64Array::from_iter_values(rows.map(|id| id as i64)))
            };
            return worker
                .compute(folder, like, Column::ids(&[KEY]), |rows| Ok(Batch(vec![numbers(rows)])));
        };
        let positions = source.positions(["new", "orig"])?;
        let wanted: Vec<_> = positions.into_iter().map(|at| (at, Want::Any)).collect();
        let mut map = source.ingest(context, &worker.scratch, &wanted)?.choose(None)?.clone();
        ensure!(
            map.rows == like.rows,
            Input,
            "{}: the map has {} ids, not {}",
            source.name(),
            map.rows,
            like.rows
        );
        map.columns[1].name = KEY.to_owned();
        let by = crate::graph::id_column(&map, "new")?;
        let values = map.select(&[KEY])?;
        permute(context, by, &values).map_err(|error| error.within(source.name()))
    }
}

/// Moves each row to the position that `places` gives, which must name each once.
fn permute(context: &Context, places: &Column, table: &Table) -> Result<Table> {
    let worker = &context.worker;
    let count = table.rows;
    let read = |rows: std::ops::Range<u64>| {
        Ok(Batch(
            [
                vec![ids::narrow(read_below(places, rows.clone(), count)?, count)],
                read_batch(table, rows)?.0,
            ]
            .concat(),
        ))
    };
    let schema = [Column::ids(&[""]), table.schema()].concat();
    let mut sorted = sort_into_table(
        worker,
        &context.outputs[0],
        schema,
        &Rows { like: table, read: &read },
        &Order::by_id(),
    )?;
    let places = Table::new(count, vec![sorted.columns.remove(0)]);
    for rows in worker.id_blocks(worker.share(count)) {
        let wrong =
            rows.clone().zip(read_ids(&places.columns[0], rows)?).find(|(row, place)| row != place);
        wrong.map_or(Ok(()), |(row, place)| {
            Err(error!(Input, "the id {} is missing, or stands twice", row.min(place)))
        })?;
    }
    worker.discard(&places).map(|()| sorted)
}

impl Operator for RestoreOrder {
    fn list(&self, comm: &Comm) -> Result<Listing> {
        let (named, raw_ids) = comm.once(|| {
            let (published, name) = self.find_type()?;
            let folder = published.folder().join(RAW_IDS).join(name);
            let has_raw_ids = self.keyed && self.of == Kind::Nodes && disk::is_folder(&folder)?;
            Ok((published.id_paths(self.of)?, has_raw_ids.then_some(folder)))
        })?;
        let tables = raw_ids.into_iter().map(|folder| listing::expand(comm, &[folder]));
        Ok(Listing { named, tables: tables.collect::<Result<_>>()? })
    }

    fn open(&self, comm: &Comm, listing: &Listing) -> Result<Headers> {
        let (type_name, members) = comm.once(|| {
            let (published, name) = self.find_type()?;
            let members = published.original_ids(self.of)?.table(&name)?.clone();
            Ok((name, members))
        })?;
        let open = |files: &Vec<_>| Source::open(comm, files, Dialect::default(), Role::Table);
        let raw_ids = listing.tables.first().map(open).transpose()?;
        Ok(Box::new(Opened { type_name, members, raw_ids }))
    }

    fn patterns(&self) -> Vec<PathBuf> {
        let is_index = self.partitions.extension().is_some_and(|ending| ending == "json");
        let folder = if is_index { disk::parent(&self.partitions) } else { &self.partitions };
        Vec::from_iter(self.keyed.then(|| folder.join(RAW_IDS)))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let Opened { type_name: name, members, .. } = inputs.headers();
        let rows = inputs.one("rows").choose(None)?;
        ensure!(
            rows.rows == members.rows || inputs.estimated(),
            Input,
            "there are {} rows, but the partitions have {} of type `{name}`",
            rows.rows,
            members.rows
        );
        // One file a partition, but with each other's sizes, is a mix-up.
        let files: Vec<_> =
            rows.columns[0].shards.iter().filter(|shard| shard.is_users_file()).collect();
        let sizes: Vec<_> = (0..members.parts())
            .map(|part| members.part_rows(part))
            .filter(|rows| *rows > 0)
            .collect();
        let sorted = |mut sizes: Vec<u64>| {
            sizes.sort_unstable();
            sizes
        };
        if sorted(files.iter().map(|file| length(&file.rows)).collect()) == sorted(sizes.clone())
            && let Some((file, size)) =
                files.iter().zip(&sizes).find(|(file, size)| length(&file.rows) != **size)
        {
            bail!(
                Input,
                "{}: it has {} rows where the partition has {size}, so the files are out of order",
                file.path.display(),
                length(&file.rows)
            );
        }
        let keys = Table::planned_ids(rows.rows, &[(KEY, u64::MAX)][..usize::from(self.keyed)]);
        Ok(Estimate::of([Dataset::lone(keys.with_columns(rows.planned_copy().columns)?)]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let Opened { members, raw_ids, .. } = inputs.headers();
        let rows = inputs.one("rows").choose(None)?.with_spellings_apart();
        let restored = permute(context, &members.columns[0], &rows)?.with_spellings_joined();
        let keys = if self.keyed {
            self.keys(context, raw_ids.as_ref(), members)?
        } else {
            Table::new(members.rows, Vec::new())
        };
        Ok(vec![Dataset::lone(keys.with_columns(restored.columns)?)])
    }
}
