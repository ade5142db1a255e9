//! Text as a language model's tokens.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, Int8Array, Int64Array, StringArray};
use arrow_schema::DataType;
use serde_json::Value;
use tokenizers::{EncodeOptions, TruncationDirection, TruncationParams};

use super::columns::Stretch;
use super::hub::{model_file, model_name};
use super::spec::Feature;
use super::state::Fitted;
use super::words::Words;
use crate::budget::Reservation;
use crate::dataflow::Collector;
use crate::stages::prelude::*;
use crate::store::read_batch;

/// The tokenizer, and then what says how it is used.
pub const MODEL_FILES: [&str; 4] =
    ["tokenizer.json", "config.json", "tokenizer_config.json", "special_tokens_map.json"];

/// Loading a tokenizer takes this many times the size of its file.
const LOADING: u64 = 24;

/// Rank 0 gets the model's files and keeps them in the checkpoint, as one row. So no other rank needs
/// the hub, and a resumed run cannot meet another version.
pub fn keep_model(context: &Context, feature: &Feature) -> Result<Table> {
    let mut collector = Collector::new(&context.worker, &context.outputs[0]);
    context.worker.comm.on_root(|| {
        let texts = MODEL_FILES.iter().map(|file| model_file(feature, file));
        let texts = texts.collect::<Result<Vec<_>>>()?;
        ensure!(
            texts[0].is_some(),
            Input,
            "there is no model `{}`, or it has no tokenizer.json; transformers' \
             `AutoTokenizer.save_pretrained` writes one",
            model_name(feature)
        );
        let column = |text: Option<String>| {
            Arc::new(StringArray::from(vec![text.unwrap_or("{}".to_owned())])) as ArrayRef
        };
        collector.push(0, &Batch(texts.into_iter().map(column).collect()))
    })?;
    collector.finish(MODEL_FILES.map(|file| Column::new(file, DataType::Utf8)).into())
}

/// The least memory of a rank that uses a kept model.
pub fn memory(model: &Table) -> u64 {
    LOADING * model.bytes()
}

/// All but the tokenizer's own file, as one object.
fn settings(model: &Table, feature: &Feature) -> Result<Value> {
    let mut all = serde_json::Map::new();
    let texts = read_batch(&model.select(&MODEL_FILES[1..])?, 0..1)?.0;
    for (text, file) in texts.iter().zip(&MODEL_FILES[1..]) {
        let parsed: serde_json::Map<_, _> = serde_json::from_str(text.as_string::<i32>().value(0))
            .map_err(|cause| error!(Input, "{file} of `{}`: {cause}", model_name(feature)))?;
        all.extend(parsed.into_iter().filter(|(_, value)| !value.is_null()));
    }
    Ok(all.into())
}

/// The width of the model's embeddings, which gconstruct records as the feature's.
pub fn hidden_size(model: &Table, feature: &Feature) -> Result<usize> {
    let settings = settings(model, feature)?;
    let size = ["hidden_size", "dim", "d_model", "n_embd"].map(|key| settings[key].as_u64());
    let lacking = || error!(Input, "`{}` has no config.json with a size", model_name(feature));
    Ok(size.into_iter().flatten().next().ok_or_else(lacking)? as usize)
}

pub struct Tokenizer<'a> {
    fitted: &'a Fitted,
    tokenizer: tokenizers::Tokenizer,
    options: EncodeOptions,
    padding: u32,
    pads_left: bool,
    _memory: Reservation,
}

impl<'a> Tokenizer<'a> {
    pub fn load(context: &Context, fitted: &'a Fitted, model: &Table) -> Result<Self> {
        let name = model_name(&fitted.feature);
        let _memory = context.worker.budget.reserve(memory(model), "the tokenizer")?;
        let text = read_batch(&model.select(&MODEL_FILES[..1])?, 0..1)?;
        let tokenizer = tokenizers::from_str(text.0[0].as_string::<i32>().value(0))
            .map_err(|cause| error!(Input, "tokenizer.json of `{name}`: {cause}"))?;
        let settings = settings(model, &fitted.feature)?;
        let stated = settings["pad_token"].as_str().or(settings["pad_token"]["content"].as_str());
        // Older models leave it to their class in transformers.
        let mut candidates = stated.into_iter().chain(["[PAD]", "<pad>"]);
        let padding = candidates.find_map(|token| tokenizer.token_to_id(token));
        let padding = padding.ok_or_else(|| error!(Input, "`{name}` has no token for padding"))?;
        let mut truncation = TruncationParams::new(fitted.feature.max_seq_length.unwrap_or(1));
        if settings["truncation_side"] == "left" {
            truncation.direction = TruncationDirection::Left;
        }
        let options = EncodeOptions::default().without_padding().with_truncation(truncation);
        let pads_left = settings["padding_side"] == "left";
        Ok(Self { fitted, tokenizer, options, padding, pads_left, _memory })
    }

    pub fn encode(&self, stretch: &Stretch) -> Result<Batch> {
        let tensors = self.fitted.tensors();
        let rows = stretch.batch.rows();
        let length = tensors[0].width();
        let texts = stretch.read(0, |array| Words::of(array, None))?;
        let mut ids = vec![i64::from(self.padding); rows * length];
        let mut attention = vec![0; rows * length];
        let mut types = vec![0; rows * length];
        for row in 0..rows {
            let fault = |cause: String| stretch.fault(0, (row, cause));
            let text = texts.get(row).ok_or_else(|| fault("the text is null".to_owned()))?;
            let encoded = self.tokenizer.encode(text, &self.options).wait();
            let tokens = encoded.map_err(|cause| fault(cause.to_string()))?.remove(0);
            let spare = length.checked_sub(tokens.len()).ok_or_else(|| {
                fault("`max_seq_length` leaves no room for the special tokens".to_owned())
            })?;
            let start = row * length + if self.pads_left { spare } else { 0 };
            ids[start..].iter_mut().zip(tokens.ids()).for_each(|(to, id)| *to = i64::from(*id));
            attention[start..start + tokens.len()].fill(1);
            let kinds = tokens.type_ids().unwrap_or_default();
            types[start..].iter_mut().zip(kinds).for_each(|(to, kind)| *to = *kind as i8);
        }
        Ok(Batch(vec![
            tensors[0].nest(rows, Arc::new(Int64Array::from(ids))),
            tensors[1].nest(rows, Arc::new(Int8Array::from(attention))),
            tensors[2].nest(rows, Arc::new(Int8Array::from(types))),
        ]))
    }
}
