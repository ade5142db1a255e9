//! Keys: the digests by which results are known.

use serde::Serialize;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

const KEY_LENGTH: usize = 32;

fn as_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("paths in a plan are UTF-8")
}

/// A key is 128 bits in hexadecimal digits.
pub fn key_of(value: &impl Serialize) -> String {
    format!("{:032x}", xxh3_128(&as_json(value)))
}

/// A shorter digest, for lists of many.
pub fn digest_of(value: &impl Serialize) -> u64 {
    xxh3_64(&as_json(value))
}

/// Splits a folder's name of the form `<stage>.<key>`.
pub fn split_key(name: &str) -> Option<(&str, &str)> {
    let (stage, key) = name.rsplit_once('.')?;
    let is_key = key.len() == KEY_LENGTH && key.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_key.then_some((stage, key))
}
