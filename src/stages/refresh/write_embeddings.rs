use std::io::Write;
use std::ops::Range;

use indexmap::IndexMap;

use super::read_embeddings::file_name;
use crate::dataflow::{Member, Scan, Worker};
use crate::disk;
use crate::error::InFile;
use crate::formats::saved_matrix::write_matrix;
use crate::output::encoded::{self, Encoder};
use crate::output::staging::planned;
use crate::stages::output::common::{is_plain_name, open_staging};
use crate::stages::prelude::*;
use crate::store::publish::Publisher;
use crate::table::length;
use crate::table::tensor::{raw_bytes, type_name};

/// Writes a copy of a model that GraphStorm has saved, with other learned embeddings. The folder is
/// complete once it holds `_SUCCESS`.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct WriteEmbeddings {
    /// The saved model, whose other files are copied.
    model: UserPath,
    /// The folder for GraphStorm's `--restore-model-path`.
    out: UserPath,
}

pub static INTERFACE: Interface = Interface::new(
    "write_embeddings",
    &[Port::one("rows", "By node type: one column of vectors.")],
    &[Port::one("files", "The published folder.").of(Holds::Files)],
);

const MARKER: &str = "_SUCCESS";

/// One rank writes a file, and one trainer holds it whole.
const BYTES_A_FILE: u64 = 128 << 20;

enum Content<'a> {
    Rows(&'a Table, Range<u64>),
    Copy(&'a PathBuf, u64),
}

/// The model's own files, with their sizes.
type Copied = Vec<(PathBuf, u64)>;

struct Model<'a> {
    worker: &'a Worker<'a>,
    files: IndexMap<String, Content<'a>>,
}

fn lay_out<'a>(inputs: &Inputs<'a>) -> Result<IndexMap<String, Content<'a>>> {
    let mut files = IndexMap::new();
    for (name, table) in &inputs.one("rows").tables {
        ensure!(is_plain_name(name), Plan, "its tables must be named by their node types");
        let [column] = &table.columns[..] else { bail!(Plan, "`{name}` must have one column") };
        let is_vector =
            column.tensor().is_some_and(|of| of.element.is_float() && of.shape.len() == 1);
        ensure!(
            is_vector,
            Plan,
            "`{name}` is {}, not vectors of floats",
            type_name(&column.data_type)
        );
        // GraphStorm works the rows of each file out from their count, in this way.
        let count = table.bytes().div_ceil(BYTES_A_FILE).max(1);
        let each = table.rows.div_ceil(count);
        for number in 0..count {
            let rows = table.rows.min(number * each)..table.rows.min((number + 1) * each);
            files.insert(
                format!("{name}/{}", file_name(number as usize)),
                Content::Rows(table, rows),
            );
        }
    }
    for (path, bytes) in inputs.headers::<Copied>() {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        files.insert(name, Content::Copy(path, *bytes));
    }
    Ok(files)
}

fn sizes(files: &IndexMap<String, Content>) -> Vec<(String, u64)> {
    let bytes = |content: &Content| match content {
        Content::Rows(table, rows) => table.bytes_in(rows),
        Content::Copy(_, bytes) => *bytes,
    };
    files.iter().map(|(name, content)| (name.clone(), bytes(content))).collect()
}

impl Encoder for Model<'_> {
    fn files(&self) -> Vec<(String, u64)> {
        sizes(&self.files)
    }

    fn may_split(&self, _: usize) -> bool {
        false
    }

    fn encode_share(&self, member: &Member, out: &mut dyn Write) -> Result<()> {
        match &self.files[member.part] {
            Content::Copy(path, _) => {
                let (file, _) = disk::open(path)?;
                std::io::copy(&mut file.reader(0), out).reading(path).map(drop)
            }
            Content::Rows(table, rows) => {
                let tensor = table.columns[0].tensor().expect("it was described");
                write_matrix(out, &tensor, length(rows), |out| {
                    table.scan_range(self.worker, rows.clone(), &mut |_, batch| {
                        let nulls = || error!(Input, "an embedding is null");
                        Ok(out.write_all(&raw_bytes(&batch.0[0]).ok_or_else(nulls)?)?)
                    })
                })
            }
        }
    }
}

impl Operator for WriteEmbeddings {
    fn target(&self) -> Option<Target> {
        Some(Target::Published { folder: self.out.to_path_buf(), marker: MARKER.to_owned() })
    }

    fn list(&self, comm: &Comm) -> Result<Listing> {
        let files = comm.once(|| {
            let mut files = Vec::new();
            for path in disk::entries(&self.model)? {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                if is_plain_name(&name) && name != MARKER && !disk::is_folder(&path)? {
                    files.push(path);
                }
            }
            files.sort();
            Ok(files)
        })?;
        Ok(Listing::of_named(files))
    }

    fn open(&self, comm: &Comm, listing: &Listing) -> Result<Headers> {
        let copied: Copied =
            comm.in_turn(&listing.named, |path| Ok((path.clone(), disk::size(path)?)))?;
        Ok(Box::new(copied))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let files = planned(&self.out, sizes(&lay_out(inputs)?).into_iter());
        if let Some(files) = &files.files {
            Publisher::new(&self.out, MARKER).check_names(files)?;
        }
        Ok(Estimate::of([files]))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let model = Model { worker: &context.worker, files: lay_out(inputs)? };
        let files = encoded::write(open_staging(context, &self.out)?, &model)?;
        Ok(vec![Dataset::of_files(context.publish(&self.out, &[&files], MARKER, b"")?)])
    }
}
