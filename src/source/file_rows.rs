//! Scanning a file-backed table. Each rank opens just the files that it reads, and skips the row
//! groups in which a condition cannot hold.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::matching::NameIndex;
use super::pieces::CHUNK_BYTES;
use crate::dataflow::Worker;
use crate::dataset::{FileColumn, FileScan, Origin};
use crate::disk;
use crate::error::{Result, bail, ensure, error};
use crate::formats::reader::{As, Piece, TableFile};
use crate::hooks::HOOKS;
use crate::sql::Expr;
use crate::table::{Batch, Table, length};

/// Some columns of a file-backed table.
pub struct FileRowsScan {
    origin: Arc<Origin>,
    scan: Arc<FileScan>,
    /// Each is a position in the table, and how that column is read.
    columns: Vec<(usize, As)>,
    /// The chunks that have rows, ascending.
    chunks: Vec<Placed>,
    /// The file that was read last, after its position.
    open: RefCell<Option<(usize, Rc<TableFile>)>>,
}

struct Placed {
    file: usize,
    /// Its position among the file's chunks.
    number: usize,
    piece: Piece,
    rows: Range<u64>,
    is_skipped: bool,
}

impl FileRowsScan {
    /// `columns` are positions in `whole`, which gives their types.
    pub fn new(
        origin: Arc<Origin>,
        scan: Arc<FileScan>,
        whole: &Table,
        columns: &[usize],
    ) -> Result<Self> {
        let mut readings = Vec::new();
        for &at in columns {
            let FileColumn { how, conflict, .. } = &scan.columns[at];
            if let Some(cause) = conflict {
                bail!(Input, "{cause}");
            }
            let cast = || As::plain(whole.columns[at].data_type.clone());
            readings.push((at, how.clone().unwrap_or_else(cast)));
        }
        let mut chunks = Vec::new();
        let mut first = 0;
        for (file, own) in scan.chunks.iter().enumerate() {
            for (number, chunk) in own.iter().enumerate().filter(|(_, chunk)| chunk.rows > 0) {
                let (piece, rows) = (chunk.piece.clone(), first..first + chunk.rows);
                first = rows.end;
                chunks.push(Placed { file, number, piece, rows, is_skipped: false });
            }
        }
        Ok(Self { origin, scan, columns: readings, chunks, open: RefCell::default() })
    }

    /// The positions of the chunks that have any of these rows.
    fn chunks_with(&self, rows: &Range<u64>) -> Range<usize> {
        let first = self.chunks.partition_point(|chunk| chunk.rows.end <= rows.start);
        let end = self.chunks.partition_point(|chunk| chunk.rows.start < rows.end);
        if rows.is_empty() { first..first } else { first..end }
    }

    /// How many rows must be passed over to begin reading at this one.
    pub fn rows_to_skip(&self, row: u64) -> u64 {
        let chunks = &self.chunks[self.chunks_with(&(row..row + 1))];
        chunks.first().map_or(0, |chunk| row - chunk.rows.start)
    }

    fn open(&self, at: usize) -> Result<Rc<TableFile>> {
        let mut open = self.open.borrow_mut();
        if let Some((known, file)) = &*open
            && *known == at
        {
            return Ok(file.clone());
        }
        let file = Rc::new(TableFile::open(&self.origin.files[at], &self.origin.options)?);
        *open = Some((at, file.clone()));
        Ok(file)
    }

    /// Where a file has the columns at these positions of the table.
    fn find(&self, file: &TableFile, columns: impl Iterator<Item = usize>) -> Result<Vec<usize>> {
        let is_headless = file.text().is_some_and(|text| text.is_headless());
        let goes_by_position = is_headless && self.scan.text_width == Some(file.columns.len());
        let mut names = None;
        let mut positions = Vec::new();
        for at in columns {
            let FileColumn { name, position, .. } = &self.scan.columns[at];
            let is_there = file.columns.get(*position).is_some_and(|found| found.name == *name);
            let found = match goes_by_position || is_there {
                true => Some(*position),
                false => names.get_or_insert_with(|| NameIndex::of(&file.columns)).find(name),
            };
            let lacks = || error!(Input, "{}: there is no column `{name}`", file.path.display());
            positions.push(found.ok_or_else(lacks)?);
        }
        Ok(positions)
    }

    /// Skips the row groups, among these rows, whose bounds rule the condition out. All ranks call it.
    pub fn prune(
        &mut self,
        worker: &Worker,
        whole: &Table,
        condition: &Expr,
        rows: &[Range<u64>],
    ) -> Result<()> {
        let mut tested = Vec::new();
        for name in condition.columns() {
            // A struct's fields have no bounds here.
            let Ok(at) = whole.position(name) else { continue };
            let column = &self.scan.columns[at];
            if column.path.is_empty() && column.how.is_none() {
                tested.push((name, at));
            }
        }
        if tested.is_empty() {
            return Ok(());
        }
        let places = Vec::from_iter(rows.iter().flat_map(|rows| self.chunks_with(rows)));
        let mut files = Vec::from_iter(places.iter().map(|&place| self.chunks[place].file));
        files.dedup();
        let verdicts = worker.comm.in_turn(&files, |&at| {
            let file = self.open(at)?;
            let positions = self.find(&file, tested.iter().map(|(_, at)| *at))?;
            let types = tested.iter().map(|(_, at)| whole.columns[*at].data_type.clone());
            let found = file.bounds(&Vec::from_iter(positions.into_iter().zip(types)))?;
            let mut bounds = HashMap::new();
            for ((name, _), known) in tested.iter().zip(found) {
                bounds.extend(known.map(|known| (*name, known)));
            }
            Ok(condition.may_hold(file.row_groups().len(), &bounds))
        })?;
        let verdicts = HashMap::<_, _>::from_iter(files.into_iter().zip(verdicts));
        for place in places {
            let chunk = &mut self.chunks[place];
            chunk.is_skipped = !verdicts[&chunk.file][chunk.number];
        }
        Ok(())
    }

    /// This rank's share of some rows. The shares have about as many bytes to read.
    pub fn ranges(&self, worker: &Worker, missing: &[Range<u64>]) -> Vec<Range<u64>> {
        let mut parts = Vec::new();
        for rows in missing {
            for chunk in &self.chunks[self.chunks_with(rows)] {
                let bytes = if chunk.is_skipped { 0 } else { chunk.piece.bytes };
                let rows = chunk.rows.start.max(rows.start)..chunk.rows.end.min(rows.end);
                parts.push((chunk.file, rows, bytes));
            }
        }
        let teams = worker.placement.teams(parts.iter().map(|(.., bytes)| *bytes), |_| false);
        let largest = if HOOKS.piece.is_some() { 0 } else { CHUNK_BYTES };
        let mut own: Vec<(usize, Range<u64>, u64)> = Vec::new();
        for (file, rows, bytes) in teams.own().map(|member| parts[member.part].clone()) {
            match own.last_mut() {
                Some(last) if last.0 == file && last.1.end == rows.start && last.2 < largest => {
                    last.1.end = rows.end;
                    last.2 += bytes;
                }
                _ => own.push((file, rows, bytes)),
            }
        }
        own.into_iter().map(|(_, rows, _)| rows).collect()
    }

    /// Goes through some rows for as long as `visit` returns true, and says whether it always did.
    pub fn scan_while(
        &self,
        worker: &Worker,
        rows: Range<u64>,
        visit: &mut dyn FnMut(u64, Batch) -> Result<bool>,
    ) -> Result<bool> {
        let places = self.chunks_with(&rows);
        let mut goes_on = true;
        // Each piece reads its file's footer again, so neighbours are read as one.
        let are_one = |last: &Placed, next: &Placed| {
            last.file == next.file
                && last.piece.precedes(&next.piece)
                && last.is_skipped == next.is_skipped
        };
        let mut passed = places.start;
        for joined in self.chunks[places].chunk_by(are_one) {
            passed += joined.len();
            let (first, last) = (&joined[0], &joined[joined.len() - 1]);
            let all = first.rows.start..last.rows.end;
            let wanted = all.start.max(rows.start)..all.end.min(rows.end);
            if first.is_skipped {
                worker.advance(length(&wanted))?;
                continue;
            }
            let mut piece = first.piece.clone();
            for chunk in &joined[1..] {
                piece.extend(&chunk.piece);
            }
            let file = self.open(first.file)?;
            self.expect(passed, first.file, &file);
            let mut reached = all.start;
            file.read(&piece, &self.readings_in(&file)?, &worker.budget, |_, batch| {
                let start = reached;
                reached += batch.rows() as u64;
                let own = start.max(wanted.start)..reached.min(wanted.end);
                if !own.is_empty() {
                    worker.advance(length(&own))?;
                    let slice = batch.slice((own.start - start) as usize, length(&own) as usize);
                    goes_on = visit(own.start, slice)?;
                }
                Ok(goes_on && reached < wanted.end)
            })?;
            if !goes_on {
                break;
            }
            let path = file.path.display();
            ensure!(reached >= wanted.end, Input, "{path}: the file changed during the run");
        }
        Ok(goes_on)
    }

    /// Hints that the chunk at `place` may be read after one of this file.
    fn expect(&self, place: usize, at: usize, file: &TableFile) {
        match self.chunks.get(place) {
            Some(next) if next.is_skipped => {}
            Some(next) if next.file == at => file.prefetch(&next.piece, &mut disk::prefetch_room()),
            Some(next) => disk::expect_header(&self.origin.files[next.file].path),
            None => {}
        }
    }

    fn readings_in(&self, file: &TableFile) -> Result<Vec<(usize, As)>> {
        let positions = self.find(file, self.columns.iter().map(|(at, _)| *at))?;
        let mut readings = Vec::new();
        for ((at, how), position) in self.columns.iter().zip(positions) {
            readings.push(match &self.scan.columns[*at].path[..] {
                [] => (position, how.clone()),
                path => (position, As::Field(path.to_vec(), how.clone().into())),
            });
        }
        Ok(readings)
    }
}
