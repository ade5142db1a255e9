//! One stage, checked by itself.

use std::rc::Rc;

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::params::Params;
use super::pasted::{self, Pasted};
use super::paths;
use super::signature::{Arity, Built, Interface, Link, Meaning, Signature, Subplan};
use crate::error::suggest;
use crate::formats::document::{Fault, Keys, typed};

/// The keys that every stage has. The rest are its operator's.
pub const COMMON_KEYS: [&str; 5] = ["op", "inputs", "after", "wants", "keep"];

const LONGEST_NAME: usize = 100;

/// As much of a stage as could be read. Other stages' references are checked against it even so.
pub struct Draft<Op> {
    pub name: String,
    pub local_name: String,
    /// The scope, and the stage there, to blame for its faults.
    pub scope: usize,
    pub spelt_name: String,
    pub group: Option<usize>,
    pub interface: Option<&'static Interface>,
    pub built: Option<Built<Op>>,
    /// Each with its port.
    pub inputs: Vec<(String, Wire)>,
    /// Its own list, and those of the inclusions around it, which many stages share.
    pub after: Vec<Rc<[Reference]>>,
    pub wants: Rc<[Reference]>,
    pub keep: bool,
}

/// Where an input of a draft comes from.
pub enum Wire {
    Named(Reference),
    /// Among the drafts.
    Direct(Link),
}

/// The name of a stage or of an output, and where it stands.
#[derive(Clone)]
pub struct Reference {
    pub scope: usize,
    pub keys: Keys,
    pub text: String,
}

impl Reference {
    pub fn new(scope: usize, keys: &[&str], text: &str) -> Self {
        Self { scope, keys: Fault::new(keys, "").keys, text: text.to_owned() }
    }

    pub fn fault(&self, cause: String) -> Fault {
        Fault { keys: self.keys.clone(), cause }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a stage with `op` or `plan`")]
struct Wiring {
    op: Option<String>,
    inputs: IndexMap<String, References>,
    after: References,
    wants: References,
    keep: bool,
}

/// One name, or a list of them.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a stage's name, or a list of them")]
pub enum References {
    One(String),
    Many(Vec<String>),
}

impl Default for References {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl References {
    pub fn names(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }

    pub fn at(&self, scope: usize, keys: &[&str]) -> std::vec::IntoIter<Reference> {
        Vec::from_iter(self.names().iter().map(|name| Reference::new(scope, keys, name)))
            .into_iter()
    }
}

/// The name becomes a folder's, and a dot would end it in a reference.
pub fn check_name(name: &str) -> Result<(), Fault> {
    let fits = name.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter));
    if fits && (1..=LONGEST_NAME).contains(&name.len()) {
        return Ok(());
    }
    let cause =
        format!("a stage's name is 1 to {LONGEST_NAME} bytes of letters, digits, `_` and `-`");
    Err(Fault::new(&[], cause))
}

impl<Op> Draft<Op> {
    pub fn new(scope: usize, name: &str, prefix: &str, group: Option<usize>) -> Self {
        Self {
            name: format!("{prefix}{name}"),
            local_name: name.to_owned(),
            scope,
            spelt_name: name.to_owned(),
            group,
            interface: None,
            built: None,
            inputs: Vec::new(),
            after: Vec::new(),
            wants: Rc::default(),
            keep: false,
        }
    }

    /// Reads the stage up to its first fault, and returns its plan if it is a macro. `bases` say where
    /// its paths start.
    pub fn fill(
        &mut self,
        mut value: Value,
        bases: &Value,
        pasted: &Pasted,
        params: &Params,
        operators: &[Signature<Op>],
    ) -> Result<Option<Subplan<Op>>, Fault> {
        let wiring: Wiring = typed(&value)?;
        let name = self.spelt_name.as_str();
        for (port, references) in &wiring.inputs {
            let references = references.at(self.scope, &["stages", name, "inputs", port]);
            self.inputs.extend(references.map(|named| (port.clone(), Wire::Named(named))));
        }
        self.after.push(wiring.after.at(self.scope, &["stages", name, "after"]).collect());
        self.wants = wiring.wants.at(self.scope, &["stages", name, "wants"]).collect();
        self.keep = wiring.keep;

        let op =
            wiring.op.as_deref().ok_or_else(|| Fault::new(&[], "missing key `op` or `plan`"))?;
        let names = operators.iter().map(|signature| signature.interface.name);
        let signature = operators.iter().find(|signature| signature.interface.name == op);
        let signature = signature.ok_or_else(|| {
            Fault::new(&["op"], format!("unknown operator `{op}`; {}", suggest(op, names)))
        })?;
        self.interface = Some(signature.interface);
        check_name(name)?;
        let Value::Object(entries) = &mut value else {
            return Err(Fault::new(&[], "a stage is a table of keys"));
        };
        entries.retain(|key, _| !COMMON_KEYS.contains(&key.as_str()));
        let own_keys =
            signature.schema["properties"].as_object().into_iter().flat_map(|keys| keys.keys());
        let keys: Vec<&str> = own_keys.map(String::as_str).chain(COMMON_KEYS).collect();
        if let Some(key) = entries.keys().find(|key| !keys.contains(&key.as_str())) {
            return Err(Fault::new(&[key], format!("unknown key `{key}`; {}", suggest(key, keys))));
        }
        pasted::resolve(&mut value, pasted, &signature.schema)?;
        paths::resolve(&mut value, bases, &signature.schema, params)?;
        let mut subplan = None;
        match (signature.build)(&value)? {
            Meaning::Stage(built) => self.built = Some(built),
            Meaning::Macro(expanded) => subplan = Some(expanded),
        }
        wiring.check_ports(signature.interface)?;
        Ok(subplan)
    }

    pub fn fault(&self, keys: &[&str], cause: String) -> Fault {
        Fault::new(keys, cause).under(&["stages", &self.spelt_name])
    }
}

impl Wiring {
    fn check_ports(&self, interface: &Interface) -> Result<(), Fault> {
        let op = interface.name;
        let ports = interface.inputs.iter().map(|port| port.name);
        if let Some(name) = self.inputs.keys().find(|name| !ports.clone().any(|port| port == *name))
        {
            let cause = format!("`{op}` has no input `{name}`; {}", suggest(name, ports));
            return Err(Fault::new(&["inputs", name], cause));
        }
        let lacks = |name: &str| self.inputs.get(name).is_none_or(|given| given.names().is_empty());
        match interface.inputs.iter().find(|port| port.arity == Arity::One && lacks(port.name)) {
            Some(port) => {
                Err(Fault::new(&["inputs"], format!("`{op}` needs the input `{}`", port.name)))
            }
            None => Ok(()),
        }
    }
}
