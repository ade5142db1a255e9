//! Python over batches of rows: a user's function, or a language model.

mod caller;
mod compute;
mod declared;
pub mod embed_text;
pub mod map_batches;
mod memo;
