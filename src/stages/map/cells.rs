//! Refuses the cells of a table that a command would not take as plain values.

use arrow_array::Array;

use crate::command::code::{self, Reading};
use crate::command::template::{self, Segment};
use crate::dataflow::Worker;
use crate::error::quoted;
use crate::formats::encode::as_text;
use crate::stages::prelude::*;
use crate::store::read_batch;

/// One `{name}` of a column, and what stands around it.
pub struct Slot {
    column: String,
    /// The word of the command, as the plan spells it.
    word: String,
    may_be_option: bool,
    is_within_word: bool,
    follows_folder: bool,
    /// Set where the word is code: whether the slot stands within quotes.
    quoted_code: Option<bool>,
}

/// The slots in a command, and in the paths of the files that it `makes`.
pub fn slots(command: &[String], makes: &[String]) -> Vec<Slot> {
    let mut readings = code::readings(command);
    readings.resize(command.len() + makes.len(), Reading::Operand);
    let mut slots = Vec::new();
    for (word, reading) in command.iter().chain(makes).zip(readings) {
        let segments = template::parse(word);
        let mut before = String::new();
        for segment in &segments {
            let column = match segment {
                Segment::Text(text) => {
                    before += text;
                    continue;
                }
                Segment::Name(column) => column,
            };
            let is_within_word = *word != format!("{{{column}}}");
            // A column that is a whole program is meant as one.
            let is_code =
                reading == Reading::PartOfProgram || reading == Reading::Program && is_within_word;
            let starts_word = before.is_empty() || is_code && before.ends_with([' ', '"', '\'']);
            slots.push(Slot {
                column: column.clone(),
                word: word.clone(),
                may_be_option: starts_word && (is_code || reading == Reading::Argument),
                is_within_word,
                follows_folder: before.rsplit(' ').next().is_some_and(|path| path.contains('/')),
                quoted_code: is_code.then(|| code::is_within_quotes(&before)),
            });
        }
    }
    slots
}

impl Slot {
    pub fn column(&self) -> &str {
        &self.column
    }

    /// What is wrong with a cell here, and the remedy.
    fn objection(&self, cell: Option<&str>) -> Option<String> {
        let name = format!("{{{}}}", self.column);
        let word = quoted(&self.word);
        let Some(text) = cell.filter(|text| !text.is_empty() || !self.is_within_word) else {
            return Some(format!(
                "the cell is empty, and would leave a gap in {word}; fill it or leave the row out"
            ));
        };
        let value = quoted(text);
        if self.quoted_code.is_some_and(|is_quoted| !code::is_inert(text, is_quoted)) {
            return Some(format!("{value} would be code in {word}; {}", code::safe_form(&name)));
        }
        if self.may_be_option && text.starts_with('-') && !is_number(text) {
            return Some(format!(
                "{value} would be an option of the command; write \"--key={name}\" or \
                 \"./{name}\", or put \"--\" before it"
            ));
        }
        if self.follows_folder && text.split('/').any(|step| step == "..") {
            return Some(format!("{value} would lead out of the folder in {word}; mend the cell"));
        }
        None
    }
}

/// `-inf` and `-nan` parse as floats, and are options all the same.
fn is_number(text: &str) -> bool {
    text.parse::<f64>().is_ok() && text.contains(|letter: char| letter.is_ascii_digit())
}

/// Fails at the first cell of `table` that a slot objects to. All ranks call it, and share the rows.
pub fn check(worker: &Worker, table: &Table, slots: &[Slot]) -> Result<()> {
    if slots.is_empty() {
        return Ok(());
    }
    let own = first_objection(worker, table, slots)?;
    match worker.comm.all_reduce(own, Option::or)? {
        Some(objection) => bail!(Input, "{objection}"),
        None => Ok(()),
    }
}

fn first_objection(worker: &Worker, table: &Table, slots: &[Slot]) -> Result<Option<String>> {
    let positions = slots.iter().map(|slot| table.position(&slot.column));
    let positions = positions.collect::<Result<Vec<_>>>()?;
    for rows in worker.blocks(table, worker.share(table.rows)) {
        let batch = read_batch(table, rows.clone())?;
        let texts = batch.0.iter().map(as_text).collect::<Result<Vec<_>>>()?;
        for (at, row) in rows.enumerate() {
            for (slot, &position) in slots.iter().zip(&positions) {
                let cells = &texts[position];
                if let Some(cause) = slot.objection(cells.is_valid(at).then(|| cells.value(at))) {
                    let column = &slot.column;
                    return Ok(Some(format!(
                        "row {row}, column `{column}`: {cause}. If the table is meant to give \
                         that, set `trusted` to \"{column}\""
                    )));
                }
            }
        }
    }
    Ok(None)
}
