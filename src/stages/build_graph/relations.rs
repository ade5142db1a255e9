//! Names for relations that DGL can serve.

use std::collections::HashSet;

/// Leaves room for the node types and a feature's name within DGL's limit.
const LONGEST: usize = 150;

/// What a relation that runs the other way has after its name, as in GraphStorm.
pub const REVERSE: &str = "-rev";

fn cleaned(name: &str) -> String {
    let name = if name == "_E" { "E".to_owned() } else { name.replace(['/', '~', ':', '\0'], "_") };
    name[..name.floor_char_boundary(LONGEST)].to_owned()
}

/// A different name for each. Those that can stay as they are do.
pub fn servable(names: &[String]) -> Vec<String> {
    let mut taken: HashSet<String> =
        names.iter().filter(|name| cleaned(name) == **name).cloned().collect();
    let rename = |name: &String| match cleaned(name) {
        same if same == *name => same,
        base => {
            let mut candidates =
                std::iter::once(base.clone()).chain((2..).map(|number| format!("{base}_{number}")));
            candidates
                .find(|candidate| taken.insert(candidate.clone()))
                .expect("the candidates never end")
        }
    };
    names.iter().map(rename).collect()
}
