use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_schema::DataType;

use crate::dataflow::Collector;
use crate::error::suggest;
use crate::formats::chunked::{ChunkedGraph, Feature};
use crate::formats::reader::Format;
use crate::graph::is_training_mask;
use crate::stages::params::{Fill, is_default};
use crate::stages::prelude::*;
use crate::stages::source::{FeatureFiles, Pieces};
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
    #[serde(default, skip_serializing_if = "is_default")]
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
.revised(&[
    Revision {
        why: "pandas' index is no part of a feature, and small integers do not widen floats",
        may_change: |stored| {
            stored.format == 1 && stored.recipe.reads_more_than(&["json", "npy", "csv", "txt"])
        },
    },
    Revision {
        why: "a null in a mask is 0",
        may_change: |stored| !stored.notes.warnings.is_empty(),
    },
]);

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
            Format::Parquet if inputs.is_streamed => found.unread(&feature.name),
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
        let pieces = Pieces::cut(worker, &found.files)?;
        let mut collector = Collector::new(worker, &context.outputs[0]);
        let fill = if feature.is_mask { Some(0) } else { self.fill_nulls.0 };
        // A piece's rows and nulls; none if it takes floats and the tensor has integers.
        let mut read = |place: usize, tensor: &TensorType| -> Result<Option<(u64, u64)>> {
            let mut rows = 0;
            let mut nulls = 0;
            collector.discard(place)?;
            let (file, piece) = pieces.get(place);
            let push = |array: ArrayRef, more_nulls: usize| {
                rows += array.len() as u64;
                nulls += more_nulls as u64;
                Pieces::advance(worker, &found.files[file], array.len())?;
                let array = if feature.is_mask { without_nan(&array, tensor)? } else { array };
                collector.push(place, &Batch(vec![array]))
            };
            let fits = found.read(file, piece, tensor, fill, &worker.budget, push)?;
            Ok(fits.then_some((rows, nulls)))
        };
        let own = pieces.own(worker, &found.files, what);
        let tries = own.map(|place| Ok((place, read(place, &found.tensor)?)));
        let tries: Vec<_> = tries.collect::<Result<_>>()?;
        let widened = comm.any(tries.iter().any(|(_, counts)| counts.is_none()))?;
        let tensor = found.tensor.with_element(if widened {
            Element::Float64
        } else {
            found.tensor.element
        });

        let mut rows = vec![0; found.files.len()];
        let mut nulls = 0;
        for (place, counts) in tries {
            // Integers are cast when they are read. But among floats a null is NaN, not the fill.
            let (piece_rows, piece_nulls) = match counts {
                Some(counts @ (_, nulls)) if !widened || nulls == 0 => counts,
                _ => read(place, &tensor)?.expect("floats hold fractions and NaN"),
            };
            rows[pieces.get(place).0] += piece_rows;
            nulls += piece_nulls;
        }
        feature.group.check_rows(&comm.sum_each(rows)?)?;
        if let nulls @ 1.. = comm.sum(nulls)?
            && !feature.is_mask
        {
            context.warn(self.fill_nulls.warning(what, nulls, tensor.element));
        }
        Ok(collector
            .finish(vec![Column::new(&feature.name, tensor.data_type())])?
            .columns
            .remove(0))
    }
}

impl Operator for ReadFeatures {
    fn gives_features(&self) -> bool {
        true
    }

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
