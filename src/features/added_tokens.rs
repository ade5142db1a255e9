//! The tokens that a model's settings add to its tokenizer, or whose flags they change.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::model::{ADDED_TOKENS, Files};
use super::spec::MOST_VALUES;
use super::tokenizer_class::{Class, ROLES};
use crate::error::{Result, error};

pub const DECODER: &str = "added_tokens_decoder";
pub const MORE_SPECIAL: &str = "additional_special_tokens";

/// A token in the settings is its text, or an object with that and its flags.
pub fn content(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The token as an entry of `added_tokens`. The library numbers those in their order.
fn entry(token: &Value, is_special: bool) -> Value {
    let flag = |key: &str| token[key].as_bool();
    let is_special = is_special || flag("special") == Some(true);
    json!({
        "id": 0,
        "content": content(token),
        "single_word": flag("single_word").unwrap_or(false),
        "lstrip": flag("lstrip").unwrap_or(false),
        "rstrip": flag("rstrip").unwrap_or(false),
        "normalized": flag("normalized").unwrap_or(!is_special),
        "special": is_special,
    })
}

/// The special token of one of the `ROLES`. A null in the settings means that there is none.
pub fn special(class: &Class, settings: &Value, role: &str) -> Value {
    let usual =
        ROLES.iter().zip(class.tokens).find(|(of, token)| **of == role && !token.is_empty());
    settings.get(role).cloned().unwrap_or(json!(usual.map(|(_, token)| token)))
}

fn more_special(class: &Class, settings: &Value) -> Vec<Value> {
    let mut more = match settings.get(MORE_SPECIAL) {
        Some(stated) => items(stated).to_vec(),
        None => class.more_tokens.iter().map(|token| json!(token)).collect(),
    };
    if class.extra_ids > 0 && !more.iter().filter_map(content).any(|t| t.contains("<extra_id_")) {
        let count = settings["extra_ids"].as_u64().unwrap_or(class.extra_ids);
        more.extend((0..count.min(MOST_VALUES as u64)).map(|id| json!(format!("<extra_id_{id}>"))));
    }
    more
}

/// The tokens that the settings list by id. Older models have them in a file of their own.
fn numbered(files: &Files, settings: &Value, own: &[Value]) -> Result<BTreeMap<u64, Value>> {
    let mut tokens = BTreeMap::new();
    if let Some(decoder) = settings[DECODER].as_object() {
        for (id, token) in decoder {
            let id = id.parse().map_err(|_| error!(Input, "`{DECODER}` has the id {id:?}"))?;
            tokens.insert(id, token.clone());
        }
        return Ok(tokens);
    }
    let stated = ROLES.iter().map(|role| &settings[role]).chain(items(&settings[MORE_SPECIAL]));
    let stated = Vec::from_iter(stated.filter_map(content));
    for (text, id) in files.object(ADDED_TOKENS)?.as_object().into_iter().flatten() {
        let id = id.as_u64().ok_or_else(|| error!(Input, "{ADDED_TOKENS}: {text:?} has no id"))?;
        tokens.insert(id, entry(&json!(text), stated.contains(&text.as_str())));
    }
    tokens.extend(own.iter().filter_map(|token| Some((token["id"].as_u64()?, token.clone()))));
    Ok(tokens)
}

/// The tokenizer's `own` added tokens, and then those of the settings.
pub fn added_tokens(
    files: &Files,
    class: &Class,
    settings: &Value,
    own: &[Value],
) -> Result<Value> {
    let text = |token: &Value| content(token).filter(|text| !text.is_empty()).map(str::to_owned);
    let mut all = IndexMap::new();
    all.extend(own.iter().filter_map(|token| Some((text(token)?, token.clone()))));
    let numbered = numbered(files, settings, own)?;
    all.extend(numbered.values().filter_map(|token| Some((text(token)?, entry(token, false)))));

    let of_roles = ROLES.map(|role| (role, special(class, settings, role)));
    let more = more_special(class, settings).into_iter().map(|token| (MORE_SPECIAL, token));
    for (role, mut token) in of_roles.into_iter().chain(more) {
        let Some(name) = text(&token) else { continue };
        let is_numbered = || numbered.values().any(|other| content(other) == Some(&name));
        if role != MORE_SPECIAL && settings.get(role).is_some() && is_numbered() {
            continue;
        }
        if let ("mask_token", Some(normalized), true) =
            (role, class.stripping_mask, token.is_string())
        {
            token = json!({ "content": name, "lstrip": true, "normalized": normalized });
        }
        // Flags replace those that the token has, and mere text does not.
        if token.is_object() || !all.contains_key(&name) {
            all.insert(name, entry(&token, true));
        }
    }
    Ok(all.into_values().collect())
}
