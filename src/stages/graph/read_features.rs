use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_schema::DataType;

use crate::error::suggest;
use crate::formats::chunked::{ChunkedGraph, Feature};
use crate::formats::reader::Format;
use crate::graph::is_training_mask;
use crate::params::Fill;
use crate::source::{FeatureFiles, Pieces};
use crate::stages::prelude::*;
use crate::table::graph::Kind;
use crate::table::tensor::{Element, TensorType, elements};

/// Reads the node or edge features of a graph in DGL's chunked format. NumPy files stay where they
/// lie. So do Parquet files without nulls, if they go straight to `write_features`. Others are checked
/// and converted.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReadFeatures {
    /// The graph's `metadata.json`.
    graph: UserPath,
    /// Whose features.
    of: Kind,
    /// Just the features with these names. All, if left out.
    only: Option<Names>,
    /// With `only`: also the features that have `train` and `mask` in their names.
    #[serde(default)]
    training_masks: bool,
    /// What a null in an integer feature becomes. With `"nan"`, the feature becomes float64. A null
    /// in a mask is always 0.
    #[serde(default)]
    fill_nulls: Fill,
}

pub static INTERFACE: Interface = Interface::new(
    "read_features",
    &[],
    &[Port::one("features", "By type: one column a feature.")],
)
.revised(&[Revision {
    why: "a null in a mask is 0",
    may_change: |stored| !stored.notes.warnings.is_empty(),
}]);

type Opened = Vec<(Feature, FeatureFiles)>;

/// Rows of a mask with 0 for each NaN, which `nonzero` would count as a member.
fn without_nan(rows: &ArrayRef, tensor: &TensorType) -> Result<ArrayRef> {
    if !tensor.element.is_float() {
        return Ok(rows.clone());
    }
    let values = arrow_cast::cast(elements(rows), &DataType::Float64)?;
    let values = values.as_primitive::<Float64Type>();
    let marks = values.unary::<_, Float64Type>(|value| if value.is_nan() { 0.0 } else { value });
    Ok(tensor.nest(rows.len(), arrow_cast::cast(&marks, &tensor.element.data_type())?))
}

impl ReadFeatures {
    fn features(&self) -> Result<Vec<Feature>> {
        let mut features = ChunkedGraph::load(&self.graph)?.features(self.of).to_vec();
        let Some(Names(only)) = &self.only else { return Ok(features) };
        let names = features.iter().map(|feature| &feature.name);
        if let Some(name) = only.iter().find(|name| !names.clone().any(|found| found == *name)) {
            bail!(
                Input,
                "{}: no {} feature `{name}`; {}",
                self.graph.display(),
                self.of.singular(),
                suggest(name, names)
            );
        }
        features.retain(|feature| {
            only.contains(&feature.name) || self.training_masks && is_training_mask(&feature.name)
        });
        Ok(features)
    }

    fn each_feature(
        inputs: &Inputs,
        mut column: impl FnMut(&Feature, &FeatureFiles) -> Result<Column>,
    ) -> Result<Dataset> {
        let mut dataset = Dataset::default();
        for (feature, found) in inputs.headers::<Opened>() {
            let column = column(feature, found)?;
            dataset.estimated |= feature.group.rows.is_none();
            let table = dataset
                .tables
                .entry(feature.type_name.clone())
                .or_insert_with(|| Table::new(column.rows(), Vec::new()));
            table.columns.push(column);
        }
        Ok(dataset)
    }

    fn in_place(inputs: &Inputs, feature: &Feature, found: &FeatureFiles) -> Option<Column> {
        match feature.group.format {
            Format::Numpy => Some(found.in_place(&feature.name)),
            Format::Parquet if inputs.access == Access::Features => found.unread(&feature.name),
            _ => None,
        }
    }

    fn convert(
        &self,
        context: &Context,
        feature: &Feature,
        found: &FeatureFiles,
    ) -> Result<Column> {
        let worker = &context.worker;
        let comm = context.worker.comm;
        let what = &feature.group.what;
        let pieces = Pieces::cut(worker, "feature", &found.files)?;
        let fill = if feature.is_mask { Some(0) } else { self.fill_nulls.0 };
        // A unit notes its nulls, and whether it has met floats that the tensor cannot hold.
        let read_as = |tensor: &TensorType, phase: &str| {
            let mut needs_floats = false;
            pieces.read::<(u64, bool)>(worker, phase, &context.outputs[0], |turn| {
                let (file, piece) = (turn.file, turn.piece);
                let push = |array: ArrayRef, nulls: usize| {
                    turn.notes().0 += nulls as u64;
                    let array = if feature.is_mask { without_nan(&array, tensor)? } else { array };
                    turn.push(&Batch(vec![array]))
                };
                if !needs_floats {
                    needs_floats = !found.read(file, piece, tensor, fill, &worker.budget, push)?;
                }
                turn.notes().1 = needs_floats;
                Ok(())
            })
        };
        let mut tensor = found.tensor.clone();
        let mut read = read_as(&tensor, what)?;
        if comm.any(read.notes.iter().any(|(_, needs_floats)| *needs_floats))? {
            drop(read);
            tensor = tensor.with_element(Element::Float64);
            read = read_as(&tensor, &format!("{what}, as floats"))?;
        }
        feature.group.check_rows(&read.rows_by_file())?;
        let nulls = read.notes.iter().map(|(nulls, _)| nulls).sum();
        if let nulls @ 1.. = comm.sum(nulls)?
            && !feature.is_mask
        {
            context.warn(self.fill_nulls.warning(what, nulls, tensor.element));
        }
        Ok(read
            .rows
            .into_table(worker, vec![Column::new(&feature.name, tensor.data_type())])?
            .columns
            .remove(0))
    }
}

impl Operator for ReadFeatures {
    fn list(&self, comm: &Comm) -> Result<Listing> {
        let features = comm.once(|| self.features())?;
        let files = features.iter().flat_map(|feature| feature.group.paths());
        Ok(Listing::of_named(files.chain([self.graph.to_path_buf()]).collect()))
    }

    fn open(&self, comm: &Comm, _: &Listing) -> Result<Headers> {
        let features = comm.once(|| self.features())?.into_iter();
        let open = |feature| FeatureFiles::open(comm, &feature).map(|files| (feature, files));
        Ok(Box::new(features.map(open).collect::<Result<Opened>>()?))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let mut memory = 0;
        let features = Self::each_feature(inputs, |feature, found| {
            if let Some(column) = Self::in_place(inputs, feature, found) {
                return Ok(column);
            }
            memory = found.memory().max(memory);
            let rows = feature
                .group
                .rows
                .unwrap_or_else(|| found.files.iter().map(|file| file.rows).sum());
            let bytes = rows.saturating_mul(found.tensor.row_bytes() as u64);
            let mut column = Column::planned(&feature.name, found.tensor.data_type(), rows, bytes);
            // So that a later stage that refuses the type can name a file.
            column.shards[0].path = found.files[0].path.as_path().into();
            Ok(column)
        })?;
        Ok(Estimate::of([features]).holding(memory))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        Ok(vec![Self::each_feature(inputs, |feature, found| {
            let in_place = Self::in_place(inputs, feature, found);
            in_place.map_or_else(|| self.convert(context, feature, found), Ok)
        })?])
    }
}
