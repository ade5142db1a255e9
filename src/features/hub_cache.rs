//! The cache of the Hugging Face Hub on this host, which its Python client shares.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::model::{CONFIG, Files, MODEL_FILES, TOKENIZER};
use crate::error::Result;

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// One model's folder in the cache.
pub struct Cache(PathBuf);

impl Cache {
    /// Gives `None` for a user without a home.
    pub fn of(model: &str) -> Option<Self> {
        let places = [
            ("HF_HUB_CACHE", ""),
            ("HUGGINGFACE_HUB_CACHE", ""),
            ("HF_HOME", "hub"),
            ("XDG_CACHE_HOME", "huggingface/hub"),
            ("HOME", ".cache/huggingface/hub"),
        ];
        let place = |(name, below): (&str, &str)| Some(Path::new(&variable(name)?).join(below));
        let root = places.into_iter().find_map(place)?;
        Some(Self(root.join(format!("models--{}", model.replace('/', "--")))))
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.0.join("snapshots").join(commit)
    }

    /// Empty files here say that the commit has none of their names.
    fn absences(&self, commit: &str) -> PathBuf {
        self.0.join(".no_exist").join(commit)
    }

    /// Whether it is known of every file that the commit has it or not.
    pub fn is_complete(&self, commit: &str) -> bool {
        let folders = [self.snapshot(commit), self.absences(commit)];
        MODEL_FILES.iter().all(|file| folders.iter().any(|folder| folder.join(file).exists()))
    }

    /// The commit that a revision meant when the hub was last asked.
    pub fn commit(&self, revision: &str) -> Option<String> {
        let noted = fs::read_to_string(self.0.join("refs").join(revision));
        let commit = noted.as_deref().unwrap_or(revision).trim();
        is_commit(commit).then(|| commit.to_owned())
    }

    /// A commit's files; `None` if the cache lacks one that every model has.
    pub fn files(&self, commit: &str) -> Result<Option<Files>> {
        let files =
            Files { commit: Some(commit.to_owned()), ..Files::read(&self.snapshot(commit))? };
        Ok(files.text(CONFIG).and(files.text(TOKENIZER)).is_some().then_some(files))
    }

    pub fn store(&self, commit: &str, files: &Files) -> io::Result<()> {
        // The tokenizer comes last, so that a snapshot that has it has its settings too.
        let mut named = Vec::from_iter(MODEL_FILES.iter().zip(&files.texts));
        named.sort_by_key(|(file, _)| **file == TOKENIZER);
        for (file, text) in named {
            let folder = if text.is_some() { self.snapshot(commit) } else { self.absences(commit) };
            if !folder.join(file).exists() {
                replace(&folder.join(file), text.as_deref().unwrap_or_default())?;
            }
        }
        Ok(())
    }

    pub fn note(&self, revision: &str, commit: &str) -> io::Result<()> {
        if self.commit(revision).as_deref() == Some(commit) {
            return Ok(());
        }
        replace(&self.0.join("refs").join(revision), commit)
    }
}

/// Other jobs may write the same file at the same time, so each has a draft of its own.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let folder = crate::disk::parent(path);
    fs::create_dir_all(folder)?;
    let usual = fs::Permissions::from_mode(0o666);
    let mut draft = tempfile::Builder::new().permissions(usual).tempfile_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}
