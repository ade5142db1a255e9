use std::path::Path;

use indexmap::IndexMap;

use crate::disk;
use crate::readback::saved_matrix;
use crate::stages::prelude::*;

/// Reads the learned embeddings of a model that GraphStorm has saved. They stay in their files.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReadEmbeddings {
    /// The folder of one epoch, with `model.bin` and a folder for each node type that has any.
    model: UserPath,
}

pub static INTERFACE: Interface = Interface::new(
    "read_embeddings",
    &[],
    &[Port::one("rows", "By node type: `values`, in the order of the partitions.")],
);

/// The name of a type's file with this number.
pub fn file_name(number: usize) -> String {
    format!("sparse_emb_{number:05}.pt")
}

/// The files of each node type, in order.
fn find_files(model: &Path) -> Result<IndexMap<String, Vec<PathBuf>>> {
    let mut by_type = IndexMap::new();
    let mut folders = disk::entries(model)?;
    folders.sort();
    for folder in folders {
        if disk::is_folder(&folder)? && disk::exists(&folder.join(file_name(0)))? {
            // GraphStorm counts the entries too.
            let files =
                (0..disk::entries(&folder)?.len()).map(|number| folder.join(file_name(number)));
            let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
            by_type.insert(name, files.collect());
        }
    }
    ensure!(
        !by_type.is_empty(),
        Input,
        "{} has no learned embeddings, such as TYPE/{}; name the folder of one epoch",
        model.display(),
        file_name(0)
    );
    Ok(by_type)
}

fn table_of(files: &[PathBuf]) -> Result<Table> {
    let mut column: Option<Column> = None;
    for path in files {
        let stored = saved_matrix(path)?;
        let tensor = stored.row_type()?;
        let column = column.get_or_insert_with(|| Column::new("values", tensor.data_type()));
        let agrees = column.data_type == tensor.data_type();
        ensure!(
            agrees,
            Input,
            "{}: its rows are {tensor}, unlike the first file's",
            path.display()
        );
        column.append([stored.shard()]);
    }
    Ok(Table::new(column.as_ref().map_or(0, Column::rows), Vec::from_iter(column)))
}

impl Operator for ReadEmbeddings {
    fn list(&self, comm: &Comm) -> Result<Listing> {
        let by_type = comm.once(|| find_files(&self.model))?;
        Ok(Listing::of_named(by_type.into_values().flatten().collect()))
    }

    fn open(&self, comm: &Comm, _: &Listing) -> Result<Headers> {
        let mut rows = Dataset::default();
        for (name, files) in comm.once(|| find_files(&self.model))? {
            rows.tables.insert(name, comm.once(|| table_of(&files))?);
        }
        Ok(Box::new(rows))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        Ok(Estimate::of([inputs.headers::<Dataset>().clone()]))
    }

    fn run(&self, _: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        Ok(vec![inputs.headers::<Dataset>().clone()])
    }
}
