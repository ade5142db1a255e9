//! What an object store must supply beyond the `object_store` crate's traits.

use std::io;

use async_trait::async_trait;
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::path::Path as Key;
use object_store::{ObjectStore, Result};

use super::refusal::Refusal;

/// An object store, such as S3.
pub trait Service: Sync {
    /// Returns what stands before `://` in its addresses.
    fn scheme(&self) -> &'static str;

    /// Returns the schemes that other programs use for it. They are refused with advice.
    fn foreign_schemes(&self) -> &[&str] {
        &[]
    }

    /// Tells users who put keys or a server into an address where those belong.
    fn advice_on_settings(&self) -> &str;

    /// Makes the client of one bucket. All its requests must go through an `http::Connector`.
    fn connect(&self, bucket: &str) -> io::Result<Box<dyn Client>>;
}

/// The traits of the `object_store` crate that a store must have.
pub trait Store: ObjectStore + MultipartStore + PaginatedListStore {}

impl<T: ObjectStore + MultipartStore + PaginatedListStore> Store for T {}

/// What a request to delete is about.
#[derive(Clone, Copy, PartialEq)]
pub enum Deletion {
    Object,
    /// The empty object `key/`, with which consoles mark a folder.
    FolderMark,
    /// A lease, whose request must carry `http::AboutLease`.
    Lease,
}

/// The client of one bucket.
#[async_trait]
pub trait Client: Send + Sync {
    fn store(&self) -> &dyn Store;

    /// Deletes one key if it is there. The request must have no body. It then reaches the server
    /// whole or not at all, so none of it can come after its signature has expired.
    async fn delete(&self, key: &Key, what: Deletion) -> Result<()>;

    /// Returns the ids of the unfinished uploads to this very key.
    async fn uploads(&self, key: &Key) -> Result<Vec<String>>;

    /// Puts a refusal into words that tell users what to do.
    fn explain(&self, refusal: &Refusal) -> String;
}
