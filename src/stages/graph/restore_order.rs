use std::ops::Range;

use arrow_array::Array;
use arrow_schema::DataType;

use crate::dataflow::{Order, Rows, Worker, gather, sort_into_table};
use crate::disk;
use crate::formats::listing;
use crate::formats::tensors::cast_exactly;
use crate::readback::Published;
use crate::source::{fault_in_row, fault_in_table};
use crate::stages::prelude::*;
use crate::stages::refresh::IdMap;
use crate::store::{Folder, read, read_batch, read_below, read_ids};
use crate::table::graph::Kind;
use crate::table::ids;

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
        "One table: partition 0's rows of the type, then partition 1's, and so on. Or any of \
         them in any order, with their new ids in a column `global_id`.",
    )],
    &[Port::one("rows", "The same rows, in input order, and without `global_id`.")],
)
.revised(&[Revision::of_all(
    "rows go by their `global_id`, or their files must fit the partitions",
)]);

const KEY: &str = "id";
const NEW_ID: &str = "global_id";
const RAW_IDS: &str = "raw_id_mappings";

struct Opened {
    type_name: String,
    /// The type's input ids, in partition order.
    members: Table,
    /// Their new ids, as one range a partition.
    new_ids: Vec<[u64; 2]>,
    raw_ids: Option<IdMap>,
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

    /// Without ids, the rows must be all of the type's. With ids they may be fewer, if they keep some.
    fn check_count(&self, opened: &Opened, rows: &Table) -> Result<()> {
        let (count, all, name) = (rows.rows, opened.members.rows, &opened.type_name);
        let counts =
            format!("there are {count} rows, but the partitions have {all} of type `{name}`");
        if new_ids(rows).is_none() {
            ensure!(count == all, Input, "{counts}; save the rows with a column `{NEW_ID}`");
        }
        ensure!(count >= all || self.keyed, Input, "{counts}; set `keyed`, to say whose they are");
        Ok(())
    }
}

fn new_ids(rows: &Table) -> Option<&Column> {
    rows.columns.iter().find(|column| column.name == NEW_ID)
}

fn without_new_ids(rows: &Table) -> Table {
    let others = rows.columns.iter().filter(|column| column.name != NEW_ID);
    Table::new(rows.rows, others.cloned().collect())
}

/// Of several files, one must end where each partition does. Nothing else shows that rows without
/// ids were saved for these partitions.
fn check_files(opened: &Opened, input: &Dataset) -> Result<()> {
    let Some(origin) = &input.origin else { return Ok(()) };
    let files = Vec::from_iter(origin.file_ends());
    if files.len() == 1 {
        return Ok(());
    }
    for part in 0..opened.members.parts() {
        let end = opened.members.part(part).end;
        let at = files.partition_point(|(_, file_end)| *file_end < end);
        if let Some((path, file_end)) = files.get(at)
            && end > 0
            && *file_end != end
        {
            bail!(
                Input,
                "{}: partition {part} ends at row {end} of all, and this file at row {file_end}, so \
                 the files are out of order or were saved for other partitions; save a file for \
                 each partition, or the rows with a column `{NEW_ID}`",
                path.display()
            );
        }
    }
    Ok(())
}

/// The input id of each row, by its new id.
fn input_ids(worker: &Worker, opened: &Opened, input: &Dataset, new: &Column) -> Result<Table> {
    let Opened { type_name, members, new_ids, .. } = opened;
    let position = |id: u64| {
        let part = new_ids.partition_point(|[_, end]| *end <= id);
        Some(id.checked_sub(new_ids.get(part)?[0])? + members.part(part).start)
    };
    let like = Table::planned_ids(new.rows(), &[("", u64::MAX)]);
    let positions = worker.compute(&worker.scratch, &like, like.schema(), |rows| {
        let fault = |(row, cause): (usize, String)| {
            fault_in_row(input, rows.start + row as u64, &format!("column `{NEW_ID}`: {cause}"))
        };
        let given = cast_exactly(&read(new, rows.clone())?, &DataType::UInt64).map_err(fault)?;
        let mut positions = Vec::with_capacity(given.len());
        for (row, id) in ids::widen(&given).into_iter().enumerate() {
            if given.is_null(row) {
                return Err(fault((row, "it is null".to_owned())));
            }
            let stranger = || fault((row, format!("{id} is not a new id of type `{type_name}`")));
            positions.push(position(id).ok_or_else(stranger)?);
        }
        Ok(Batch(vec![ids::narrow(positions, members.rows)]))
    })?;
    let all = Table::new(members.rows, members.columns.clone());
    gather(worker, &worker.scratch, &positions.columns[0], &all)
}

/// Rows in the order of their ids.
struct Sorted {
    ids: Column,
    rows: Table,
}

impl Sorted {
    /// The `keys` are below `bound`.
    fn by(
        worker: &Worker,
        folder: &Folder,
        keys: &Column,
        bound: u64,
        table: &Table,
    ) -> Result<Self> {
        let read = |rows: Range<u64>| {
            let keys = ids::narrow(read_below(keys, rows.clone(), bound)?, bound);
            Ok(Batch([vec![keys], read_batch(table, rows)?.0].concat()))
        };
        let schema = [Column::ids(&[KEY]), table.schema()].concat();
        let unsorted = Rows { like: table, read: &read };
        let mut rows = sort_into_table(worker, folder, schema, &unsorted, &Order::by_id())?;
        Ok(Self { ids: rows.columns.remove(0), rows })
    }

    /// The first row whose id is that of the row before it.
    fn first_repeat(&self, worker: &Worker) -> Result<Option<u64>> {
        let mut first = None;
        for rows in worker.id_blocks(worker.share(self.rows.rows)) {
            let from = rows.start.saturating_sub(1);
            let ids = read_ids(&self.ids, from..rows.end)?;
            let repeat = ids.windows(2).position(|pair| pair[0] == pair[1]);
            first = first.or(repeat.map(|at| from + at as u64 + 1));
        }
        worker.comm.all_reduce(first, Option::or)
    }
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
        let (type_name, members, new_ids) = comm.once(|| {
            let (published, name) = self.find_type()?;
            let members = published.original_ids(self.of)?.table(&name)?.clone();
            let new_ids = published.new_ids(self.of, &name);
            Ok((name, members, new_ids))
        })?;
        let open = |files: &Vec<_>| IdMap::open(comm, files, Some(members.rows));
        let raw_ids = listing.tables.first().map(open).transpose()?;
        Ok(Box::new(Opened { type_name, members, new_ids, raw_ids }))
    }

    fn patterns(&self) -> Vec<PathBuf> {
        let is_index = self.partitions.extension().is_some_and(|ending| ending == "json");
        let folder = if is_index { disk::parent(&self.partitions) } else { &self.partitions };
        Vec::from_iter(self.keyed.then(|| folder.join(RAW_IDS)))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let opened = inputs.headers::<Opened>();
        let input = inputs.one("rows");
        let rows = input.choose(None)?;
        if !inputs.estimated() {
            self.check_count(opened, rows)?;
            match new_ids(rows).map(|column| &column.data_type) {
                None => check_files(opened, input)?,
                Some(numbers) if numbers.is_numeric() || rows.rows == 0 => {}
                Some(_) => {
                    let cause = format!("column `{NEW_ID}` must hold new ids, which are integers");
                    return Err(fault_in_table(input, &cause));
                }
            }
        }
        let values = without_new_ids(rows).planned_copy().columns;
        ensure!(self.keyed || !values.is_empty(), Input, "the rows have no column but `{NEW_ID}`");
        let keys = Table::planned_ids(rows.rows, &[(KEY, u64::MAX)][..usize::from(self.keyed)]);
        Ok(Estimate::of([Dataset::lone(keys.with_columns(values)?)]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let worker = &context.worker;
        let folder = &context.outputs[0];
        let opened = inputs.headers::<Opened>();
        let count = opened.members.rows;
        let input = inputs.one("rows");
        let rows = input.choose(None)?;
        let found = new_ids(rows).map(|new| input_ids(worker, opened, input, new)).transpose()?;
        let places = &found.as_ref().unwrap_or(&opened.members).columns[0];
        let sorted = Sorted::by(worker, folder, places, count, &rows.with_spellings_apart())?;
        let repeat = sorted.first_repeat(worker)?;
        let restored = sorted.rows.with_spellings_joined();
        match (repeat, new_ids(&restored)) {
            (None, _) => {}
            (Some(row), Some(new)) => {
                let id =
                    ids::widen(&arrow_cast::cast(&read(new, row..row + 1)?, &DataType::UInt64)?)[0];
                let advice = "save only the rows of each partition's own nodes (`inner_node`)";
                return Err(fault_in_table(
                    input,
                    &format!("the `{NEW_ID}` {id} stands twice; {advice}"),
                ));
            }
            (Some(_), None) => {
                bail!(Input, "{}: an original id stands twice", self.partitions.display())
            }
        }
        let keys = match &opened.raw_ids {
            Some(map) => {
                let mut keys = gather(worker, folder, &sorted.ids, &map.read(context)?)?;
                KEY.clone_into(&mut keys.columns[0].name);
                keys
            }
            None => Table::new(rows.rows, Vec::from_iter(self.keyed.then_some(sorted.ids))),
        };
        Ok(vec![Dataset::lone(keys.with_columns(without_new_ids(&restored).columns)?)])
    }
}
