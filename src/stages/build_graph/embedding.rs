//! The transforms that run a language model. A member embeds the text, and its vectors then take the
//! path of any other numbers.

use crate::features::{Feature, Method};
use crate::stages::batches::embed_text::{EmbedText, Embedder, Pooling};

/// Returns the member for the feature `name`, and the feature that is made of its vectors.
pub fn split(name: &str, feature: &Feature) -> (EmbedText, Feature) {
    let Feature { columns, out_dtype, feature_dim, .. } = feature.clone();
    let embedder = Embedder {
        model: feature.bert_model.clone(),
        model_folder: feature.model_folder.clone(),
        revision: feature.revision.clone(),
        pooling: if feature.transform == Method::BertHf {
            Pooling::Pooler
        } else {
            Pooling::Sentence
        },
        max_seq_length: feature.max_seq_length,
        infer_batch_size: feature.infer_batch_size,
        python: None,
    };
    let column = feature.columns_of(name).remove(0);
    (
        EmbedText { column, embedder },
        Feature { columns, out_dtype, feature_dim, ..Feature::default() },
    )
}
