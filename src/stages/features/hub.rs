//! A model's files, from a folder or from the Hugging Face Hub.

use std::time::Duration;

use reqwest::StatusCode;
use reqwest::blocking::Client;

use super::spec::Feature;
use crate::disk;
use crate::formats::document::read_text;
use crate::stages::prelude::*;

const LARGEST_FILE_MIB: u64 = 128;

pub fn model_name(feature: &Feature) -> String {
    let folder = feature.model_folder.as_ref().map(|folder| folder.display().to_string());
    folder.or(feature.bert_model.clone()).unwrap_or_default()
}

/// None if the model has no such file.
pub fn model_file(feature: &Feature, file: &str) -> Result<Option<String>> {
    match &feature.model_folder {
        Some(folder) if !disk::exists(&folder.join(file))? => Ok(None),
        Some(folder) => read_text(&folder.join(file), LARGEST_FILE_MIB).map(Some),
        None => download(&model_name(feature), file),
    }
}

fn download(model: &str, file: &str) -> Result<Option<String>> {
    let is_word = |word: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    ensure!(
        model.splitn(2, '/').all(is_word),
        Input,
        "{model:?} is neither a folder nor the name of a model"
    );
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let hub = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".to_owned());
    let address = format!("{}/{model}/resolve/main/{file}", hub.trim_end_matches('/'));
    disk::choose_tls();
    let fetch = || {
        let mut request =
            Client::builder().timeout(Duration::from_secs(120)).build()?.get(&address);
        if let Some(token) = variable("HF_TOKEN") {
            request = request.bearer_auth(token);
        }
        match request.send()? {
            reply if reply.status() == StatusCode::NOT_FOUND => Ok(None),
            reply => reply.error_for_status()?.text().map(Some),
        }
    };
    fetch().map_err(|cause: reqwest::Error| {
        let causes = std::iter::successors(Some(&cause as &dyn std::error::Error), |e| e.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        error!(
            Input,
            "cannot get {file} of the model `{model}`: {cause}; check its name and HF_TOKEN, or \
             give the folder of a copy"
        )
    })
}
