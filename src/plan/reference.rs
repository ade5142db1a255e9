//! The JSON Schema of plans and the stage reference, both made from the operators' signatures.

use std::fmt::Write;

use serde_json::{Map, Value, json};

use super::limits::VERSION;
use super::signature::{Arity, Port, Signature};

pub fn json_schema<Op>(operators: &[Signature<Op>]) -> Value {
    let names =
        json!({"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]});
    let stage = |signature: &Signature<Op>| {
        let interface = signature.interface;
        let schema = &signature.schema;
        let ports = interface.inputs.iter();
        let port = |port: &Port| {
            (port.name.to_owned(), json!({"description": port.doc, "$ref": "#/$defs/stages"}))
        };
        let needed: Vec<_> =
            ports.clone().filter(|port| port.arity == Arity::One).map(|port| port.name).collect();
        let mut required = schema["required"].as_array().cloned().unwrap_or_default();
        required.extend(
            ["op"].into_iter().chain((!needed.is_empty()).then_some("inputs")).map(Value::from),
        );
        let mut properties = json!({
            "op": {"const": interface.name},
            "inputs": {
                "type": "object",
                "properties": ports.map(port).collect::<Map<_,
                _>>(),
                "required": needed,
                "additionalProperties": false,
            },
            "after": {"$ref": "#/$defs/stages"},
            "wants": {"$ref": "#/$defs/stages"},
            "keep": or_reference(&json!({"type": "boolean"})),
            "when": {"$ref": "#/$defs/settings"},
            "unless": {"$ref": "#/$defs/settings"},
        });
        for (key, property) in schema["properties"].as_object().into_iter().flatten() {
            properties[key] = or_reference(property);
        }
        json!({
            "description": schema["description"],
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": false,
        })
    };
    let inclusion = json!({
        "description": "The stages of another plan.",
        "type": "object",
        "properties": {
            "plan": {"type": "string", "description": "A shipped plan's name, or a file."},
            "inputs": {"type": "object", "additionalProperties": {"$ref": "#/$defs/stages"}},
            "params": or_reference(&json!({"type": "object"})),
            "after": {"$ref": "#/$defs/stages"},
            "skip": {"description": "Its stages that are left out.", "$ref": "#/$defs/stages"},
            "keep": or_reference(&json!({"type": "boolean"})),
            "when": {"$ref": "#/$defs/settings"},
            "unless": {"$ref": "#/$defs/settings"},
            "prefix": or_reference(&json!({
                "type": "boolean",
                "description": "Whether its stages' names start with this stage's.",
            })),
        },
        "required": ["plan"],
        "additionalProperties": false,
    });
    let kinds_of_stage = Vec::from_iter(operators.iter().map(stage).chain([inclusion]));
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "shuffle plan",
        "type": "object",
        "properties": {
            "$schema": {"type": "string"},
            "version": {"const": VERSION},
            "params": {
                "type": "object",
                "description": "Defaults that `--set` overrides and `${name}` refers to.",
            },
            "inputs": {
                "type": "object",
                "description": "What a plan that includes this one gives it.",
                "additionalProperties": {"anyOf": [
                    {"enum": ["required", "optional"]},
                    {
                        "type": "object",
                        "properties": {
                            "default": {"type": "string", "description": "A part of another input."},
                            "required": {"type": "boolean"},
                        },
                        "required": ["default"],
                        "additionalProperties": false,
                    },
                ]},
            },
            "outputs": {
                "type": "object",
                "description": "What a plan that includes this one may read.",
                "additionalProperties": {"type": "string"},
            },
            "stages": {
                "type": "object",
                "minProperties": 1,
                "additionalProperties": {"oneOf": kinds_of_stage},
            },
        },
        "required": ["version", "stages"],
        "additionalProperties": false,
        "$defs": {
            "stages": names,
            "settings": {"type": "object", "description": "Parameters, each with a value."},
            "reference": {"type": "string", "pattern": "^\\$\\{[^}]+\\}$"},
        },
    })
}

/// Any value, at any depth, may be given as a reference to a parameter.
fn or_reference(schema: &Value) -> Value {
    let mut schema = schema.clone();
    if let Some(properties) = schema.get_mut("properties").and_then(Value::as_object_mut) {
        properties.values_mut().for_each(|property| *property = or_reference(property));
    }
    for key in ["items", "additionalProperties"] {
        schema
            .get_mut(key)
            .filter(|inner| inner.is_object())
            .into_iter()
            .for_each(|inner| *inner = or_reference(inner));
    }
    if let Some(alternatives) = schema.get_mut("anyOf").and_then(Value::as_array_mut) {
        alternatives.iter_mut().for_each(|alternative| *alternative = or_reference(alternative));
    }
    let mut either = json!({"anyOf": [null, {"$ref": "#/$defs/reference"}]});
    if let Some(description) =
        schema.as_object_mut().and_then(|keys| keys.shift_remove("description"))
    {
        either["description"] = description;
    }
    either["anyOf"][0] = schema;
    either
}

pub fn markdown<Op>(operators: &[Signature<Op>]) -> String {
    let mut page = "# Stage reference\n\nMade from the operators by `shuffle schema --markdown`. \
        [Plans](plans.md) explains how stages fit together.\n\n"
        .to_owned();
    let links =
        operators.iter().map(|signature| format!("[`{0}`](#{0})", signature.interface.name));
    page += &(links.collect::<Vec<_>>().join(", ") + "\n");
    for Signature { interface, schema, .. } in operators {
        let _ = write!(
            page,
            "\n## {}\n\n{}\n\n",
            interface.name,
            schema["description"].as_str().unwrap_or_default()
        );
        page += "| Name | Kind | Default | Meaning |\n|---|---|---|---|\n";
        for port in interface.inputs {
            let (kind, default) = match port.arity {
                Arity::One => ("input", "required"),
                Arity::Optional => ("input", ""),
                Arity::Many => ("list of inputs", ""),
            };
            let _ = writeln!(
                page,
                "| `{}` | {kind}: {} | {default} | {} |",
                port.name,
                port.holds.words(),
                port.doc
            );
        }
        parameter_rows(&mut page, "", schema);
        for port in interface.outputs.iter().filter(|port| !port.is_remembered) {
            let _ = writeln!(
                page,
                "| `{}` | output: {} | | {} |",
                port.name,
                port.holds.words(),
                port.doc
            );
        }
    }
    page
}

fn parameter_rows(page: &mut String, prefix: &str, schema: &Value) {
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let required =
            schema["required"].as_array().is_some_and(|keys| keys.iter().any(|name| name == key));
        let default = match &property["default"] {
            _ if required => "required".to_owned(),
            Value::Null => String::new(),
            value => format!("`{value}`"),
        };
        let meaning = property["description"]
            .as_str()
            .unwrap_or_default()
            .replace('\n', " ")
            .replace('|', "\\|");
        let _ = writeln!(page, "| `{prefix}{key}` | {} | {default} | {meaning} |", kind(property));
        parameter_rows(page, &format!("{prefix}{key}."), property);
        parameter_rows(page, &format!("{prefix}{key}[]."), &property["items"]);
        let entry = &property["additionalProperties"];
        for form in entry["anyOf"].as_array().into_iter().flatten().chain([entry]) {
            parameter_rows(page, &format!("{prefix}{key}.NAME."), form);
        }
    }
}

fn kind(schema: &Value) -> String {
    let listed = |key: &str| schema[key].as_array().into_iter().flatten();
    let words = listed("enum")
        .chain(schema.get("const"))
        .filter_map(Value::as_str)
        .map(|word| format!("`{word}`"));
    let choices: Vec<_> = words
        .chain(listed("anyOf").chain(listed("oneOf")).map(kind))
        .filter(|kind| !kind.is_empty())
        .collect();
    match schema["type"].as_str().or(schema["type"][0].as_str()) {
        _ if !choices.is_empty() => choices.join(", "),
        _ if schema["format"] == "path" => "path".to_owned(),
        Some("array") => "list".to_owned(),
        Some("object") => "table".to_owned(),
        Some("null") | None => String::new(),
        Some(name) => name.to_owned(),
    }
}
