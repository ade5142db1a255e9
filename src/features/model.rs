//! The files that describe a language model's tokenizer, from a folder or from the hub.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3;

use super::spec::Feature;
use crate::disk;
use crate::error::{Result, ensure, error};
use crate::formats::document::read_text;

pub const CONFIG: &str = "config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const SETTINGS: &str = "tokenizer_config.json";
pub const SPECIAL_TOKENS: &str = "special_tokens_map.json";
pub const ADDED_TOKENS: &str = "added_tokens.json";
pub const MODEL_FILES: [&str; 5] = [CONFIG, TOKENIZER, SETTINGS, SPECIAL_TOKENS, ADDED_TOKENS];

pub const LARGEST_FILE_MIB: u64 = 128;

pub fn model_name(feature: &Feature) -> String {
    let folder = feature.model_folder.as_ref().map(|folder| folder.display().to_string());
    folder.or(feature.bert_model.clone()).unwrap_or_default()
}

/// What the saved state says of a model.
#[derive(Serialize, Deserialize)]
pub struct Model {
    pub commit: Option<String>,
    pub digest: String,
    /// The width of its embeddings, which gconstruct records as the feature's.
    pub hidden_size: usize,
}

/// The texts of a model's files.
pub struct Files {
    /// None for a folder, and for a mirror that names no commits.
    pub commit: Option<String>,
    /// In the order of `MODEL_FILES`. None where the model has no such file.
    pub texts: Vec<Option<String>>,
}

impl Files {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut texts = Vec::new();
        for path in MODEL_FILES.map(|file| folder.join(file)) {
            let is_there = disk::exists(&path)?;
            texts.push(if is_there { Some(read_text(&path, LARGEST_FILE_MIB)?) } else { None });
        }
        Ok(Self { commit: None, texts })
    }

    pub fn text(&self, file: &str) -> Option<&str> {
        self.texts[MODEL_FILES.iter().position(|known| *known == file)?].as_deref()
    }

    /// The object in one of the small files. It is empty if the file is not there.
    pub fn object(&self, file: &str) -> Result<Value> {
        let parsed = serde_json::from_str(self.text(file).unwrap_or("{}"));
        parsed.map(Value::Object).map_err(|cause| error!(Input, "{file}: {cause}"))
    }

    /// Refuses files that are not those with which the feature was fitted.
    pub fn model(&self, feature: &Feature) -> Result<Model> {
        let mut hash = Xxh3::new();
        for text in self.texts.iter().map(|text| text.as_deref().unwrap_or_default()) {
            hash.update(&(text.len() as u64).to_le_bytes());
            hash.update(text.as_bytes());
        }
        let digest = format!("{:032x}", hash.digest128());
        ensure!(
            feature.digest.as_ref().is_none_or(|saved| *saved == digest),
            Input,
            "its files have changed since the feature was fitted, and may give other tokens; use \
             the earlier ones, or remove the feature's `digest` to accept these"
        );
        let config = self.object(CONFIG)?;
        let sizes = ["hidden_size", "dim", "d_model", "n_embd"].map(|key| config[key].as_u64());
        let size = sizes.into_iter().flatten().next();
        let size = size.ok_or_else(|| error!(Input, "it has no {CONFIG} with a size"))?;
        Ok(Model { commit: self.commit.clone(), digest, hidden_size: size as usize })
    }
}
