use super::columns::Columns;
use super::learn::{foreseen, learn};
use super::saved::restored;
use super::spec::{Feature, Features, Method, check_features};
use super::state::{Block, Fitted, State};
use super::tokenizer::{MODEL_FILES, hidden_size, keep_model};
use crate::disk;
use crate::formats::document::Document;
use crate::stages::params::is_default;
use crate::stages::prelude::*;

/// Finds what [feature transforms](features.md) need to know of their columns, such as extremes and
/// categories. `transform` applies that state, and `write_state` saves it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Fit {
    /// By name.
    pub features: Features,
    /// A file from `write_state` or from gconstruct. The state is then taken from there.
    pub saved: Option<UserPath>,
    /// The node type, or the edge type as `source:relation:destination`, whose state to take.
    #[serde(default, skip_serializing_if = "is_default")]
    pub of: String,
    /// The graph's tables that the `rows` are.
    #[serde(skip_deserializing, skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub tables: Vec<String>,
}

pub static INTERFACE: Interface = Interface::new(
    "fit",
    &[Port::many("rows", "One table, or several that count as one.")],
    &[Port::one("state", "For `transform` and `write_state`.")],
);

impl Fit {
    fn state(&self, fitted: impl IntoIterator<Item = (String, Fitted)>) -> Dataset {
        let block = Block { features: fitted.into_iter().collect(), ..Block::default() };
        let lone = self.tables.is_empty().then(String::new);
        let tables = self.tables.iter().cloned().chain(lone);
        State(tables.map(|table| (table, block.clone())).collect()).into_dataset()
    }
}

impl Operator for Fit {
    fn check(&self) -> Result<(), Fault> {
        match self.features.iter().find(|(_, feature)| feature.is_of_nodes()) {
            _ if self.features.is_empty() => {
                Err(Fault::new(&["features"], "expected at least one"))
            }
            Some((name, _)) if self.tables.is_empty() => Err(Fault::new(
                &["features", name, "transform"],
                "it needs a graph's ids, so it belongs to an edge table of `build_graph`",
            )),
            _ => check_features("features", &self.features),
        }
    }

    fn streams(&self) -> bool {
        true
    }

    fn list(&self, comm: &Comm) -> Result<Listing> {
        let folders = self.features.values().filter_map(|feature| feature.model_folder.as_ref());
        let files = folders.flat_map(|folder| MODEL_FILES.map(|file| folder.join(file)));
        let present = comm.in_turn(files, |file| Ok(disk::exists(&file)?.then_some(file)))?;
        let saved = self.saved.iter().map(|path| path.to_path_buf());
        Ok(Listing::of_named(present.into_iter().flatten().chain(saved).collect()))
    }

    /// The features, with their saved state.
    fn open(&self, comm: &Comm, _: &Listing) -> Result<Headers> {
        let Some(path) = &self.saved else { return Ok(Box::new(self.features.clone())) };
        let features = comm.once(|| {
            let saved = Document::read_json(path)?;
            let restore = |(name, feature): (&String, &Feature)| {
                Ok((name.clone(), restored(&saved, &self.of, name, feature)?))
            };
            self.features.iter().map(restore).collect::<Result<Features>>()
        })?;
        Ok(Box::new(features))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let mut all = Vec::new();
        let mut memory = 0;
        for (name, feature) in inputs.headers::<Features>() {
            let columns = Columns::find(inputs.many("rows"), &feature.columns_of(name))?;
            memory = memory.max(columns.memory());
            all.push((name.clone(), foreseen(&columns, feature)?));
        }
        let state = Dataset { estimated: true, ..self.state(all) };
        Ok(Estimate::of([state]).holding_beside_work(memory))
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let mut all = Vec::new();
        let mut models = Vec::new();
        for (name, feature) in inputs.headers::<Features>() {
            let columns = Columns::find(inputs.many("rows"), &feature.columns_of(name))?;
            let mut fitted = learn(&context.worker, &columns, feature)?;
            let mut shape = fitted.tensors().remove(0).shape;
            if feature.transform == Method::TokenizeHf {
                let model = keep_model(context, feature)?;
                shape = vec![hidden_size(&model, feature)?];
                models.push((name.clone(), model));
            }
            // The longest list of negatives may well change with the data.
            let is_fixed = !feature.is_of_nodes();
            if let Some(stated) =
                feature.feature_dim.as_ref().filter(|of| is_fixed && **of != shape)
            {
                let cause = format!("gives rows of {shape:?}, but `feature_dim` is {stated:?}");
                return Err(columns.fault(0, cause));
            }
            fitted.feature.feature_dim = Some(shape);
            all.push((name.clone(), fitted));
        }
        Ok(vec![Dataset { tables: models.into_iter().collect(), ..self.state(all) }])
    }
}
