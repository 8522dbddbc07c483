//! Reads a picture of a digit and frames it as MNIST's are framed.

mod frame;
mod plane;

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};

use self::plane::Plane;
use super::dataset::checked_size;
use super::{DataError, FileProblem};

const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_PIXELS: u64 = 1 << 27;
/// Larger pictures are averaged down to about this side before they are examined.
const WORKING_SIDE: usize = 640;

/// Reads a PNG or JPEG of one digit, of any size and either polarity, as `height` × `width` pixels
/// of light ink on black, scaled and centred as in MNIST. A light-on-black picture that already has
/// that size is taken as it is.
///
/// # Errors
/// If the file is no PNG or JPEG, is damaged, has more than 2²⁷ pixels, or is blank.
pub fn read_digit(
    path: impl AsRef<Path>,
    height: usize,
    width: usize,
) -> Result<Vec<u8>, DataError> {
    let path = path.as_ref();
    checked_size(1, height, width).map_err(DataError::Inconsistent)?;
    let picture = decode(path).map_err(|problem| problem.at(path))?;
    frame::frame(&to_grey(picture), height, width)
        .ok_or_else(|| FileProblem::Format("the picture is blank".to_owned()).at(path))
}

fn decode(path: &Path) -> Result<DynamicImage, FileProblem> {
    let mut bytes = Vec::new();
    let file = File::open(path)?;
    (&file).take(256).read_to_end(&mut bytes)?;
    let format = match image::guess_format(&bytes) {
        Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg)) => format,
        _ => {
            let other = || FileProblem::Format("not a PNG or JPEG picture".to_owned());
            return Err(FileProblem::recognize(&bytes).unwrap_or_else(other));
        }
    };
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(FileProblem::TooLarge(format!("the limit is {MAX_FILE_BYTES} bytes")));
    }
    // The JPEG decoder fills missing rows with grey rather than fail.
    if format == ImageFormat::Jpeg && !jpeg_is_whole(&bytes) {
        return Err(ends_early());
    }
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(Limits::default());
    let mut decoder = reader.into_decoder().map_err(describe)?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MAX_PIXELS {
        let reason = format!("{width}x{height} pixels are past the limit of {MAX_PIXELS}");
        return Err(FileProblem::TooLarge(reason));
    }
    let orientation = decoder.orientation().map_err(describe)?;
    let mut picture = DynamicImage::from_decoder(decoder).map_err(describe)?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

/// Whether the end marker follows the picture's first scan.
fn jpeg_is_whole(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
    // Segments are skipped by their lengths, as one may hold a thumbnail with its own markers.
    let mut rest = &bytes[2..];
    while let [0xff, marker, high, low, ..] = *rest
        && marker != START_OF_SCAN
    {
        let length =
            if marker == 0xff { 1 } else { 2 + usize::from(u16::from_be_bytes([high, low])) };
        rest = rest.get(length..).unwrap_or_default();
    }
    rest.windows(2).any(|pair| pair == END_OF_IMAGE)
}

fn ends_early() -> FileProblem {
    FileProblem::CutOff("the picture ends early".to_owned())
}

fn describe(error: ImageError) -> FileProblem {
    match error {
        // The bytes are in memory, so reading fails only at their end.
        ImageError::IoError(_) => ends_early(),
        ImageError::Limits(error) => FileProblem::TooLarge(error.to_string()),
        other => FileProblem::Format(format!("the picture is damaged: {other}")),
    }
}

/// Brightness from 0 to 255. What is transparent takes the shade that contrasts with the rest.
fn to_grey(picture: DynamicImage) -> Plane {
    let (height, width) = (picture.height() as usize, picture.width() as usize);
    let grey_alpha = picture.into_luma_alpha8().into_raw();
    let pixels = grey_alpha.as_chunks::<2>().0;
    let (light, cover) = pixels.iter().fold((0, 0), |(light, cover), &[grey, alpha]| {
        (light + u64::from(grey) * u64::from(alpha), cover + u64::from(alpha))
    });
    // Mostly opaque, it is a sheet with clear corners; otherwise it is ink on nothing.
    let is_sheet = cover > 128 * pixels.len() as u64;
    let backdrop = if (light > 128 * cover) == is_sheet { 255.0 } else { 0.0 };
    let step = height.max(width).div_ceil(WORKING_SIDE);
    Plane::from_fn(height.div_ceil(step), width.div_ceil(step), |row, column| {
        let rows = row * step..height.min((row + 1) * step);
        let columns = column * step..width.min((column + 1) * step);
        let count = (rows.len() * columns.len()) as f32;
        let block = rows.flat_map(|y| &pixels[y * width..][columns.clone()]);
        let shade = |&[grey, alpha]: &[u8; 2]| {
            backdrop + (f32::from(grey) - backdrop) * (f32::from(alpha) / 255.0)
        };
        block.map(shade).sum::<f32>() / count
    })
}
