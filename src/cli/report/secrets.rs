//! Keeps the values of `--set` that may be secrets out of a page that people pass around.

use serde_json::Value;

use crate::executor::Plan;
use crate::plan::Behaviour;

const HIDDEN: &str = "(hidden)";

/// Text this short is no token, and replacing it would garble other words.
const LONGEST_PLAIN: usize = 3;

/// The `--set` values that a report hides: those that reach a user's command, and those that
/// nothing uses. The others are paths, names and numbers that shuffle itself reads.
pub struct Secrets {
    /// Longest first, and each also as a message quotes it.
    texts: Vec<String>,
}

impl Secrets {
    pub fn of(plan: &Plan) -> Self {
        let mut to_commands = Vec::new();
        let mut to_others = Vec::new();
        for stage in &plan.stages {
            let is_command = stage.interface.behaviour == Behaviour::Commands;
            let texts = if is_command { &mut to_commands } else { &mut to_others };
            for value in stage.built.params.values() {
                add_texts(value, texts);
            }
        }
        let mut texts = Vec::new();
        for setting in &plan.source.settings {
            let value = setting.split_once('=').map_or("", |(_, value)| value);
            match serde_json::from_str(value) {
                Ok(tree @ (Value::Array(_) | Value::Object(_))) => add_texts(&tree, &mut texts),
                _ => texts.push(value.to_owned()),
            }
        }
        let reaches = |text: &str, all: &[String]| all.iter().any(|one| one.contains(text));
        texts.retain(|text| {
            let is_plain = text.len() <= LONGEST_PLAIN || text.parse::<bool>().is_ok();
            !is_plain && (reaches(text, &to_commands) || !reaches(text, &to_others))
        });
        let quoted = Vec::from_iter(texts.iter().map(|text| text.escape_debug().to_string()));
        texts.extend(quoted);
        texts.sort_by_key(|text| std::cmp::Reverse(text.len()));
        Self { texts }
    }

    /// A setting as `KEY=VALUE`, without its value if any of that is secret.
    pub fn hide_setting(&self, setting: &str) -> String {
        let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
        let mut texts = vec![value.to_owned()];
        add_texts(&serde_json::from_str(value).unwrap_or_default(), &mut texts);
        match texts.iter().any(|text| self.texts.contains(text)) {
            true => format!("{key}={HIDDEN}"),
            false => setting.to_owned(),
        }
    }

    pub fn hide(&self, message: &str) -> String {
        let mut message = message.to_owned();
        for text in &self.texts {
            message = message.replace(text, HIDDEN);
        }
        message
    }
}

fn add_texts(value: &Value, texts: &mut Vec<String>) {
    match value {
        Value::String(text) => texts.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| add_texts(item, texts)),
        Value::Object(entries) => entries.values().for_each(|item| add_texts(item, texts)),
        other => texts.push(other.to_string()),
    }
}
