//! Lays a directed graph out in columns. An arrow crosses a column only in a lane between its boxes.

use std::collections::{BTreeMap, BTreeSet};

pub const BOX_WIDTH: f64 = 172.0;
pub const BOX_HEIGHT: f64 = 38.0;
const COLUMN_GAP: f64 = 36.0;
const ROW_GAP: f64 = 10.0;
const MARGIN: f64 = 4.0;

/// Of all arrows from column to column. They may grow with the square of the boxes.
const MOST_STEPS: usize = 50_000;

/// A position or a size in the drawing, as x and y.
pub type Point = [f64; 2];

/// The positions of a drawn graph's boxes and arrows.
pub struct Layout {
    /// The top left corner of each box.
    pub corners: Vec<Point>,
    /// Each arrow's way through the gaps between columns, as a start and an end in each. It runs
    /// from left to right even if the arrow points back.
    pub ways: Vec<Vec<[Point; 2]>>,
    pub size: Point,
}

/// A box, or a lane.
#[derive(Default)]
struct Cell {
    column: usize,
    height: f64,
    /// Of its middle.
    y: f64,
    left: BTreeSet<usize>,
    right: BTreeSet<usize>,
}

/// A column for each box, to the right of those that point to it. In a cycle, the first box leads.
fn columns(boxes: usize, arrows: &[[usize; 2]]) -> Vec<usize> {
    let mut targets = vec![Vec::new(); boxes];
    let mut waiting_for = vec![0; boxes];
    for &[from, to] in arrows {
        targets[from].push(to);
        waiting_for[to] += 1;
    }
    let mut unplaced = BTreeSet::from_iter((0..boxes).map(|at| (waiting_for[at] > 0, at)));
    let mut columns = vec![0; boxes];
    let mut is_placed = vec![false; boxes];
    while let Some((_, from)) = unplaced.pop_first() {
        is_placed[from] = true;
        // A box that points back must stand to the right of its target.
        let behind = targets[from].iter().filter(|to| is_placed[**to]).map(|to| columns[*to] + 1);
        columns[from] = behind.fold(columns[from], usize::max);
        for &to in targets[from].iter().filter(|to| !is_placed[**to]) {
            columns[to] = columns[to].max(columns[from] + 1);
            waiting_for[to] -= 1;
            if waiting_for[to] == 0 {
                unplaced.remove(&(true, to));
                unplaced.insert((false, to));
            }
        }
    }
    columns
}

/// Moves a column's cells as near to their wishes as they can be without touching.
fn settle(cells: &mut [Cell], column: &mut [usize], wish: impl Fn(&[Cell], usize) -> f64) {
    let wishes = BTreeMap::from_iter(column.iter().map(|&at| (at, wish(cells, at))));
    column.sort_by(|a, b| wishes[a].total_cmp(&wishes[b]));
    let mut free_from = f64::NEG_INFINITY;
    for &at in column.iter() {
        let half = cells[at].height / 2.0;
        cells[at].y = wishes[&at].max(free_from + half);
        free_from = cells[at].y + half + ROW_GAP;
    }
    let pushed = column.iter().map(|at| cells[*at].y - wishes[at]).sum::<f64>();
    column.iter().for_each(|at| cells[*at].y -= pushed / wishes.len() as f64);
}

fn arrange(cells: &mut [Cell]) {
    const PASSES: usize = 7;
    let mut by_column = BTreeMap::<usize, Vec<usize>>::new();
    for (at, cell) in cells.iter().enumerate() {
        by_column.entry(cell.column).or_default().push(at);
    }
    let mut by_column = Vec::from_iter(by_column.into_values());
    for pass in 0..PASSES {
        let beside_neighbours = |cells: &[Cell], at: usize| {
            let neighbours = if pass % 2 == 0 { &cells[at].left } else { &cells[at].right };
            let sum: f64 = neighbours.iter().map(|neighbour| cells[*neighbour].y).sum();
            if neighbours.is_empty() { cells[at].y } else { sum / neighbours.len() as f64 }
        };
        by_column.iter_mut().for_each(|column| settle(cells, column, beside_neighbours));
        by_column.reverse();
    }
    let top = cells.iter().map(|cell| cell.y - cell.height / 2.0).fold(f64::INFINITY, f64::min);
    cells.iter_mut().for_each(|cell| cell.y = (cell.y - top + MARGIN).round());
}

/// No arrow may lead from a box to itself. None if the figure would be too large.
pub fn lay_out(boxes: usize, arrows: &[[usize; 2]]) -> Option<Layout> {
    let a_box = |column| Cell { column, height: BOX_HEIGHT, ..Cell::default() };
    let mut cells = Vec::from_iter(columns(boxes, arrows).into_iter().map(a_box));
    // The arrows that leave one box share their lanes.
    let mut lanes = BTreeMap::new();
    let mut chains = Vec::new();
    let mut steps = 0;
    for &[from, to] in arrows {
        let points_back = cells[to].column < cells[from].column;
        let [first, last] = if points_back { [to, from] } else { [from, to] };
        let mut chain = vec![first];
        for column in cells[first].column + 1..cells[last].column {
            chain.push(*lanes.entry((from, points_back, column)).or_insert_with(|| {
                cells.push(Cell { column, ..Cell::default() });
                cells.len() - 1
            }));
        }
        chain.push(last);
        steps += chain.len();
        if steps > MOST_STEPS {
            return None;
        }
        for &[left, right] in chain.array_windows() {
            cells[left].right.insert(right);
            cells[right].left.insert(left);
        }
        chains.push(chain);
    }
    arrange(&mut cells);

    let x = |cell: &Cell| MARGIN + cell.column as f64 * (BOX_WIDTH + COLUMN_GAP);
    let gap = |&[left, right]: &[usize; 2]| {
        [[x(&cells[left]) + BOX_WIDTH, cells[left].y], [x(&cells[right]), cells[right].y]]
    };
    let width = cells.iter().map(|cell| x(cell) + BOX_WIDTH).fold(0.0, f64::max);
    let height = cells.iter().map(|cell| cell.y + cell.height / 2.0).fold(0.0, f64::max);
    Some(Layout {
        corners: cells[..boxes].iter().map(|cell| [x(cell), cell.y - BOX_HEIGHT / 2.0]).collect(),
        ways: chains.iter().map(|chain| chain.array_windows().map(gap).collect()).collect(),
        size: [width + MARGIN, height + MARGIN],
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_arrow_touches_a_box_but_at_its_ends_and_no_boxes_overlap() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let boxes = rng.usize(2..25);
            let pairs = (0..rng.usize(..60)).map(|_| [rng.usize(..boxes), rng.usize(..boxes)]);
            let has_cycles = seed % 2 == 0;
            let arrows = Vec::from_iter(pairs.filter(|[a, b]| a < b || has_cycles && a > b));
            let Layout { corners, ways, size } = lay_out(boxes, &arrows).unwrap();
            let covering = |[x, y]: Point| {
                let covers = |[left, top]: &&Point| {
                    (*left..=left + BOX_WIDTH).contains(&x)
                        && (*top..=top + BOX_HEIGHT).contains(&y)
                };
                corners.iter().filter(covers).count()
            };
            for &[x, y] in &corners {
                assert!(covering([x, y]) == 1 && y >= 0.0 && y + BOX_HEIGHT <= size[1]);
            }
            for (way, arrow) in ways.iter().zip(&arrows) {
                let mut ends = arrow.map(|at| corners[at]);
                assert!(has_cycles || ends[0][0] < ends[1][0]);
                ends.sort_by(|a, b| a[0].total_cmp(&b[0]));
                assert_eq!(way[0][0], [ends[0][0] + BOX_WIDTH, ends[0][1] + BOX_HEIGHT / 2.0]);
                assert_eq!(way[way.len() - 1][1], [ends[1][0], ends[1][1] + BOX_HEIGHT / 2.0]);
                assert!(way.iter().all(|[start, end]| end[0] - start[0] == COLUMN_GAP));
                for [[_, entry], [exit, _]] in way.array_windows() {
                    assert!(entry[1] == exit[1] && covering(*entry) == 0, "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn a_figure_that_is_too_large_is_left_out() {
        let arrows = Vec::from_iter((0..999).flat_map(|at| [[at, at + 1], [at, 1000]]));
        assert!(lay_out(1001, &arrows).is_none());
    }
}
