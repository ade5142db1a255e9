//! A model's files from the Hugging Face Hub, all of one commit.

use std::io::Read;
use std::time::{Duration, Instant};

use reqwest::StatusCode;
use reqwest::blocking::{Client, Response};
use reqwest::header::RETRY_AFTER;

use super::hub_cache::{Cache, is_commit, variable};
use super::model::{CONFIG, Files, LARGEST_FILE_MIB, MODEL_FILES};
use crate::comm::Comm;
use crate::disk;
use crate::error::{Result, ensure, error};

/// How long to try a hub that is busy. Its rate limits are counted over five minutes.
const PATIENCE: Duration = Duration::from_secs(330);
/// How long to try one that cannot be reached, as from a host without a network.
const PATIENCE_TO_CONNECT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// A client of the hub, for one model.
pub struct Hub<'a> {
    comm: &'a Comm,
    model: &'a str,
    client: Client,
    cache: Option<Cache>,
}

struct Reply {
    commit: Option<String>,
    /// None if there is no such file.
    text: Option<String>,
}

struct Failure {
    cause: String,
    /// For how long it is worth trying again.
    patience: Duration,
    /// The pause that the hub asks for.
    pause: Option<Duration>,
}

impl Failure {
    fn of(error: &(dyn std::error::Error + 'static), patience: Duration) -> Self {
        let causes = std::iter::successors(Some(error), |error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        Self { cause, patience, pause: None }
    }
}

/// Whether it is safe as part of an address and of a path.
fn is_plain(name: &str) -> bool {
    name.split('/').all(|word| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    })
}

fn is_offline() -> bool {
    let setting = variable("HF_HUB_OFFLINE").or(variable("TRANSFORMERS_OFFLINE"));
    setting.is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()))
}

fn header<'r>(response: &'r Response, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

impl<'a> Hub<'a> {
    pub fn new(comm: &'a Comm, model: &'a str) -> Result<Self> {
        ensure!(
            is_plain(model) && model.split('/').count() <= 2,
            Input,
            "{model:?} is neither a folder nor the name of a model"
        );
        disk::choose_tls();
        let client = Client::builder()
            .connect_timeout(PATIENCE_TO_CONNECT)
            .timeout(Duration::from_secs(120))
            .build()
            .map_err(|cause| error!(Environment, "cannot make a client for the hub: {cause}"))?;
        Ok(Self { comm, model, client, cache: Cache::of(model) })
    }

    /// The hub is asked what a branch or a tag means, and for the files that the cache lacks.
    pub fn files(&self, revision: &str) -> Result<Files> {
        let model = self.model;
        ensure!(is_plain(revision), Input, "{revision:?} is not a `revision` of `{model}`");
        let last_known = self.cache.as_ref().and_then(|cache| cache.commit(revision));
        if is_offline() {
            // As in transformers, a file that the cache lacks is taken not to exist.
            let cached = self.cache.as_ref().zip(last_known);
            let files = cached.map(|(cache, commit)| cache.files(&commit)).transpose()?.flatten();
            return files.ok_or_else(|| {
                error!(
                    Input,
                    "HF_HUB_OFFLINE is set, and the cache lacks the model `{model}` at `{revision}`; \
                     run once without it, or give the folder of a copy"
                )
            });
        }
        let cached = self.cached(last_known.as_deref())?;
        let config = match cached {
            Some(files) if is_commit(revision) => return Ok(files),
            Some(files) => match self.request(revision, CONFIG) {
                Ok(reply) if reply.commit != files.commit => reply,
                Err(failure) if failure.patience.is_zero() => {
                    return Err(self.refusal(CONFIG, &failure));
                }
                _ => return Ok(files),
            },
            None => self.download(revision, CONFIG)?,
        };
        ensure!(
            config.text.is_some(),
            Input,
            "there is no model `{model}` at `{revision}`, or it has no {CONFIG}"
        );
        let files = match self.cached(config.commit.as_deref())? {
            Some(files) => files,
            None => self.download_rest(revision, config)?,
        };
        if let (Some(cache), Some(commit)) = (&self.cache, &files.commit) {
            // A cache that cannot be written costs only another download.
            let stored = cache.store(commit, &files).and_then(|()| cache.note(revision, commit));
            if let Err(cause) = stored {
                tracing::debug!("`{model}` is not cached: {cause}");
            }
        }
        Ok(files)
    }

    fn cached(&self, commit: Option<&str>) -> Result<Option<Files>> {
        match (&self.cache, commit) {
            (Some(cache), Some(commit)) if cache.is_complete(commit) => cache.files(commit),
            _ => Ok(None),
        }
    }

    fn download_rest(&self, revision: &str, Reply { commit, text }: Reply) -> Result<Files> {
        let mut texts = vec![text];
        for file in &MODEL_FILES[1..] {
            texts.push(self.download(commit.as_deref().unwrap_or(revision), file)?.text);
        }
        Ok(Files { commit, texts })
    }

    /// Tries again, with growing pauses, while the failure may pass.
    fn download(&self, revision: &str, file: &str) -> Result<Reply> {
        let start = Instant::now();
        let mut pause = FIRST_PAUSE;
        loop {
            let failure = match self.request(revision, file) {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let next_try =
                start.elapsed().saturating_add(failure.pause.unwrap_or_default().max(pause));
            if next_try > failure.patience {
                return Err(self.refusal(file, &failure));
            }
            tracing::info!("{file} of `{}`: {}; trying again", self.model, failure.cause);
            while start.elapsed() < next_try {
                self.comm.check()?;
                std::thread::sleep(Duration::from_millis(50));
            }
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    fn refusal(&self, file: &str, failure: &Failure) -> crate::Error {
        error!(
            Input,
            "cannot get {file} of the model `{}`: {}; check its name and HF_TOKEN, set \
             HF_HUB_OFFLINE=1 to use the cache, or give the folder of a copy",
            self.model,
            failure.cause
        )
    }

    fn request(&self, revision: &str, file: &str) -> Result<Reply, Failure> {
        let hub = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".to_owned());
        let hub = hub.trim_end_matches('/');
        let revision = revision.replace('/', "%2F");
        let mut request =
            self.client.get(format!("{hub}/{}/resolve/{revision}/{file}", self.model));
        if let Some(token) = variable("HF_TOKEN") {
            request = request.bearer_auth(token);
        }
        let response = request.send().map_err(|error| match error {
            _ if error.is_builder() => Failure::of(&error, Duration::ZERO),
            _ if error.is_connect() => Failure::of(&error, PATIENCE_TO_CONNECT),
            _ => Failure::of(&error, PATIENCE),
        })?;
        let status = response.status();
        if status == StatusCode::NOT_FOUND {
            return Ok(Reply { commit: None, text: None });
        }
        if !status.is_success() {
            let may_pass = status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error();
            let seconds =
                header(&response, RETRY_AFTER.as_str()).and_then(|text| text.parse().ok());
            return Err(Failure {
                cause: format!("the hub answers {status}"),
                patience: if may_pass { PATIENCE } else { Duration::ZERO },
                pause: seconds.map(Duration::from_secs),
            });
        }
        let commit = header(&response, "x-repo-commit").filter(|text| is_commit(text));
        let commit = commit.map(str::to_owned);
        let mut bytes = Vec::new();
        let read = response.take((LARGEST_FILE_MIB << 20) + 1).read_to_end(&mut bytes);
        if read.map_err(|error| Failure::of(&error, PATIENCE))? as u64 > LARGEST_FILE_MIB << 20 {
            let cause = format!("it is above the limit of {LARGEST_FILE_MIB} MiB");
            return Err(Failure { cause, patience: Duration::ZERO, pause: None });
        }
        let text = String::from_utf8(bytes).map_err(|error| Failure::of(&error, Duration::ZERO))?;
        Ok(Reply { commit, text: Some(text) })
    }
}
