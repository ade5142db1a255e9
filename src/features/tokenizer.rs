//! Text as a language model's tokens.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, Int8Array, Int64Array, StringArray};
use arrow_schema::DataType;
use tokenizers::{EncodeOptions, TruncationDirection, TruncationParams};

use super::columns::Slice;
use super::hub::Hub;
use super::model::{Files, Model, TOKENIZER, model_name};
use super::spec::Feature;
use super::state::Fitted;
use super::tokenizer_settings::{Usage, configure};
use super::words::Words;
use crate::budget::Reservation;
use crate::comm::Comm;
use crate::dataflow::Collector;
use crate::error::{Result, ensure, error};
use crate::operator::Context;
use crate::store::read_batch;
use crate::table::{Batch, Column, Table};

/// Loading a tokenizer takes this many times the size of its file.
const LOADING: u64 = 24;

/// The model's files, from its folder or from the hub.
fn fetch(comm: &Comm, feature: &Feature) -> Result<Files> {
    let name = model_name(feature);
    let files = match &feature.model_folder {
        Some(folder) => Files::read(folder)?,
        None => Hub::new(comm, &name)?.files(feature.revision.as_deref().unwrap_or("main"))?,
    };
    ensure!(
        files.text(TOKENIZER).is_some(),
        Input,
        "there is no model `{name}`, or it has no {TOKENIZER}; transformers' \
             `AutoTokenizer.save_pretrained` writes one"
    );
    Ok(files)
}

/// Rank 0 gets the model's files, and keeps the tokenizer that they describe in the checkpoint, as
/// one row. So no other rank needs the hub, and a resumed run cannot meet another version.
pub fn keep(context: &Context, feature: &Feature) -> Result<(Model, Table)> {
    let comm = context.worker.comm;
    let mut collector = Collector::new(&context.worker, &context.outputs[0]);
    let model = comm.on_root(|| {
        let files = fetch(comm, feature)?;
        let within =
            |error: crate::Error| error.within(format!("the model `{}`", model_name(feature)));
        let model = files.model(feature).map_err(within)?;
        let (tokenizer, usage) = configure(&files).map_err(within)?;
        let column = |text: String| Arc::new(StringArray::from(vec![text])) as ArrayRef;
        let row = [tokenizer, serde_json::json!(usage).to_string()].map(column);
        collector.push(0, &Batch(row.into()))?;
        Ok(model)
    })?;
    let schema = ["tokenizer", "usage"].map(|name| Column::new(name, DataType::Utf8));
    Ok((model, collector.finish(schema.into())?))
}

/// The least memory of a rank that uses a kept model.
pub fn memory(model: &Table) -> u64 {
    LOADING * model.bytes()
}

/// A model's tokenizer, set up for one feature.
pub struct Tokenizer<'a> {
    fitted: &'a Fitted,
    tokenizer: tokenizers::Tokenizer,
    options: EncodeOptions,
    padding: u32,
    first: Option<i64>,
    last: Option<i64>,
    usage: Usage,
    _memory: Reservation,
}

impl<'a> Tokenizer<'a> {
    pub fn load(context: &Context, fitted: &'a Fitted, model: &Table) -> Result<Self> {
        let name = model_name(&fitted.feature);
        let _memory = context.worker.budget.reserve(memory(model), "the tokenizer")?;
        let Batch(kept) = read_batch(model, 0..1)?;
        let text = |column: usize| kept[column].as_string::<i32>().value(0);
        let tokenizer = tokenizers::from_str(text(0))
            .map_err(|cause| error!(Input, "tokenizer.json of `{name}`: {cause}"))?;
        let usage: Usage = serde_json::from_str(text(1)).map_err(|cause| error!(Bug, "{cause}"))?;
        let padding = tokenizer.token_to_id(&usage.padding);
        let padding = padding.ok_or_else(|| error!(Input, "`{name}` has no token for padding"))?;
        let ends = usage.first.iter().chain(&usage.last).count();
        let length = fitted.feature.max_seq_length.unwrap_or(1);
        let mut truncation = TruncationParams::new(length.saturating_sub(ends));
        if usage.truncates_left {
            truncation.direction = TruncationDirection::Left;
        }
        let options = EncodeOptions::default().without_padding().with_truncation(truncation);
        let id = |token: &String| {
            let lacking = || error!(Input, "`{name}` has no token {token:?}");
            tokenizer.token_to_id(token).map(i64::from).ok_or_else(lacking)
        };
        let first = usage.first.as_ref().map(id).transpose()?;
        let last = usage.last.as_ref().map(id).transpose()?;
        Ok(Self { fitted, tokenizer, options, padding, first, last, usage, _memory })
    }

    pub fn encode(&self, slice: &Slice) -> Result<Batch> {
        let tensors = self.fitted.tensors();
        let rows = slice.batch.rows();
        let length = tensors[0].width();
        let texts = slice.read(0, |array| Words::of(array, None))?;
        let mut ids = vec![i64::from(self.padding); rows * length];
        let mut attention = vec![0; rows * length];
        let mut types = vec![self.usage.padding_type; rows * length];
        for row in 0..rows {
            let fault = |cause: String| slice.fault(0, (row, cause));
            let text = texts.get(row).ok_or_else(|| fault("the text is null".to_owned()))?;
            let encoded = self.tokenizer.encode(text, &self.options).wait();
            let tokens = encoded.map_err(|cause| fault(cause.to_string()))?.remove(0);
            let own = tokens.ids().iter().map(|id| i64::from(*id));
            let all = Vec::from_iter(self.first.into_iter().chain(own).chain(self.last));
            let spare = length.checked_sub(all.len()).ok_or_else(|| {
                fault("`max_seq_length` leaves no room for the special tokens".to_owned())
            })?;
            let start = row * length + if self.usage.pads_left { spare } else { 0 };
            ids[start..start + all.len()].copy_from_slice(&all);
            attention[start..start + all.len()].fill(1);
            types[start..start + all.len()].fill(0);
            if self.usage.has_types {
                for (to, kind) in
                    types[start..].iter_mut().zip(tokens.type_ids().unwrap_or_default())
                {
                    *to = *kind as i8;
                }
            }
        }
        Ok(Batch(vec![
            tensors[0].nest(rows, Arc::new(Int64Array::from(ids))),
            tensors[1].nest(rows, Arc::new(Int8Array::from(attention))),
            tensors[2].nest(rows, Arc::new(Int8Array::from(types))),
        ]))
    }
}
