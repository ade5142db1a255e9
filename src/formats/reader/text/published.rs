//! The formats in which collections of graphs are published: Matrix Market, METIS and KONECT.
//!
//! The crates for them load a whole matrix, so these stream it instead.

use serde::{Deserialize, Serialize};

use super::file::Text;
use super::lines::{Line, Lines, content};
use super::records::Record;
use crate::error::{Result, quoted};
use crate::formats::reader::{Claims, recognise};
use crate::table::graph::MOST_ROWS;

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

fn count(word: &[u8]) -> Option<u64> {
    str::from_utf8(word).ok()?.parse().ok().filter(|count| *count <= MOST_ROWS)
}

fn node(word: &[u8], nodes: u64) -> Result<u64, String> {
    let unknown = || format!("{} is not one of the nodes 1 to {nodes}", quoted(word));
    count(word).filter(|node| (1..=nodes).contains(node)).ok_or_else(unknown)
}

/// A sparse matrix, with an edge from each entry's row to its column.
#[derive(Clone, Serialize, Deserialize)]
pub struct Matrix {
    pub size: Option<[u64; 2]>,
    /// If only one half is listed: whether each value changes its sign in the other.
    pub negated: Option<Vec<bool>>,
}

impl Matrix {
    pub fn of(
        kind: &[&str],
        rows: &[&Line],
        claims: &mut Claims,
    ) -> Result<(Self, &'static [&'static str]), String> {
        let ["matrix", "coordinate", field, symmetry] = kind else {
            return Err("only `matrix coordinate` lists edges".to_owned());
        };
        let values: &[&str] = match *field {
            "pattern" => &[],
            "complex" => &["real", "imaginary"],
            _ => &["weight"],
        };
        let negated = match *symmetry {
            "general" => None,
            "symmetric" => Some(vec![false; values.len()]),
            "skew-symmetric" => Some(vec![true; values.len()]),
            "hermitian" => Some((0..values.len()).map(|at| at == 1).collect()),
            other => return Err(format!("unknown symmetry `{other}`")),
        };
        let sizes: Option<Vec<u64>> =
            rows.first().and_then(|line| words(&line.bytes).map(count).collect());
        let Some(&[height, width, entries]) = sizes.as_deref() else {
            return Err("the line with the rows, columns and entries is missing".to_owned());
        };
        claims.nodes = Some([height, width]);
        claims.bipartite = height != width;
        claims.undirected = negated.is_some();
        claims.records = Some(entries);
        Ok((Self { size: Some([height, width]), negated }, values))
    }

    /// Checks an entry, and returns the one that it implies.
    pub fn mirrored(&self, entry: &Record) -> Result<Option<Record>, String> {
        let on_diagonal = match self.size {
            Some(size) => {
                let [row, column] = [0, 1].map(|at| node(entry.word(at).as_bytes(), size[at]));
                row? == column?
            }
            None => entry.word(0) == entry.word(1),
        };
        Ok(self.negated.as_ref().filter(|_| !on_diagonal).map(|negated| {
            let mut mirrored = Record::default();
            mirrored.restart(entry.offset);
            mirrored.push(entry.get(1));
            mirrored.push(entry.get(0));
            for at in 2..entry.len() {
                let value = entry.word(at);
                let value = match (negated.get(at - 2) == Some(&true), value.strip_prefix('-')) {
                    (false, _) => value,
                    (true, Some(magnitude)) => magnitude,
                    (true, None) => &format!("-{}", value.trim_start_matches('+')),
                };
                mirrored.push(Some(value.as_bytes()));
            }
            mirrored
        }))
    }
}

/// METIS's lists: line `i` has the neighbours of node `i`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Adjacency {
    nodes: u64,
    /// The node's own size and weights, which come first.
    skipped: usize,
    pub weighted: bool,
    /// Whether the header ends in a carriage return.
    after_return: bool,
}

impl Adjacency {
    /// The format has no signature, and its ending is also given to lists of edges.
    pub fn of(text: &Text, rows: &[&Line], claims: &mut Claims) -> Result<Option<Self>> {
        let header = rows.first().and_then(|line| words(&line.bytes).map(count).collect());
        let header: Vec<u64> = header.unwrap_or_default();
        let (nodes, edges, flags, weights) = match header[..] {
            [nodes, edges] => (nodes, edges, 0, 1),
            [nodes, edges, flags] => (nodes, edges, flags, 1),
            [nodes, edges, flags, weights] => (nodes, edges, flags, weights),
            _ => return Ok(None),
        };
        if ![0, 1, 10, 11, 100, 101, 110, 111].contains(&flags) {
            return Ok(None);
        }
        let skipped = flags / 100 + flags / 10 % 10 * weights;
        let weighted = flags % 10;
        let lengths: Vec<_> = rows.iter().map(|line| words(&line.bytes).count() as u64).collect();
        let is_table = lengths.iter().all(|length| *length == lengths[0]);
        let degree = lengths[0].saturating_sub(skipped) / (1 + weighted);
        let is_regular = edges > 0 && nodes.saturating_mul(degree) == 2 * edges;
        if !["graph", "metis"].contains(&recognise::ending(&text.path).as_str()) {
            let fits = is_regular && header.len() > 2 && rows.len() as u64 == nodes + 1;
            let doubt = "this may be the header of METIS's format; if it is, name the file *.graph";
            return if fits { Err(text.fault(rows[0].end - 1, doubt)) } else { Ok(None) };
        }
        // Nodes without neighbours have empty lines, which are not among the `rows`.
        let lists = rows.len() as u64 - 1;
        let adds_up = edges > 0 && lists <= nodes && lists * degree == 2 * edges;
        if is_table && !is_regular && !adds_up {
            return Ok(None);
        }
        claims.nodes = Some([nodes; 2]);
        claims.undirected = true;
        claims.records = Some(2 * edges);
        Ok(Some(Self {
            nodes,
            skipped: skipped as usize,
            weighted: weighted == 1,
            after_return: rows[0].ends_in_return,
        }))
    }

    pub fn visit(
        &self,
        mut lines: Lines,
        mut visit: impl FnMut(&Record) -> Result<bool>,
    ) -> Result<u64> {
        let text = lines.text;
        let mut record = Record::default();
        let mut source = 0;
        let mut entries = 0;
        let mut after_return = self.after_return;
        while let Some((offset, line)) = lines.next()? {
            // An empty line is a node without neighbours, but the second half of CRLF is not.
            let is_half =
                std::mem::replace(&mut after_return, line.ends_with(b"\r")) && line == b"\n";
            if is_half || line.starts_with(b"%") {
                continue;
            }
            source += 1;
            let fault = |cause: String| text.fault(offset, format!("METIS's format: {cause}"));
            let name = source.to_string();
            let mut rest = words(content(line)).skip(self.skipped);
            while let Some(neighbour) = rest.next() {
                node(name.as_bytes(), self.nodes)
                    .and(node(neighbour, self.nodes))
                    .map_err(fault)?;
                record.restart(offset);
                record.push(Some(name.as_bytes()));
                record.push(Some(neighbour));
                if self.weighted {
                    let missing = || fault("the last neighbour has no weight".to_owned());
                    record.push(Some(rest.next().ok_or_else(missing)?));
                }
                entries += 1;
                if !visit(&record)? {
                    return Ok(entries);
                }
            }
        }
        Ok(entries)
    }
}
