//! Decodes an image as a person sees it: turned by its EXIF tag, and on white where it is transparent.

use std::fmt::Display;
use std::io::Cursor;

use furcate_core::image::MAX_PIXELS;
use furcate_core::{Error, Result};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits};

use crate::pixels::{Pixels, Size};

/// 16-bit RGBA.
const MAX_PIXEL_BYTES: usize = 8;
const JPEG_MARKER: u8 = 0xff;
const JPEG_START_OF_SCAN: u8 = 0xda;
const JPEG_END: [u8; 2] = [JPEG_MARKER, 0xd9];

/// Of an animation, this gives the first frame.
pub(crate) fn decode(bytes: &[u8]) -> Result<Pixels> {
    let reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format();
    let mut reader = reader.map_err(damaged)?;
    if reader.format() == Some(ImageFormat::Jpeg) && is_cut_off_jpeg(bytes) {
        return Err(damaged("its end is missing"));
    }
    let mut limits = Limits::default();
    limits.max_alloc = Some((MAX_PIXELS * MAX_PIXEL_BYTES) as u64);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    // A file can have a second header, which differs from the one that was checked.
    if !(1..=MAX_PIXELS as u64).contains(&(u64::from(width) * u64::from(height))) {
        return Err(damaged(format_args!("it has {width} by {height} pixels")));
    }
    let orientation = decoder.orientation().map_err(damaged)?;
    let mut image = DynamicImage::from_decoder(decoder).map_err(damaged)?;
    image.apply_orientation(orientation);

    let size = Size {
        width: image.width() as usize,
        height: image.height() as usize,
    };
    let bytes = if image.color().has_alpha() {
        let image = image.into_rgba8();
        let pixels = image.pixels().map(|pixel| on_white(pixel.0));
        Vec::from_iter(pixels).into_flattened()
    } else {
        image.into_rgb8().into_raw()
    };
    Ok(Pixels { size, bytes })
}

fn on_white([red, green, blue, alpha]: [u8; 4]) -> [u8; 3] {
    const FULL: u32 = u8::MAX as u32;
    let alpha = u32::from(alpha);
    let blend = |value: u8| (u32::from(value) * alpha + FULL * (FULL - alpha) + FULL / 2) / FULL;
    [red, green, blue].map(|value| blend(value) as u8)
}

/// The decoder would fill the rest of such a file with grey, and say nothing.
///
/// The segments before the scan are skipped, because a thumbnail among them has an end of its own.
fn is_cut_off_jpeg(bytes: &[u8]) -> bool {
    let mut rest = &bytes[2..];
    while let [JPEG_MARKER, kind, high, low, ..] = *rest
        && kind != JPEG_START_OF_SCAN
        && kind != JPEG_MARKER
    {
        let length = usize::from(u16::from_be_bytes([high, low]));
        rest = rest.get(2 + length..).unwrap_or_default();
    }
    !rest.windows(JPEG_END.len()).any(|pair| pair == JPEG_END)
}

fn damaged(cause: impl Display) -> Error {
    Error::input(format!("the image is damaged: {cause}"))
}
