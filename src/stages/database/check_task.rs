//! Checking a declared task against its database. That needs no file.

use super::description::Database;
use super::task::Declared;
use super::windows::{Function, Question};
use crate::error::suggest;
use crate::sql::{self, Aggregate};
use crate::stages::prelude::*;

/// Foreign keys that lead from the events to another table.
#[derive(Clone, Serialize)]
pub struct Path {
    pub foreign_keys: Vec<String>,
    /// The table to which each leads.
    pub tables: Vec<String>,
}

impl Path {
    fn follow(database: &Database, events: &str, spelling: &str) -> Result<Self, Fault> {
        let mut path = Self { foreign_keys: Vec::new(), tables: Vec::new() };
        let mut table = events;
        for name in spelling.split('.').map(|name| name.trim().trim_matches('"')) {
            let known = &database.table(table)?.foreign_keys;
            let Some(foreign) = known.get(name) else {
                let advice = suggest(name, known.keys());
                return Err(Fault::new(
                    &[],
                    format!("`{table}` has no foreign key `{name}`; {advice}"),
                ));
            };
            table = &foreign.table;
            path.foreign_keys.push(name.to_owned());
            path.tables.push(table.to_owned());
        }
        Ok(path)
    }

    pub fn end(&self) -> &str {
        &self.tables[self.tables.len() - 1]
    }
}

/// A task that has been checked against its database.
#[derive(Serialize)]
pub struct Checked {
    pub question: Question,
    pub to_entity: Path,
    /// For a list: the way to the entities in it.
    pub to_linked: Option<Path>,
    pub eval_k: u32,
}

impl Declared {
    pub fn check(&self, database: &Database) -> Result<Checked, Fault> {
        database.table(&self.entity).map_err(|fault| fault.under(&["entity"]))?;
        let events = database.table(&self.events).map_err(|fault| fault.under(&["events"]))?;
        let Some(cuts) = database.cuts().filter(|_| events.time.is_some()) else {
            return Err(Fault::new(&["events"], format!("`{}` has no `time`", self.events)));
        };
        if cuts[0].0 + self.window.0 > cuts[1].0 {
            let cause = "the validation window would end after `test_timestamp`; shorten it";
            return Err(Fault::new(&["window"], cause));
        }
        let condition = self.condition.as_ref().map(|text| text.0.clone());
        if let Some(condition) = &condition {
            sql::parse_condition(condition).map_err(|cause| Fault::new(&["where"], cause))?;
        }
        Fault::unless_within("eval_k", self.eval_k, 1..=1 << 20)?;

        let in_label = |cause: String| Fault::new(&["label"], cause);
        let expected = || {
            in_label(
                "expected count(*), or count, sum, avg, min or max of an expression, perhaps \
                 compared with a number; or list() of a foreign key"
                    .to_owned(),
            )
        };
        let Aggregate { function, argument, threshold } =
            sql::parse_aggregate(&self.label.0).map_err(in_label)?.ok_or_else(expected)?;
        let function = Function::named(&function).ok_or_else(expected)?;
        let (operand, to_linked) = match (function, argument) {
            (Function::Count, None) => (None, None),
            (Function::List, Some(path)) if threshold.is_none() => {
                let path = Path::follow(database, &self.events, &path);
                (None, Some(path.map_err(|fault| fault.under(&["label"]))?))
            }
            (Function::List, _) | (_, None) => return Err(expected()),
            (_, Some(operand)) => {
                sql::parse_condition(&operand).map_err(in_label)?;
                (Some(operand), None)
            }
        };
        let Self { window, active, eval_k, .. } = *self;
        let question = Question { condition, function, operand, threshold, window, active, cuts };
        let to_entity = self.path_to_entity(database).map_err(|fault| fault.under(&["via"]))?;
        Ok(Checked { question, to_entity, to_linked, eval_k })
    }

    fn path_to_entity(&self, database: &Database) -> Result<Path, Fault> {
        let Self { entity, events, .. } = self;
        let foreign_keys = database.table(events)?.foreign_keys.iter();
        let direct = Vec::from_iter(foreign_keys.filter(|(_, foreign)| foreign.table == *entity));
        let via = match (&self.via, &direct[..]) {
            (Some(via), _) | (None, &[(via, _)]) => via,
            (None, _) => {
                let count = direct.len();
                let cause = format!(
                    "`{events}` has {count} foreign keys to `{entity}`, so `via` must say which \
                     lead there, as in \"order.customer\""
                );
                return Err(Fault::new(&[], cause));
            }
        };
        let path = Path::follow(database, events, via)?;
        if path.end() != entity {
            return Err(Fault::new(
                &[],
                format!("it leads to `{}`, not to `{entity}`", path.end()),
            ));
        }
        Ok(path)
    }
}
