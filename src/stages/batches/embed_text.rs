use arrow_schema::DataType;
use serde_json::{Value, json};

use super::caller::Settings;
use super::map_batches::{USUAL_BATCH_ROWS, contents_of};
use super::memo::{self, Job, MEMO, table_of, with_results};
use crate::command::python::Function;
use crate::features::{Hub, MOST_VALUES};
use crate::formats::listing;
use crate::stages::prelude::*;

/// Turns a column of text into [vectors](batches.md#text-embeddings) with a language model. A later run
/// embeds only the texts that are new.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct EmbedText {
    /// The column, whose place the vectors take. A null counts as the empty text.
    pub column: String,
    /// The model, and how it is run.
    #[serde(default)]
    pub embedder: Embedder,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, such as { model = \"intfloat/e5-small-v2\" }")]
pub struct Embedder {
    /// A model's name on the Hugging Face Hub. If left out, sentence-transformers/all-MiniLM-L6-v2.
    pub model: Option<String>,
    /// Or the folder that holds a model, on every host.
    pub model_folder: Option<UserPath>,
    /// The model's commit, branch or tag on the hub. If left out, `main`.
    pub revision: Option<String>,
    /// `sentence` gives the vectors of sentence-transformers, and `pooler` those of `bert_hf`.
    #[serde(default)]
    pub pooling: Pooling,
    /// The tokens at which a text is cut. The model's own limit, if left out.
    pub max_seq_length: Option<usize>,
    /// The texts that the model takes at once. 32, if left out.
    #[serde(default, skip_serializing)]
    pub infer_batch_size: Option<usize>,
    /// The interpreter. If left out, `SHUFFLE_PYTHON`, or `python3`.
    #[serde(default, skip_serializing)]
    pub python: Option<String>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pooling {
    #[default]
    Sentence,
    Pooler,
}

pub static INTERFACE: Interface = Interface::new(
    "embed_text",
    &[Port::one("rows", "One table.")],
    &[
        Port::one("rows", "The rows, with vectors of float32 in that column.").of(Holds::AsInput),
        MEMO,
    ],
)
.remembering();

const USUAL_MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
const USUAL_INFER_BATCH: usize = 32;

/// A dry run loads no model, and takes this width for the vectors.
const USUAL_WIDTH: i32 = 384;

impl Embedder {
    pub fn check(&self) -> Result<(), Fault> {
        if self.model.is_some() && self.model_folder.is_some() {
            return Err(Fault::new(&["model_folder"], "give this or a model's name, not both"));
        }
        Fault::unless_within("max_seq_length", self.max_seq_length.unwrap_or(1), 1..=MOST_VALUES)?;
        Fault::unless_within(
            "infer_batch_size",
            self.infer_batch_size.unwrap_or(1),
            1..=MOST_VALUES,
        )
    }

    /// The model's name and commit for Python, and what tells it from any other. All ranks call it.
    fn pin(&self, comm: &Comm, files: &[PathBuf]) -> Result<(String, Option<String>, Value)> {
        if let Some(folder) = &self.model_folder {
            return Ok((folder.display().to_string(), None, json!(contents_of(comm, files)?)));
        }
        let model = self.model.as_deref().unwrap_or(USUAL_MODEL);
        let revision = self.revision.as_deref().unwrap_or("main");
        let commit = comm.on_root(|| Ok(Hub::new(comm, model)?.files(revision)?.commit))?;
        let commit = commit.unwrap_or(revision.to_owned());
        let identity = json!([model, commit]);
        Ok((model.to_owned(), Some(commit), identity))
    }
}

impl EmbedText {
    /// A text that looks like numbers is taken as it was spelt.
    fn given(&self, inputs: &Inputs) -> Result<Table> {
        let table = table_of(inputs)?;
        let column = table.column(&self.column)?.clone().into_spelt();
        ensure!(
            !column.data_type.is_nested(),
            Plan,
            "column `{}` is nested, so it is no text",
            column.name
        );
        Ok(Table::new(table.rows, vec![column]))
    }
}

impl Operator for EmbedText {
    fn check(&self) -> Result<(), Fault> {
        self.embedder.check().map_err(|fault| fault.under(&["embedder"]))
    }

    fn list(&self, comm: &Comm) -> Result<Listing> {
        let folder =
            Vec::from_iter(self.embedder.model_folder.iter().map(|path| path.to_path_buf()));
        Ok(Listing::of_named(listing::watched(comm, &folder)?))
    }

    fn open(&self, _: &Comm, listing: &Listing) -> Result<Headers> {
        Ok(Box::new(listing.named.clone()))
    }

    fn describe(&self, inputs: &Inputs) -> Result<Estimate> {
        let given = self.given(inputs)?;
        let vectors = DataType::new_fixed_size_list(DataType::Float32, USUAL_WIDTH, true);
        let mut estimate =
            memo::estimate(inputs, &given, &[Column::new(&given.columns[0].name, vectors)])?;
        estimate.outputs[0].estimated = true;
        Ok(estimate)
    }

    fn run(&self, context: &Context, inputs: &Inputs) -> Result<Vec<Dataset>> {
        let Embedder { pooling, max_seq_length, infer_batch_size, python, .. } = &self.embedder;
        let (model, revision, of_model) =
            self.embedder.pin(context.worker.comm, inputs.headers::<Vec<PathBuf>>())?;
        let name = match pooling {
            Pooling::Sentence => "Sentence",
            Pooling::Pooler => "Pooler",
        };
        let size = infer_batch_size.unwrap_or(USUAL_INFER_BATCH);
        let arguments = [
            ("model", json!(model)),
            ("revision", json!(revision)),
            ("length", json!(max_seq_length)),
            ("size", json!(size)),
        ];
        let job = Job {
            identity: json!([INTERFACE.version(), name, of_model, max_seq_length]),
            function: Function {
                file: "/shuffle/embedders.py".to_owned(),
                source: include_str!("embedders.py").to_owned(),
                name: name.to_owned(),
                arguments: arguments
                    .into_iter()
                    .map(|(key, value)| (key.to_owned(), value))
                    .collect(),
            },
            settings: Settings {
                python: python.clone(),
                batch_rows: USUAL_BATCH_ROWS.max(size as u64),
                retries: 0,
                timeout: None,
            },
            input: inputs.one("rows"),
            given: self.given(inputs)?,
            declared: None,
        };
        let (mut results, memo) = job.run(context)?;
        results[0].name.clone_from(&job.given.columns[0].name);
        Ok(vec![with_results(job.input, results)?, memo])
    }
}
