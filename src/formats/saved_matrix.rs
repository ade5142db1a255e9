//! One matrix of floats, as `torch.save` writes it.

use std::io::{self, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::partition::Pickle;
use crate::error::Result;
use crate::table::tensor::TensorType;

/// `fill` writes the elements of all `rows`.
pub fn write_matrix(
    out: &mut dyn Write,
    row: &TensorType,
    rows: u64,
    fill: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let mut pickle = Pickle::default();
    pickle.ops(&[Pickle::PROTOCOL_2]).tensor(0, row.element, &row.full_shape(rows));
    pickle.ops(&[Pickle::STOP]);
    let options = SimpleFileOptions::DEFAULT.compression_method(CompressionMethod::Stored);
    let mut zip = ZipWriter::new_stream(out);
    for (name, bytes) in
        [("data.pkl", &pickle.0[..]), ("byteorder", b"little"), ("version", b"3\n")]
    {
        zip.start_file(format!("matrix/{name}"), options).map_err(io::Error::from)?;
        zip.write_all(bytes)?;
    }
    zip.start_file("matrix/data/0", options).map_err(io::Error::from)?;
    fill(&mut zip)?;
    zip.finish().map_err(io::Error::from)?;
    Ok(())
}
