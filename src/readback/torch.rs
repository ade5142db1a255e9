//! A parser for the files of `torch.save`: a zip archive of tensors, which a pickle names.

use std::io::{BufReader, Read};
use std::path::Path;

use zip::{CompressionMethod, ZipArchive};

use super::pickle::{Id, Pickled};
use super::stored::Stored;
use crate::disk::{self, SeekableInput};
use crate::error::{InFile, Result, ensure, error};
use crate::table::tensor::Element;

/// A type takes about 300 bytes of the pickle.
const LARGEST_RECORD: u64 = 16 << 20;

/// A tensor that is all of one storage.
pub struct Described {
    record: String,
    element: Element,
    shape: Vec<u64>,
}

pub fn describe(pickled: &Pickled, id: Id) -> Option<Described> {
    let (&[storage, offset, size, stride, _, _], _) =
        pickled.made_by(id, "torch._utils._rebuild_tensor_v2")?
    else {
        return None;
    };
    let &[_, class, key, device, count] = pickled.persistent(storage)? else { return None };
    let element = match pickled.global(class)? {
        "torch.ByteStorage" => Element::Uint8,
        "torch.CharStorage" => Element::Int8,
        "torch.ShortStorage" => Element::Int16,
        "torch.IntStorage" => Element::Int32,
        "torch.LongStorage" => Element::Int64,
        "torch.HalfStorage" => Element::Float16,
        "torch.FloatStorage" => Element::Float32,
        "torch.DoubleStorage" => Element::Float64,
        _ => return None,
    };
    let integers = |tuple: Id| -> Option<Vec<u64>> {
        pickled.tuple(tuple)?.iter().map(|&id| pickled.integer(id)).collect()
    };
    let (mut shape, strides) = (integers(size)?, integers(stride)?);
    let mut elements = 1u64;
    let mut is_whole = shape.len() == strides.len() && pickled.integer(offset)? == 0;
    for (&length, &stride) in shape.iter().zip(&strides).rev() {
        is_whole &= stride == elements;
        elements = elements.checked_mul(length)?;
    }
    if shape.is_empty() {
        shape.push(1);
    }
    let record = format!("data/{}", pickled.text(key)?);
    (is_whole && elements == pickled.integer(count)? && pickled.text(device)? == "cpu")
        .then_some(Described { record, element, shape })
}

/// An open zip archive that `torch.save` wrote.
pub struct Archive<'a> {
    path: &'a Path,
    file_bytes: u64,
    zip: ZipArchive<BufReader<SeekableInput>>,
    /// PyTorch takes it from the first record.
    folder: String,
}

impl<'a> Archive<'a> {
    pub fn open(path: &'a Path) -> Result<Self> {
        let (file, file_bytes) = disk::open(path)?;
        let reader = BufReader::new(file.seekable(file_bytes));
        let mut zip = ZipArchive::new(reader).reading(path)?;
        let first = zip.by_index_raw(0).reading(path)?.name_raw().to_vec();
        let first = String::from_utf8(first).reading(path)?;
        let folder = first.split('/').next().unwrap_or_default().to_owned();
        Ok(Self { path, file_bytes, zip, folder })
    }

    /// Checks its CRC too.
    fn read(&mut self, record: &str) -> Result<Vec<u8>> {
        let entry = self.zip.by_name(&format!("{}/{record}", self.folder)).reading(self.path)?;
        let mut bytes = Vec::new();
        entry.take(LARGEST_RECORD).read_to_end(&mut bytes).reading(self.path)?;
        Ok(bytes)
    }

    /// None if it is not as shuffle and PyTorch write it.
    pub fn pickled(&mut self) -> Result<Option<Pickled>> {
        // PyTorch began to record the order of bytes in 2.1.
        let has_order = self.zip.index_for_name(&format!("{}/byteorder", self.folder)).is_some();
        let is_little = !has_order || self.read("byteorder")? == b"little";
        let is_known = self.read("version")? == b"3\n" && is_little;
        Ok(Pickled::read(&self.read("data.pkl")?).filter(|_| is_known))
    }

    pub fn number(&mut self, tensor: &Described) -> Result<Option<u64>> {
        let bytes = self.read(&tensor.record)?.try_into().ok();
        Ok(bytes.filter(|_| tensor.element == Element::Int64).map(u64::from_le_bytes))
    }

    /// Where it lies, and its CRC.
    pub fn locate(&mut self, tensor: &Described) -> Result<(Stored, u32)> {
        let name = format!("{}/{}", self.folder, tensor.record);
        let entry = self.zip.by_name(&name).reading(self.path)?;
        let stored = Stored {
            path: self.path.to_owned(),
            file_bytes: self.file_bytes,
            offset: entry.data_start().unwrap_or(u64::MAX),
            element: tensor.element,
            shape: tensor.shape.clone(),
        };
        let bytes = stored.bytes();
        ensure!(
            entry.compression() == CompressionMethod::Stored
                && bytes.end <= self.file_bytes
                && bytes.end - bytes.start == entry.size(),
            Input,
            "{}: the record `{}` does not hold just its elements",
            self.path.display(),
            tensor.record
        );
        Ok((stored, entry.crc32()))
    }
}

/// The vectors of `node_mapping.pt` or `edge_mapping.pt`, in the order of their types.
pub fn id_mapping(path: &Path) -> Result<Vec<Stored>> {
    let mut archive = Archive::open(path)?;
    let vectors = archive.pickled()?.and_then(|pickled| {
        let ids = pickled.values(pickled.root).unwrap_or(vec![pickled.root]);
        ids.into_iter().map(|id| describe(&pickled, id)).collect::<Option<Vec<_>>>()
    });
    let foreign = || error!(Input, "{}: not a map of ids that shuffle wrote", path.display());
    vectors.ok_or_else(foreign)?.iter().map(|vector| Ok(archive.locate(vector)?.0)).collect()
}

/// The one matrix that a file holds.
pub fn saved_matrix(path: &Path) -> Result<Stored> {
    let mut archive = Archive::open(path)?;
    let matrix = archive.pickled()?.and_then(|pickled| describe(&pickled, pickled.root));
    let other =
        || error!(Input, "{}: expected one whole matrix, saved from the CPU", path.display());
    Ok(archive.locate(&matrix.filter(|matrix| matrix.shape.len() == 2).ok_or_else(other)?)?.0)
}
