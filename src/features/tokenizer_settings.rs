//! What transformers' `AutoTokenizer` applies on top of a model's `tokenizer.json`.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::added_tokens::{DECODER, MORE_SPECIAL, added_tokens, content, items, special};
use super::model::{CONFIG, Files, SETTINGS, SPECIAL_TOKENS, TOKENIZER};
use super::tokenizer_class::{AS_IT_IS, Class};
use crate::error::{Result, ensure, error};

/// How a row is made of a text's tokens.
#[derive(Serialize, Deserialize)]
pub struct Usage {
    /// The tokens before and after those of the text.
    pub first: Option<String>,
    pub last: Option<String>,
    pub padding: String,
    pub padding_type: i8,
    pub pads_left: bool,
    pub truncates_left: bool,
    /// Whether the model takes `token_type_ids`. They are zeros if not.
    pub has_types: bool,
}

/// The parts of a tokenizer.json. They stay text, since the vocabulary is large.
struct Parts(IndexMap<String, Box<RawValue>>);

impl Parts {
    fn get(&self, key: &str) -> Result<Value> {
        let text = self.0.get(key).map_or("null", |part| part.get());
        serde_json::from_str(text).map_err(|cause| error!(Input, "{TOKENIZER}: {key}: {cause}"))
    }

    fn set(&mut self, key: &str, value: &Value) {
        self.0.insert(key.to_owned(), to_raw_value(value).expect("it is JSON"));
    }
}

/// Models from before `added_tokens_decoder` have their special tokens in a file of their own.
fn settings(files: &Files) -> Result<Value> {
    let mut settings = files.object(SETTINGS)?;
    if settings.get(DECODER).is_none() {
        for (key, value) in files.object(SPECIAL_TOKENS)?.as_object().into_iter().flatten() {
            settings[key] = match key.as_str() {
                MORE_SPECIAL => [items(&settings[key]), items(value)].concat().into(),
                _ => value.clone(),
            };
        }
    }
    Ok(settings)
}

fn refuse_unsupported(class: &Class, settings: &Value) -> Result<()> {
    ensure!(
        !class.rebuilds_for_prefix || settings["add_prefix_space"].is_null(),
        Input,
        "`add_prefix_space` in its {SETTINGS} is not supported, since transformers then builds \
         another tokenizer; {AS_IT_IS}"
    );
    for key in ["from_slow", "split_special_tokens"] {
        ensure!(
            settings[key] != true,
            Input,
            "`{key}` in its {SETTINGS} is not supported; save a copy with `save_pretrained`, and \
             remove that key"
        );
    }
    Ok(())
}

fn set_normalizer(parts: &mut Parts, class: &Class, settings: &Value) -> Result<()> {
    let mut normalizer = parts.get("normalizer")?;
    if normalizer["type"] != "BertNormalizer" {
        return Ok(());
    }
    for (setting, key, usual) in [
        ("do_lower_case", "lowercase", json!(true)),
        ("strip_accents", "strip_accents", Value::Null),
        ("tokenize_chinese_chars", "handle_chinese_chars", json!(true)),
    ] {
        if class.normalizes.contains(&setting) {
            normalizer[key] = settings.get(setting).cloned().unwrap_or(usual);
        }
    }
    parts.set("normalizer", &normalizer);
    Ok(())
}

fn set_prefix_space(parts: &mut Parts, class: &Class, settings: &Value) -> Result<()> {
    let mut splitter = parts.get("pre_tokenizer")?;
    let wanted = settings.get("add_prefix_space").map_or(Some(false), Value::as_bool);
    if splitter["type"] == "ByteLevel" && wanted.is_some() && !class.rebuilds_for_prefix {
        splitter["add_prefix_space"] = json!(wanted);
        parts.set("pre_tokenizer", &splitter);
    }
    Ok(())
}

fn usage(parts: &Parts, class: &Class, settings: &Value) -> Result<Usage> {
    let token = |role: &str| content(&special(class, settings, role)).map(str::to_owned);
    let end = |at: usize, setting: &str, role: &str| {
        if !class.ends.is_some_and(|usual| settings[setting].as_bool().unwrap_or(usual[at])) {
            return Ok(None);
        }
        token(role).map(Some).ok_or_else(|| error!(Input, "it has `{setting}`, but no `{role}`"))
    };
    let is_left = |setting: &str, part: &Value| {
        let side = settings[setting].as_str().or(part["direction"].as_str());
        side.map(|side| side.eq_ignore_ascii_case("left"))
    };
    let padding = parts.get("padding")?;
    let pad = token("pad_token").or(padding["pad_token"].as_str().map(str::to_owned));
    let inputs = settings["model_input_names"].as_array();
    let has_types =
        inputs.map_or(class.has_types, |names| names.contains(&json!("token_type_ids")));
    Ok(Usage {
        first: end(0, "add_bos_token", "bos_token")?,
        last: end(1, "add_eos_token", "eos_token")?,
        padding: pad.ok_or_else(|| {
            error!(Input, "it has no token for padding; set `pad_token` in a copy's {SETTINGS}")
        })?,
        padding_type: if has_types { class.padding_type } else { 0 },
        pads_left: is_left("padding_side", &padding).unwrap_or(class.pads_left),
        truncates_left: is_left("truncation_side", &parts.get("truncation")?).unwrap_or(false),
        has_types,
    })
}

/// The text of a tokenizer.json that has the model's settings in it, and what is left to do.
pub fn configure(files: &Files) -> Result<(String, Usage)> {
    let settings = settings(files)?;
    let class = Class::of(&settings, &files.object(CONFIG)?)?;
    refuse_unsupported(&class, &settings)?;
    let parts = serde_json::from_str(files.text(TOKENIZER).unwrap_or_default());
    let mut parts = Parts(parts.map_err(|cause| error!(Input, "{TOKENIZER}: {cause}"))?);
    set_normalizer(&mut parts, &class, &settings)?;
    set_prefix_space(&mut parts, &class, &settings)?;
    let added = added_tokens(files, &class, &settings, items(&parts.get("added_tokens")?))?;
    parts.set("added_tokens", &added);
    if class.ends.is_some() {
        parts.set("post_processor", &Value::Null);
    }
    let usage = usage(&parts, &class, &settings)?;
    Ok((serde_json::to_string(&parts.0).expect("it is JSON"), usage))
}
