//! Tables in text: delimited fields, JSON, and the formats in which graphs are published.

mod adopt;
mod archive;
mod delimiter;
mod file;
mod ids;
mod inspect;
mod json;
mod json_array;
mod layout;
mod lines;
mod nulls;
mod open;
mod plain;
mod published;
mod read;
mod records;
mod rulers;
mod table;

pub use delimiter::Delimiter;
pub use json::field as json_field;
pub use open::open;
pub use table::TextTable;
