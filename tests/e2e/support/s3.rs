//! A real S3 server on loopback, with the buckets `data` and `spare`.

use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequestBody;
use object_store::path::Path as Key;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::{Invocation, Sandbox, Snapshot, files_below, wait_for};

pub const KEY_ID: &str = "test-key-id";
pub const SECRET: &str = "hush-hush-secret";

pub struct S3 {
    server: Child,
    folder: Sandbox,
    pub port: u16,
    store: AmazonS3,
    runtime: Runtime,
}

/// One that was free a moment ago.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl S3 {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(variables: &[(&str, &str)]) -> Self {
        // Another test may take the port first.
        (0..5).find_map(|_| Self::start_on(free_port(), variables)).expect("MinIO does not start")
    }

    fn start_on(port: u16, variables: &[(&str, &str)]) -> Option<Self> {
        let folder = Sandbox::new();
        std::fs::create_dir(folder.path("data")).unwrap();
        std::fs::create_dir(folder.path("spare")).unwrap();
        let region = variables.iter().find(|(name, _)| *name == "MINIO_SITE_REGION");
        let server = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/s3-server"))
            .args([folder.path(""), port.to_string().into()])
            .envs([("AWS_ACCESS_KEY_ID", KEY_ID), ("AWS_SECRET_ACCESS_KEY", SECRET)])
            .envs(variables.iter().copied())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        #[expect(deprecated, reason = "it is the one that is built")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let store = AmazonS3Builder::new()
            .with_endpoint(format!("http://127.0.0.1:{port}"))
            // Nothing watches a connection between two calls, so it may have been closed.
            .with_client_options(ClientOptions::new().with_pool_max_idle_per_host(0))
            .with_allow_http(true)
            .with_access_key_id(KEY_ID)
            .with_secret_access_key(SECRET)
            .with_region(region.map_or("us-east-1", |(_, region)| region))
            .with_bucket_name("data")
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let mut s3 = Self { server, folder, port, store: store.build().unwrap(), runtime };
        wait_for("MinIO to start", || {
            s3.server.try_wait().unwrap().is_some()
                || s3.runtime.block_on(s3.store.list_with_delimiter(None)).is_ok()
        });
        s3.server.try_wait().unwrap().is_none().then_some(s3)
    }

    /// Sends a request that `object_store` cannot make, with all rights, and returns the answer.
    fn send(&self, service: &str, method: &str, path: &str, form: String) -> String {
        let url = format!("http://127.0.0.1:{}/{path}", self.port);
        let request = http::Request::builder().method(method).uri(&url);
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        let mut request = request.body(HttpRequestBody::from(form.clone())).unwrap();
        let keys = AwsCredential { key_id: KEY_ID.into(), secret_key: SECRET.into(), token: None };
        AwsAuthorizer::new(&keys, service, "us-east-1").try_authorize(&mut request, None).unwrap();
        let client = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
        let request =
            client.request(request.method().clone(), url).headers(request.headers().clone());
        let answer = request.body(form).send().unwrap();
        assert!(answer.status().is_success(), "{}", answer.text().unwrap());
        answer.text().unwrap()
    }

    /// Makes the empty object `folder/`, as a console does.
    pub fn mark_folder(&self, folder: &str) {
        self.send("s3", "PUT", &format!("data/{folder}/"), String::new());
    }

    /// Returns the variables of a session that has only the rights in these statements of a policy.
    pub fn keys_for(&self, statements: &[Value]) -> [(&'static str, String); 3] {
        let policy = json!({"Version": "2012-10-17", "Statement": statements}).to_string();
        let policy =
            percent_encoding::utf8_percent_encode(&policy, percent_encoding::NON_ALPHANUMERIC);
        let form = format!("Action=AssumeRole&Version=2011-06-15&Policy={policy}");
        let answer = self.send("sts", "POST", "", form);
        let field = |name: &str| {
            let (_, rest) = answer.split_once(&format!("<{name}>")).unwrap();
            rest.split_once('<').unwrap().0.to_owned()
        };
        [
            ("AWS_ACCESS_KEY_ID", field("AccessKeyId")),
            ("AWS_SECRET_ACCESS_KEY", field("SecretAccessKey")),
            ("AWS_SESSION_TOKEN", field("SessionToken")),
        ]
    }

    pub fn put_all(&self, objects: impl IntoIterator<Item = (String, Vec<u8>)>) {
        let put = async |(key, bytes): (String, Vec<u8>)| {
            self.store.put(&Key::parse(key).unwrap(), bytes.into()).await.unwrap();
        };
        self.runtime.block_on(stream::iter(objects).for_each_concurrent(8, put));
    }

    pub fn put(&self, key: &str, bytes: impl Into<Vec<u8>>) {
        self.put_all([(key.to_owned(), bytes.into())]);
    }

    /// Copies folders of the sandbox, under their names.
    pub fn upload(&self, sandbox: &Sandbox, folders: &[&str]) {
        for folder in folders {
            let files = sandbox.snapshot(folder).into_iter();
            self.put_all(
                files.map(|(name, bytes)| (format!("{folder}/{}", name.display()), bytes)),
            );
        }
    }

    pub fn get(&self, key: &str) -> Vec<u8> {
        let get = async { self.store.get(&key.into()).await?.bytes().await };
        self.runtime.block_on(get).unwrap().into()
    }

    pub fn keys_below(&self, prefix: &str) -> Vec<Key> {
        let keys = self.store.list(Some(&prefix.into())).map_ok(|found| found.location);
        self.runtime.block_on(keys.try_collect()).unwrap()
    }

    /// Every object below a prefix, by its name there.
    pub fn all_below(&self, prefix: &str) -> Snapshot {
        let read = async |found: object_store::ObjectMeta| {
            let bytes = self.store.get(&found.location).await?.bytes().await?;
            let name = found.location.as_ref()[prefix.len()..].trim_start_matches('/');
            Ok((PathBuf::from(name), bytes.into()))
        };
        let objects = self.store.list(Some(&prefix.into())).and_then(read);
        self.runtime.block_on(objects.try_collect()).unwrap()
    }

    /// Likewise, but for shuffle's private ones.
    pub fn snapshot(&self, prefix: &str) -> Snapshot {
        let mut objects = self.all_below(prefix);
        objects.retain(|name, _| !name.starts_with(".shuffle"));
        objects
    }

    pub fn remove(&self, prefix: &str) {
        let keys = self.store.list(Some(&prefix.into())).map_ok(|found| found.location);
        let keys = keys.chain(stream::iter([Ok(prefix.into())])).boxed();
        self.runtime.block_on(self.store.delete_stream(keys).try_collect::<Vec<_>>()).unwrap();
    }

    /// How many uploads are neither completed nor aborted, as the server's own files show.
    pub fn open_uploads(&self) -> usize {
        let files = files_below(&self.folder.path(".minio.sys/multipart"));
        files.iter().filter(|path| path.ends_with("xl.meta")).count()
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

impl Invocation {
    /// With the keys, and the endpoint at this port of loopback.
    pub fn s3(self, port: u16) -> Self {
        let endpoint = format!("http://127.0.0.1:{port}");
        self.env("AWS_ENDPOINT_URL", &endpoint)
            .env("AWS_ACCESS_KEY_ID", KEY_ID)
            .env("AWS_SECRET_ACCESS_KEY", SECRET)
            .env("AWS_CONFIG_FILE", "/dev/null")
            .env("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")
    }

    pub fn keys(self, variables: &[(&str, String)]) -> Self {
        variables.iter().fold(self, |run, (name, value)| run.env(name, value))
    }
}
