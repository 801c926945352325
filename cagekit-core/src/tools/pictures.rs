//! Prepares a sandbox's image for a model.
//!
//! A model's API refuses a whole conversation that has a damaged or oversized image in it, and
//! goes on refusing it at every later turn. So each image is decoded here first, and scaled to fit.

use std::io::Cursor;

use image::codecs::png::{CompressionType, FilterType, PngEncoder};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};
use tokio::sync::Semaphore;

use crate::{Error, Result};

/// The largest image file that is read.
pub(super) const MAX_IMAGE_FILE_BYTES: usize = 32 << 20;
/// The most memory that an image's pixels may take.
const MAX_DECODED_BYTES: u64 = 128 << 20;
/// The longest side that the major APIs all accept, however many images a request has.
const MAX_SIDE: u32 = 2000;
/// The largest PNG that is below 5 MB in base64, which is the lowest of their limits.
const MAX_PNG_BYTES: usize = 3_700_000;

const FORMATS: [ImageFormat; 4] =
    [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::Gif, ImageFormat::WebP];

/// An image that a model's API will accept.
#[derive(Debug)]
pub struct Picture {
    /// The image, as PNG.
    pub png: Vec<u8>,
    /// The width and the height of the original.
    pub original_size: (u32, u32),
    /// The width and the height of `png`.
    pub size: (u32, u32),
}

impl Picture {
    /// Whether a file that starts with these bytes is a PNG, JPEG, GIF or WebP image.
    pub fn is_image(head: &[u8]) -> bool {
        image::guess_format(head).is_ok_and(|format| FORMATS.contains(&format))
    }

    /// Decodes an image file, and scales it down if it is large.
    pub async fn from_file(bytes: Vec<u8>) -> Result<Self> {
        // The limit on pixels bounds the host's memory only if few images are decoded at once.
        static DECODERS: Semaphore = Semaphore::const_new(2);
        let permit = DECODERS.acquire().await;
        let decode = move || {
            let _permit = permit;
            convert(bytes)
        };
        // A decoder's panic ends only that task.
        let reason = match tokio::task::spawn_blocking(decode).await {
            Ok(Ok(picture)) => return Ok(picture),
            Ok(Err(ImageError::Limits(_))) => "its pixels take over 128 MiB".to_owned(),
            Ok(Err(error)) => crate::text::quoted(&error.to_string()),
            Err(_) => "it is damaged".to_owned(),
        };
        let cause = format!("the image cannot be shown: {reason}");
        Err(Error::invalid_argument(cause, "save it again as a small PNG, with a command"))
    }

    /// Gives the image's size for a result's text, such as `800x600`.
    pub fn describe_size(&self) -> String {
        let (width, height) = self.original_size;
        if self.size == self.original_size {
            format!("{width}x{height}")
        } else {
            format!("{width}x{height}, shown at {}x{}", self.size.0, self.size.1)
        }
    }
}

fn convert(bytes: Vec<u8>) -> Result<Picture, ImageError> {
    let format = image::guess_format(&bytes)?;
    let mut limits = Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    let mut reader = ImageReader::with_format(Cursor::new(&bytes), format);
    reader.limits(limits.clone());
    let mut decoder = reader.into_decoder()?;
    limits.reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);

    let original_size = (image.width(), image.height());
    let longest_side = image.width().max(image.height());
    let is_ready = format == ImageFormat::Png && orientation == Orientation::NoTransforms;
    if is_ready && longest_side <= MAX_SIDE && bytes.len() <= MAX_PNG_BYTES {
        return Ok(Picture { png: bytes, original_size, size: original_size });
    }

    let mut side = longest_side.min(MAX_SIDE);
    loop {
        let scaled = image.thumbnail(side, side);
        let mut png = Vec::new();
        let encoder =
            PngEncoder::new_with_quality(&mut png, CompressionType::Fast, FilterType::Adaptive);
        scaled.write_with_encoder(encoder)?;
        if png.len() <= MAX_PNG_BYTES {
            return Ok(Picture { png, original_size, size: (scaled.width(), scaled.height()) });
        }
        side = side * 3 / 4;
    }
}
