//! One stage, checked by itself.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;

use super::params::Params;
use super::{Arity, Built, Interface, Signature, paths};
use crate::error::suggest;
use crate::formats::document::{Fault, typed};

/// The keys that every stage has. The rest are its operator's.
pub const COMMON_KEYS: [&str; 4] = ["op", "inputs", "after", "keep"];

const LONGEST_NAME: usize = 100;

/// As much of a stage as could be read. Other stages' references are checked against it even so.
pub struct Draft<Op> {
    pub name: String,
    pub interface: Option<&'static Interface>,
    pub built: Option<Built<Op>>,
    pub wiring: Wiring,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a stage with `op`")]
pub struct Wiring {
    op: Option<String>,
    pub inputs: IndexMap<String, References>,
    pub after: References,
    pub keep: bool,
}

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
}

impl<Op> Draft<Op> {
    /// Also returns its broken references to parameters or, if there are none, its first fault.
    pub fn read(
        name: &str,
        spelling: &Value,
        params: &Params,
        operators: &[Signature<Op>],
    ) -> (Self, Vec<Fault>) {
        let mut draft =
            Self { name: name.to_owned(), interface: None, built: None, wiring: Wiring::default() };
        let mut faults = Vec::new();
        let value = params.expand(spelling, &mut faults);
        if let (Err(fault), true) =
            (draft.fill(value, spelling, params, operators), faults.is_empty())
        {
            faults.push(fault);
        }
        (draft, faults)
    }

    fn fill(
        &mut self,
        mut value: Value,
        spelling: &Value,
        params: &Params,
        operators: &[Signature<Op>],
    ) -> Result<(), Fault> {
        self.wiring = typed(&value)?;
        let op = self.wiring.op.as_deref().ok_or_else(|| Fault::new(&[], "missing key `op`"))?;
        let names = operators.iter().map(|signature| signature.interface.name);
        let signature = operators.iter().find(|signature| signature.interface.name == op);
        let signature = signature.ok_or_else(|| {
            Fault::new(&["op"], format!("unknown operator `{op}`; {}", suggest(op, names)))
        })?;
        self.interface = Some(signature.interface);

        // The name becomes a folder's, and a dot would end it in a reference.
        let fit = self.name.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter));
        if !fit || !(1..=LONGEST_NAME).contains(&self.name.len()) {
            return Err(Fault::new(
                &[],
                format!(
                    "a stage's name is 1 to {LONGEST_NAME} bytes of letters, digits, `_` and `-`"
                ),
            ));
        }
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
        paths::resolve(&mut value, spelling, &signature.schema, params)?;
        self.built = Some((signature.build)(&value)?);
        self.check_ports(signature.interface)
    }

    fn check_ports(&self, interface: &Interface) -> Result<(), Fault> {
        let (ports, op) = (interface.inputs.iter().map(|port| port.name), interface.name);
        if let Some(name) =
            self.wiring.inputs.keys().find(|name| !ports.clone().any(|port| port == *name))
        {
            return Err(Fault::new(
                &["inputs", name],
                format!("`{op}` has no input `{name}`; {}", suggest(name, ports)),
            ));
        }
        for port in interface.inputs {
            let name = port.name;
            match (port.arity, self.wiring.inputs.get(name).map_or(0, |given| given.names().len()))
            {
                (Arity::One, 0) => {
                    return Err(Fault::new(
                        &["inputs"],
                        format!("`{op}` needs the input `{name}`"),
                    ));
                }
                (Arity::One | Arity::Optional, 2..) => {
                    return Err(Fault::new(&["inputs", name], "expected one stage, not a list"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
