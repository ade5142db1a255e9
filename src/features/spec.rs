//! How one feature is made from columns, as a plan says it. The words are gconstruct's.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Result, suggest};
use crate::formats::document::Fault;
use crate::params::{Names, UserPath, is_default};
use crate::table::tensor::Element;

/// The most values in a row that a transform makes.
pub const MOST_VALUES: usize = 1 << 16;

/// Features by their names.
pub type Features = IndexMap<String, Feature>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table, such as { transform = \"max_min_norm\" }")]
pub struct Feature {
    /// The columns, side by side. If left out, the one with the feature's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub columns: Names,
    /// [What is done to them](features.md#transforms).
    #[serde(default)]
    pub transform: Method,
    /// The result's type, such as `float16`. If left out, float32, or int8 for categories.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub out_dtype: Option<Element>,
    /// The text between the values of one field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub separator: Option<String>,
    /// Keep only this many values of each list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub truncate_dim: Option<usize>,
    /// Fill lists with zeros up to the longest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pad: bool,
    /// What stands in for a missing number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imputer: Option<Imputer>,
    /// That number. Fitted, if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imputed: Option<Components>,
    /// Let missing and infinite numbers through. They count in no statistic.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_nan: bool,
    /// `max_min_norm`: the value that becomes 1. Fitted, if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_val: Option<Components>,
    /// And the one that becomes 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_val: Option<Components>,
    /// The most that a fitted `max_val` may be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_bound: Option<f64>,
    /// The least that a fitted `min_val` may be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_bound: Option<f64>,
    /// `standard`: what values are divided by. Fitted, if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sum: Option<Components>,
    /// `z_score`: the value that becomes 0. Fitted, if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mean: Option<Components>,
    /// And the standard deviation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub std: Option<Components>,
    /// `max_min_norm` and `standard`: fit one value for all columns, which is what GraphStorm can apply.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pooled: bool,
    /// `rank_gauss`: how far from ±1 the ranks stay. 1e-6, if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epsilon: Option<f64>,
    /// `rank_gauss`: rank the distinct values, however often each occurs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uniquify: bool,
    /// `rank_gauss`: for each component, some values and their ranks. Fitted, if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quantiles: Option<Vec<Quantiles>>,
    /// `bucket_numerical`: how many buckets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bucket_cnt: Option<usize>,
    /// The two ends of all buckets together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<[f64; 2]>,
    /// A value also marks the buckets within half of this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slide_window_size: Option<f64>,
    /// `to_categorical` and `classes`: each word's position. Fitted, if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mapping: Option<IndexMap<String, usize>>,
    /// `to_categorical`: the category of text that is null or empty. None, if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub null_category: Option<String>,
    /// `tokenize_hf`, `bert_hf` and `embed_text`: a model's name on the Hugging Face Hub.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bert_model: Option<String>,
    /// Or the folder that holds its `tokenizer.json` and `config.json`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_folder: Option<UserPath>,
    /// The model's commit, branch or tag on the hub. If left out, `main`. Its commit is saved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// What the model's files must hash to. Fitted, if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// The tokens of a row, which is cut or padded to that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_seq_length: Option<usize>,
    /// `bert_hf` and `embed_text`: the texts that the model takes at once. 32, if left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub infer_batch_size: Option<usize>,
    /// The shape that a row must come out in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feature_dim: Option<Vec<usize>>,
    /// `build_graph` sets this for the shorthand `features`. It is no option of a plan's transforms.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub plain: Option<PlainRule>,
}

/// A plain feature keeps its columns' own type and shape. This says what becomes of its gaps.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlainRule {
    /// A null or NaN is refused, since one NaN spoils a model's weights.
    Refuse,
    /// A null or NaN becomes this number, with a warning.
    Fill(i32),
    /// A null becomes NaN. Among integers it becomes this number, or else they become float64.
    Nan(Option<i32>),
    /// A null or NaN becomes 0 without a word, as in a mask.
    Zero,
    /// The feature is one boolean a row, which says whether the row has a label in these columns.
    HasLabel,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    #[default]
    #[serde(rename = "no-op")]
    NoOp,
    MaxMinNorm,
    Standard,
    ZScore,
    RankGauss,
    BucketNumerical,
    ToCategorical,
    TokenizeHf,
    BertHf,
    EmbedText,
    EdgeDstHardNegative,
    Classes,
    Target,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Imputer {
    Mean,
    Median,
    MostFrequent,
}

/// One number for all components of a row, or one for each.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a number, or a list of numbers")]
pub enum Components {
    All(f64),
    Each(Vec<f64>),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `values` and `ranks`")]
pub struct Quantiles {
    /// They ascend.
    pub values: Vec<f64>,
    /// The rank of each, from -1 to 1.
    pub ranks: Vec<f64>,
}

impl Quantiles {
    fn are_sound(&self) -> bool {
        self.values.len() == self.ranks.len()
            && self.values.is_sorted_by(|a, b| a < b)
            && self.ranks.is_sorted()
            && self.ranks.iter().all(|rank| rank.abs() <= 1.0)
    }
}

impl Components {
    pub fn listed(&self) -> &[f64] {
        match self {
            Self::All(value) => std::slice::from_ref(value),
            Self::Each(values) => values,
        }
    }

    /// A list for one column serves each of several.
    pub fn at(&self, component: usize) -> f64 {
        self.listed()[component % self.listed().len()]
    }
}

impl Method {
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().to_owned()
    }

    pub fn is_numeric(self) -> bool {
        use Method::*;
        matches!(self, NoOp | MaxMinNorm | Standard | ZScore | RankGauss | BucketNumerical)
    }

    pub fn is_label(self) -> bool {
        matches!(self, Self::Classes | Self::Target)
    }

    /// Whether a language model makes the feature.
    pub fn is_embedding(self) -> bool {
        matches!(self, Self::BertHf | Self::EmbedText)
    }

    /// The options that it takes.
    pub fn keys(self) -> Vec<&'static str> {
        const OF_NUMBERS: [&str; 7] =
            ["out_dtype", "separator", "truncate_dim", "pad", "imputer", "imputed", "keep_nan"];
        let own: &[&str] = match self {
            Self::NoOp => &[],
            Self::MaxMinNorm => &["max_val", "min_val", "max_bound", "min_bound", "pooled"],
            Self::Standard => &["sum", "pooled"],
            Self::ZScore => &["mean", "std"],
            Self::RankGauss => &["epsilon", "uniquify", "quantiles"],
            Self::BucketNumerical => &["bucket_cnt", "range", "slide_window_size"],
            Self::ToCategorical => &["out_dtype", "separator", "mapping", "null_category"],
            Self::TokenizeHf => {
                &["bert_model", "model_folder", "revision", "digest", "max_seq_length"]
            }
            Self::BertHf | Self::EmbedText => &[
                "bert_model",
                "model_folder",
                "revision",
                "max_seq_length",
                "infer_batch_size",
                "out_dtype",
            ],
            Self::EdgeDstHardNegative => &["separator"],
            Self::Classes => &["separator", "mapping", "pad"],
            Self::Target => &["out_dtype", "separator", "pad"],
        };
        if self.is_numeric() { [own, &OF_NUMBERS].concat() } else { own.to_vec() }
    }
}

impl Feature {
    pub fn columns_of(&self, name: &str) -> Vec<String> {
        if self.columns.0.is_empty() { vec![name.to_owned()] } else { self.columns.0.clone() }
    }

    /// The names of the tensors that it makes. GraphStorm knows tokens by fixed ones.
    pub fn outputs<'a>(&self, name: &'a str) -> Vec<&'a str> {
        match self.transform {
            Method::TokenizeHf => vec!["input_ids", "attention_mask", "token_type_ids"],
            _ => vec![name],
        }
    }

    /// Whether a text's fields must reach it as they stand, even if they look like numbers.
    pub fn reads_text(&self) -> bool {
        self.separator.is_some()
            || self.transform.is_embedding()
            || matches!(self.transform, Method::TokenizeHf | Method::EdgeDstHardNegative)
    }

    /// Whether it learns anything from its rows that a model comes to rely on.
    pub fn has_state(&self) -> bool {
        use Method::*;
        self.imputer.is_some()
            || matches!(
                self.transform,
                MaxMinNorm | Standard | ZScore | RankGauss | ToCategorical | TokenizeHf | Classes
            )
    }

    /// Whether its values are a graph's nodes.
    pub fn is_of_nodes(&self) -> bool {
        self.transform == Method::EdgeDstHardNegative
    }

    pub fn options(&self) -> serde_json::Map<String, Value> {
        let Value::Object(mut all) = serde_json::json!(self) else {
            unreachable!("it is a struct")
        };
        all.retain(|key, _| !["columns", "transform", "feature_dim"].contains(&key.as_str()));
        all
    }

    pub fn check(&self) -> Result<(), Fault> {
        let method = self.transform.name();
        let known = self.transform.keys();
        if let Some(key) = self.options().keys().find(|key| !known.contains(&key.as_str())) {
            let advice = suggest(key, known);
            return Err(Fault::new(&[key], format!("`{method}` has no such option; {advice}")));
        }
        let required: &[&str] = match self.transform {
            Method::BucketNumerical => &["bucket_cnt", "range"],
            Method::TokenizeHf | Method::BertHf if self.model_folder.is_some() => {
                &["max_seq_length"]
            }
            Method::TokenizeHf | Method::BertHf => &["bert_model", "max_seq_length"],
            _ => &[],
        };
        if let Some(key) = required.iter().find(|key| !self.options().contains_key(**key)) {
            return Err(Fault::new(&[], format!("`{method}` needs the key `{key}`")));
        }
        for (key, count) in [
            ("truncate_dim", self.truncate_dim),
            ("bucket_cnt", self.bucket_cnt),
            ("max_seq_length", self.max_seq_length),
            ("infer_batch_size", self.infer_batch_size),
        ] {
            Fault::unless_within(key, count.unwrap_or(1), 1..=MOST_VALUES)?;
        }
        self.flaw().map_or(Ok(()), |(key, cause)| Err(Fault::new(&[key], cause)))
    }

    fn flaw(&self) -> Option<(&'static str, &'static str)> {
        let makes_fractions = self.transform.is_embedding()
            || matches!(
                self.transform,
                Method::MaxMinNorm | Method::Standard | Method::ZScore | Method::RankGauss
            );
        let is_permutation = |mapping: &IndexMap<String, usize>| {
            let mut positions = Vec::from_iter(mapping.values().copied());
            positions.sort_unstable();
            positions.into_iter().eq(0..mapping.len())
        };
        Some(match self {
            _ if self.columns.0.len() > 1 && !self.transform.is_numeric() => {
                ("columns", "this transform takes one column")
            }
            Self { out_dtype: Some(element), .. } if makes_fractions && !element.is_float() => {
                ("out_dtype", "this transform makes fractions, so it needs a float type")
            }
            Self { separator: Some(separator), .. } if separator.is_empty() => {
                ("separator", "it is empty")
            }
            Self { range: Some([start, end]), .. } if start == end => {
                ("range", "its two ends are the same")
            }
            Self { slide_window_size: Some(size), .. } if *size < 0.0 => {
                ("slide_window_size", "it is negative")
            }
            Self { epsilon: Some(epsilon), .. } if !(1e-15..1.0).contains(epsilon) => {
                ("epsilon", "expected at least 1e-15, and less than 1")
            }
            Self { mapping: Some(mapping), .. } if !is_permutation(mapping) => {
                ("mapping", "the positions must be 0, 1, 2 and so on, each once")
            }
            Self { quantiles: Some(all), .. } if !all.iter().all(Quantiles::are_sound) => (
                "quantiles",
                "expected ascending `values`, and as many ascending `ranks` from -1 to 1",
            ),
            Self { bert_model: Some(_), model_folder: Some(_), .. } => {
                ("model_folder", "give this or `bert_model`, not both")
            }
            _ => return None,
        })
    }
}

/// Checks the features that the plan has under `key`.
pub fn check_features(key: &str, features: &Features) -> Result<(), Fault> {
    let mut makers = IndexMap::new();
    for (name, feature) in features {
        feature.check().map_err(|fault| fault.under(&[key, name]))?;
        for output in feature.outputs(name) {
            if let Some(other) = makers.insert(output, name) {
                let cause = format!("it makes `{output}`, and so does the feature `{other}`");
                return Err(Fault::new(&[key, name], cause));
            }
        }
    }
    Ok(())
}
