//! From a TOML or JSON file to a checked DAG. Operators are known here only by their signatures.

mod checked;
mod condition;
mod dag;
mod draft;
mod expand;
mod inclusion;
mod limits;
mod loader;
mod outline;
mod params;
mod pasted;
mod paths;
pub mod reference;
mod resolver;
mod revision;
mod scope;
pub mod shipped;
mod signature;
mod source;
mod stage;

pub use checked::Plan;
pub use paths::absolute;
pub use revision::{Revision, reasons_against};
pub use signature::{
    Behaviour, Built, Fallback, Feed, Holds, IfAbsent, Interface, Link, Meaning, Member, Port,
    Signature, Subplan, Target,
};
pub use source::Source;
pub use stage::Stage;
