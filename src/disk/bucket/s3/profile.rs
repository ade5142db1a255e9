//! A profile in the two files of Amazon's tools, `~/.aws/config` and `~/.aws/credentials`.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

/// A setting that is nested below another is named `outer.inner`.
type Section = BTreeMap<String, String>;

pub struct Profile {
    pub name: String,
    /// Whether a variable asks for it.
    pub is_named: bool,
    settings: Section,
}

/// Returns the value of a variable, unless it is unset or empty.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    (!value.is_empty()).then(|| value.to_string_lossy().into_owned())
}

impl Profile {
    /// Reads the profile that `AWS_PROFILE` names, or else `default`, which may be missing.
    pub fn load() -> io::Result<Self> {
        let named = variable("AWS_PROFILE").or_else(|| variable("AWS_DEFAULT_PROFILE"));
        let is_named = named.is_some();
        let name = named.unwrap_or("default".to_owned());
        let (config_path, mut config) = read("AWS_CONFIG_FILE", "config")?;
        let (keys_path, mut keys) = read("AWS_SHARED_CREDENTIALS_FILE", "credentials")?;
        let sections = [
            if name == "default" { config.remove("default") } else { None },
            config.remove(&format!("profile {name}")),
            keys.remove(&name),
        ];
        if is_named && sections.iter().all(Option::is_none) {
            return Err(io::Error::other(format!(
                "AWS_PROFILE names `{name}`, which is in neither {} nor {}",
                config_path.display(),
                keys_path.display()
            )));
        }
        let mut settings = Section::from_iter(sections.into_iter().flatten().flatten());
        let services = settings.get("services").map(|name| format!("services {name}"));
        let services = services.and_then(|name| config.remove(&name));
        if let Some(endpoint) = services.and_then(|mut found| found.remove("s3.endpoint_url")) {
            settings.insert("endpoint_url".to_owned(), endpoint);
        }
        Ok(Self { name, is_named, settings })
    }

    pub fn get(&self, setting: &str) -> Option<&str> {
        self.settings.get(setting).map(String::as_str).filter(|value| !value.is_empty())
    }
}

/// Returns a file's path and its sections. A file that is missing has none.
fn read(path_variable: &str, usual_name: &str) -> io::Result<(PathBuf, BTreeMap<String, Section>)> {
    let path = variable(path_variable).unwrap_or(format!("~/.aws/{usual_name}"));
    let path = match path.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => home.join(rest),
        None => PathBuf::from(path),
    };
    match std::fs::read(&path) {
        Ok(bytes) => Ok((path, parse(&String::from_utf8_lossy(&bytes)))),
        // A container's user often has a home that is closed to it.
        Err(error) if error.kind() == ErrorKind::PermissionDenied && !path.exists() => {
            Ok((path, BTreeMap::new()))
        }
        Err(error) if crate::disk::is_absence(&error) => Ok((path, BTreeMap::new())),
        Err(error) => Err(io::Error::other(format!("{}: {error}", path.display()))),
    }
}

fn parse(text: &str) -> BTreeMap<String, Section> {
    let mut sections = BTreeMap::<String, Section>::new();
    let mut section = String::new();
    // The last setting without a value, and how far it is indented.
    let mut outer: Option<(String, usize)> = None;
    for line in text.trim_start_matches('\u{feff}').lines() {
        let indent = line.len() - line.trim_start().len();
        let line = line.trim();
        if line.starts_with(['#', ';']) {
            continue;
        }
        if let Some((title, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            section = Vec::from_iter(title.replace(['"', '\''], "").split_whitespace()).join(" ");
            sections.entry(section.clone()).or_default();
            outer = None;
        } else if let Some((name, value)) = line.split_once(['=', ':']) {
            let mut name = name.trim().to_lowercase();
            match &outer {
                Some((outer, depth)) if indent > *depth => name = format!("{outer}.{name}"),
                _ => outer = value.trim().is_empty().then(|| (name.clone(), indent)),
            }
            sections.entry(section.clone()).or_default().insert(name, value.trim().to_owned());
        }
    }
    sections
}
