//! Making a stage's paths absolute. Its schema says which values are paths.

use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::params::Params;
use crate::disk;
use crate::formats::document::Fault;

/// `base` holds no symbolic links, so a leading `..` can simply take a folder off it.
pub fn absolute(base: &Path, path: &Path) -> Result<PathBuf, String> {
    let plainly_joined = disk::join(base, path)?;
    if !disk::properties(&plainly_joined).is_posix {
        return Ok(plainly_joined);
    }
    let mut components = path.components().filter(|part| *part != Component::CurDir).peekable();
    let mut joined = base.to_owned();
    while components.next_if_eq(&Component::ParentDir).is_some() {
        joined.pop();
    }
    joined.extend(components);
    Ok(joined)
}

/// `bases` are those of the value, from `Params::bases`.
pub fn resolve(
    value: &mut Value,
    bases: &Value,
    schema: &Value,
    params: &Params,
) -> Result<(), Fault> {
    let alternatives = ["anyOf", "oneOf"].iter().filter_map(|key| schema[key].as_array()).flatten();
    alternatives
        .into_iter()
        .try_for_each(|alternative| resolve(value, bases, alternative, params))?;
    match value {
        Value::String(path) if path.is_empty() && schema["default"] == "" => {}
        Value::String(path) if schema["format"] == "path" => {
            if path.is_empty() {
                return Err(Fault::new(&[], "the path is empty"));
            }
            let whole = absolute(params.folder(bases), Path::new(path));
            *path = whole.map_err(|cause| Fault::new(&[], cause))?.to_string_lossy().into_owned();
        }
        Value::Array(items) if schema["items"].is_object() => {
            for (at, item) in items.iter_mut().enumerate() {
                let resolved =
                    resolve(item, bases.get(at).unwrap_or(bases), &schema["items"], params);
                resolved.map_err(|fault| fault.under(&[&at.to_string()]))?;
            }
        }
        Value::Object(entries) => {
            for (key, item) in entries {
                let schema =
                    schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
                let resolved = resolve(item, bases.get(key).unwrap_or(bases), schema, params);
                resolved.map_err(|fault| fault.under(&[key]))?;
            }
        }
        _ => {}
    }
    Ok(())
}
