//! The bytes of a checkpoint: safetensors, with the record as JSON under one metadata key.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use half::{bf16, f16};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::record::{Record, VERSION};
use crate::data::{FileProblem, write_atomically};

/// The format writes several keys in a random order, which would make equal runs differ.
const KEY: &str = "ferrotile";
/// Far more than the header of any network here needs.
const MAX_HEADER_BYTES: u64 = 1 << 24;
const MAX_FILE_BYTES: u64 = 16 << 30;

/// A tensor on the host, in row-major order.
#[derive(Clone)]
pub(super) struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

pub(super) type Arrays = BTreeMap<String, Array>;

// Tensors are written and summed as they lie in memory.
const _: () = assert!(cfg!(target_endian = "little"));

pub(super) fn write(path: &Path, record: &Record, arrays: &Arrays) -> io::Result<()> {
    let mut record = Record { checksum: 0, ..record.clone() };
    record.checksum = checksum(&serde_json::to_string(&record)?, arrays);
    let metadata = HashMap::from([(KEY.to_owned(), serde_json::to_string(&record)?)]);
    let mut views = Vec::new();
    for (name, Array { shape, values }) in arrays {
        let view = TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values));
        views.push((name, view.map_err(io::Error::other)?));
    }
    let bytes = safetensors::serialize(views, Some(metadata)).map_err(io::Error::other)?;
    write_atomically(path, &[&bytes])
}

/// A file that something else saved has no record.
pub(super) fn read(path: &Path) -> Result<(Option<Record>, Arrays), FileProblem> {
    let bytes = read_bytes(path)?;
    let damaged = |error| FileProblem::Format(format!("it is damaged or cut off ({error})"));
    let (_, header) = SafeTensors::read_metadata(&bytes).map_err(damaged)?;
    let mut arrays = Arrays::new();
    for (name, view) in SafeTensors::deserialize(&bytes).map_err(damaged)?.iter() {
        let array = Array { shape: view.shape().to_vec(), values: widen(name, &view)? };
        arrays.insert(name.to_owned(), array);
    }
    let text = header.metadata().as_ref().and_then(|metadata| metadata.get(KEY));
    let record = text.map(|text| parse_record(text, &arrays)).transpose()?;
    Ok((record, arrays))
}

/// Looks at the start first, so that a large file of another kind is refused unread.
fn read_bytes(path: &Path) -> Result<Vec<u8>, FileProblem> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.by_ref().take(256).read_to_end(&mut bytes)?;
    if let Some(problem) = FileProblem::recognize(&bytes) {
        return Err(problem);
    }
    if bytes.starts_with(b"PK\x03\x04") {
        let advice = "this is a zip archive, as torch.save writes; \
            save the state_dict with safetensors.torch.save_file instead";
        return Err(FileProblem::Format(advice.into()));
    }
    let starts_well = bytes.split_first_chunk().is_some_and(|(&length, header)| {
        u64::from_le_bytes(length) <= MAX_HEADER_BYTES && header.starts_with(b"{")
    });
    if !starts_well {
        return Err(FileProblem::Format("it is not a safetensors file".into()));
    }
    let size = file.metadata()?.len();
    if size > MAX_FILE_BYTES {
        return Err(FileProblem::TooLarge(format!("{size} bytes, of at most {MAX_FILE_BYTES}")));
    }
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn widen(name: &str, view: &TensorView<'_>) -> Result<Vec<f32>, FileProblem> {
    fn each<const N: usize>(bytes: &[u8], convert: impl Fn([u8; N]) -> f32) -> Vec<f32> {
        bytes.as_chunks().0.iter().copied().map(convert).collect()
    }
    match view.dtype() {
        Dtype::F32 => Ok(each(view.data(), f32::from_le_bytes)),
        Dtype::F64 => Ok(each(view.data(), |bytes| f64::from_le_bytes(bytes) as f32)),
        Dtype::F16 => Ok(each(view.data(), |bytes| f16::from_le_bytes(bytes).to_f32())),
        Dtype::BF16 => Ok(each(view.data(), |bytes| bf16::from_le_bytes(bytes).to_f32())),
        other => Err(FileProblem::Format(format!("`{name}` holds {other}, not floating point"))),
    }
}

fn parse_record(text: &str, arrays: &Arrays) -> Result<Record, FileProblem> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    let damaged = |error| FileProblem::Format(format!("its metadata is damaged ({error})"));
    let Versioned { version } = serde_json::from_str(text).map_err(damaged)?;
    if version != VERSION {
        let problem = format!("it has format version {version}, and this build reads {VERSION}");
        return Err(FileProblem::Format(problem));
    }
    let record: Record = serde_json::from_str(text).map_err(damaged)?;
    // The text is summed as it is, since versions of `serde_json` spell some floats differently.
    let zeroed = text.replacen(&format!(r#""checksum":{}"#, record.checksum), r#""checksum":0"#, 1);
    if record.checksum != checksum(&zeroed, arrays) || !record.is_plausible() {
        return Err(FileProblem::Format("it is damaged: its checksum does not match".into()));
    }
    Ok(record)
}

/// Covers the record, and then the name and the values of each tensor in the order of the names.
fn checksum(record: &str, arrays: &Arrays) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(record.as_bytes());
    for (name, array) in arrays {
        crc.update(name.as_bytes());
        crc.update(bytemuck::cast_slice(&array.values));
    }
    crc.sum()
}
