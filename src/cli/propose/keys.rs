//! Guesses at primary and foreign keys: names must agree, and samples must not contradict them.

use std::collections::HashSet;

use super::profile::Profile;
use crate::formats::reader::plain_name;

/// The keys of one table, as positions of its columns.
#[derive(Clone, Default)]
pub struct Keys {
    pub primary: Vec<usize>,
    /// Each with the table that it refers to.
    pub foreign: Vec<(Vec<usize>, usize)>,
}

/// By table.
pub fn guess(tables: &[Profile]) -> Vec<Keys> {
    let mut all = vec![Keys::default(); tables.len()];
    for (target, table) in tables.iter().enumerate() {
        let mut best = None;
        for key in candidates(table) {
            let references = references_to(tables, target, &key);
            let is_own = key.len() == 1 && names_own_table(table, key[0]);
            let merit = (!references.is_empty(), key.len() == 1, references.len(), is_own);
            if (is_own || merit.0) && best.as_ref().is_none_or(|(most, _, _)| merit > *most) {
                best = Some((merit, key, references));
            }
        }
        let Some((_, key, references)) = best else { continue };
        all[target].primary = key;
        for (source, columns) in references {
            all[source].foreign.push((columns, target));
        }
    }
    for keys in &mut all {
        keys.foreign.sort();
    }
    all
}

/// The unique columns, or else the unique pairs among the first few that are like ids.
fn candidates(table: &Profile) -> Vec<Vec<usize>> {
    const MOST_PAIRED: usize = 4;
    let ids =
        Vec::from_iter((0..table.columns.len()).filter(|&at| !table.columns[at].ids.is_empty()));
    let mut found =
        Vec::from_iter(ids.iter().map(|&at| vec![at]).filter(|key| table.is_unique(key)));
    if found.is_empty() {
        for (place, &second) in ids.iter().enumerate().take(MOST_PAIRED) {
            found.extend(ids[..place].iter().map(|&first| vec![first, second]));
        }
        found.retain(|key| table.is_unique(key));
    }
    found
}

/// The start of a table's name that its singular has too.
fn stem(table: &Profile) -> String {
    let name = plain_name(&table.name);
    let ending = ["ies", "es", "s"].into_iter().find(|ending| name.ends_with(ending));
    name[..name.len() - ending.map_or(0, str::len)].to_owned()
}

/// Whether a word is a table's name and then `id` or `key`, perhaps after a role, as `parent_user_id`.
fn mentions(word: &str, table: &Profile) -> bool {
    let stem = stem(table);
    let Some(rest) = word.strip_suffix("id").or(word.strip_suffix("key")) else { return false };
    !stem.is_empty()
        && ["", "e", "y", "s", "es"].iter().any(|ending| rest.ends_with(&format!("{stem}{ending}")))
}

fn names_own_table(table: &Profile, column: usize) -> bool {
    let word = &table.columns[column].word;
    word == "id" || mentions(word, table)
}

/// Each table, and its columns, that may refer to a key.
fn references_to(tables: &[Profile], target: usize, key: &[usize]) -> Vec<(usize, Vec<usize>)> {
    let owner = &tables[target];
    let mut found = Vec::new();
    for (source, table) in tables.iter().enumerate() {
        let named_like = |part: usize| {
            let word = &owner.columns[part].word;
            (0..table.columns.len()).filter(move |&at| {
                let own = &table.columns[at];
                let by_table = key.len() == 1 && mentions(&own.word, owner);
                let is_parent = source == target && own.word == "parentid";
                !own.ids.is_empty() && (own.word == *word && word != "id" || by_table || is_parent)
            })
        };
        let mut choices = Vec::from_iter(named_like(key[0]).map(|at| vec![at]));
        if let [_, second] = key {
            let second = named_like(*second).next();
            choices =
                choices.into_iter().filter_map(|first| Some(vec![first[0], second?])).collect();
        }
        for columns in choices {
            let is_itself = source == target && columns == key;
            if !is_itself
                && !is_rather_the_owner(table, &columns, owner, key)
                && values_fit(table, &columns, owner, key)
            {
                found.push((source, columns));
            }
        }
    }
    found
}

/// Where columns are unique in two tables, they are the key of the one that they name. Otherwise one
/// column is the larger table's, which has all values, and a pair the smaller one's.
fn is_rather_the_owner(table: &Profile, columns: &[usize], owner: &Profile, key: &[usize]) -> bool {
    if table.name == owner.name || !table.is_unique(columns) {
        return false;
    }
    match (columns, key) {
        ([one], [other]) => {
            let claim = |table: &Profile, at| (names_own_table(table, at), table.rows);
            (claim(table, *one), &table.name) > (claim(owner, *other), &owner.name)
        }
        _ => (table.rows, &table.name) < (owner.rows, &owner.name),
    }
}

/// Whether most values are among the key's, as far as its sample can tell.
fn values_fit(table: &Profile, columns: &[usize], owner: &Profile, key: &[usize]) -> bool {
    let fits = |(&own, &other): (&usize, &usize)| {
        let known = HashSet::<&u64>::from_iter(owner.columns[other].ids.iter().flatten());
        let values = table.columns[own].ids.iter().flatten();
        2 * values.clone().filter(|value| known.contains(value)).count() >= values.count()
    };
    !owner.is_whole || columns.iter().zip(key).all(fits)
}
