//! One line as its fields.

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};

pub struct Splitter {
    parser: Reader,
    delimiter: u8,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Splitter {
    pub fn new(delimiter: u8) -> Self {
        let parser = ReaderBuilder::new().delimiter(delimiter).build();
        Self { parser, delimiter, bytes: Vec::new(), ends: Vec::new() }
    }

    /// The fields, without quotes or the blanks around them. A run of spaces is one delimiter.
    pub fn split(&mut self, line: &[u8]) -> Result<Vec<&[u8]>, String> {
        if memchr::memchr_iter(b'"', line).count() % 2 == 1 {
            return Err("a quote is not closed".to_owned());
        }
        self.bytes.resize(line.len() + 1, 0);
        self.ends.resize(memchr::memchr_iter(self.delimiter, line).count() + 2, 0);
        self.parser.reset();
        let (_, _, bytes, ends) = self.parser.read_record(line, &mut self.bytes, &mut self.ends);
        let (end, _, _, last) =
            self.parser.read_record(&[], &mut self.bytes[bytes..], &mut self.ends[ends..]);
        let count = if end == ReadRecordResult::Record { ends + last } else { 0 };
        let mut start = 0;
        let field =
            |end: &usize| self.bytes[std::mem::replace(&mut start, *end)..*end].trim_ascii();
        let fields = self.ends[..count].iter().map(field);
        Ok(fields.filter(|field| self.delimiter != b' ' || !field.is_empty()).collect())
    }
}
