//! What the tokenizer classes of transformers 4 assume where a model's settings are silent.

use serde_json::Value;

use crate::error::{Result, error};

/// The keys of the special tokens, in the order in which those get ids that the vocabulary lacks.
pub const ROLES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

#[derive(Clone, Copy)]
pub struct Class {
    /// By role. Empty where it has none.
    pub tokens: [&'static str; 7],
    pub more_tokens: &'static [&'static str],
    /// How many tokens `<extra_id_N>` it has.
    pub extra_ids: u64,
    /// If its mask token takes the blanks before it: whether that token is sought in normalised text.
    pub stripping_mask: Option<bool>,
    /// The settings that replace those of a `BertNormalizer`.
    pub normalizes: &'static [&'static str],
    /// If `add_bos_token` and `add_eos_token` replace the post-processor: their defaults.
    pub ends: Option<[bool; 2]>,
    /// Whether `add_prefix_space` makes it build the tokenizer from a SentencePiece model instead.
    pub rebuilds_for_prefix: bool,
    pub pads_left: bool,
    pub has_types: bool,
    pub padding_type: i8,
}

const PLAIN: Class = Class {
    tokens: [""; 7],
    more_tokens: &[],
    extra_ids: 0,
    stripping_mask: None,
    normalizes: &[],
    ends: None,
    rebuilds_for_prefix: false,
    pads_left: false,
    has_types: true,
    padding_type: 0,
};
const UNTYPED: Class = Class { has_types: false, ..PLAIN };
const BERT: Class = Class {
    tokens: ["", "", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"],
    normalizes: &["do_lower_case", "strip_accents", "tokenize_chinese_chars"],
    ..PLAIN
};
const ROBERTA: Class = Class {
    tokens: ["<s>", "</s>", "<unk>", "</s>", "<pad>", "<s>", "<mask>"],
    stripping_mask: Some(false),
    ..UNTYPED
};
const DEBERTA: Class =
    Class { tokens: ["[CLS]", "[SEP]", "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"], ..PLAIN };
const END: &str = "<|endoftext|>";
const GPT2: Class = Class { tokens: [END, END, END, "", "", "", ""], ..UNTYPED };
const LLAMA: Class = Class {
    tokens: ["<s>", "</s>", "<unk>", "", "", "", ""],
    ends: Some([true, false]),
    pads_left: true,
    ..UNTYPED
};

impl Class {
    /// `name` is that of a class, or a `model_type`, in small letters and digits alone.
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "pretrained" | "modernbert" => PLAIN,
            "bert" | "convbert" | "electra" | "layoutlm" | "lxmert" | "mobilebert"
            | "squeezebert" | "dpr" | "dprcontextencoder" | "dprquestionencoder" => BERT,
            "distilbert" => Self { has_types: false, ..BERT },
            "mpnet" => Self {
                tokens: ["<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"],
                normalizes: &["do_lower_case", "strip_accents"],
                ..ROBERTA
            },
            "roberta" | "longformer" | "xlmroberta" => ROBERTA,
            "bart" => Self { stripping_mask: Some(true), ..ROBERTA },
            "camembert" => {
                Self { more_tokens: &["<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"], ..ROBERTA }
            }
            "albert" | "rembert" => Self {
                tokens: ["[CLS]", "[SEP]", "<unk>", "[SEP]", "<pad>", "[CLS]", "[MASK]"],
                stripping_mask: Some(false),
                ..PLAIN
            },
            "bigbird" => Self {
                tokens: ["<s>", "</s>", "<unk>", "[SEP]", "<pad>", "[CLS]", "[MASK]"],
                ..ROBERTA
            },
            "deberta" | "debertav2" => DEBERTA,
            "xlnet" => Self {
                tokens: ["<s>", "</s>", "<unk>", "<sep>", "<pad>", "<cls>", "<mask>"],
                more_tokens: &["<eop>", "<eod>"],
                pads_left: true,
                has_types: true,
                padding_type: 3,
                ..ROBERTA
            },
            "t5" | "mt5" => Self {
                tokens: ["", "</s>", "<unk>", "", "<pad>", "", ""],
                extra_ids: 100,
                rebuilds_for_prefix: true,
                ..UNTYPED
            },
            "gpt2" => GPT2,
            "gptneox" => Self { ends: Some([false, false]), ..GPT2 },
            "qwen2" => Self { tokens: ["", END, END, "", END, "", ""], ..UNTYPED },
            "llama" | "mistral" => Self { rebuilds_for_prefix: true, ..LLAMA },
            "gemma" | "gemma2" => {
                Self { tokens: ["<bos>", "<eos>", "<unk>", "", "<pad>", "", ""], ..LLAMA }
            }
            _ => return None,
        })
    }

    /// The class that `AutoTokenizer` would choose. A model that names none has a plain tokenizer.
    pub fn of(settings: &Value, config: &Value) -> Result<Self> {
        let names =
            [&settings["tokenizer_class"], &config["tokenizer_class"], &config["model_type"]];
        let Some(name) = names.into_iter().find_map(Value::as_str) else { return Ok(PLAIN) };
        let stem = name.trim_end_matches("Fast").trim_end_matches("Tokenizer");
        Self::named(&stem.to_lowercase().replace(['-', '_'], "")).ok_or_else(|| {
            error!(
                Input,
                "the tokenizer `{name}` is not supported, since transformers may change its tokens \
                 in code; {AS_IT_IS}"
            )
        })
    }
}

pub const AS_IT_IS: &str = "to use tokenizer.json as it is, save a copy with `save_pretrained`, \
    and set `tokenizer_class` to \"PreTrainedTokenizerFast\" in its tokenizer_config.json";
