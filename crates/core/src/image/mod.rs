//! Images in prompts.
//!
//! An [`Image`] stands in any text as its [mark](Image::mark), so it passes through templates as words
//! do. The tokenizer turns the mark into the tokens of the image's [`Tile`]s. Each tile has a token
//! id of its own, so that tries and the prefix cache tell images apart as they tell words apart.

mod layout;
mod marks;
mod tile;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use base64::Engine;
use base64::engine::DecodePaddingMode;
use base64::engine::general_purpose::{GeneralPurpose, GeneralPurposeConfig, STANDARD};
use furcate_forest::{Error, ErrorKind, Result};
use imagesize::ImageType;
use sha2::{Digest, Sha256};

pub use self::layout::ImageLayout;
pub use self::marks::{
    Segment, has_marks, replace_marks, segments, with_salt, without_marks, without_secret,
};
pub use self::tile::Tile;

/// The most bytes of an image's file.
pub const MAX_BYTES: usize = 64 << 20;
/// The most pixels of an image.
pub const MAX_PIXELS: usize = 120_000_000;
/// The most images of one prompt.
pub const MAX_COUNT: usize = 256;
/// The most pixels of one prompt's images together. It bounds the time that decoding them takes.
pub const MAX_PROMPT_PIXELS: usize = 10 * MAX_PIXELS;

/// Clients differ in whether they pad.
const ANY_BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// The images that exist, by their digests, so that a mark leads to its image.
static LIVING: Mutex<BTreeMap<[u8; 32], Weak<Content>>> = Mutex::new(BTreeMap::new());

/// A PNG, JPEG, WebP or GIF file whose header has been checked. Clones share it.
#[derive(Clone)]
pub struct Image(Arc<Content>);

struct Content {
    digest: [u8; 32],
    format: &'static str,
    pixel_count: usize,
    source: Mutex<Source>,
}

#[derive(Clone)]
enum Source {
    Memory(Arc<[u8]>),
    /// It is read again when it is needed, so that a folder of images need not fit in memory.
    File(PathBuf),
}

impl Image {
    /// Takes the bytes of a file.
    pub fn from_bytes(bytes: impl Into<Arc<[u8]>>) -> Result<Self> {
        let bytes = bytes.into();
        Self::new(&bytes, Source::Memory(bytes.clone()))
    }

    /// Reads a file, which must then stay as it is while the image is in use.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = read_file(path)?;
        let image = match path.is_file() {
            true => Self::new(&bytes, Source::File(path.to_owned())),
            // A pipe can be read only once.
            false => Self::from_bytes(bytes),
        };
        image.map_err(|error| error.at(path.display()))
    }

    /// Takes the bytes of a file in base64.
    pub fn from_base64(text: &str) -> Result<Self> {
        let digits = Vec::from_iter(text.bytes().filter(|byte| !byte.is_ascii_whitespace()));
        match ANY_BASE64.decode(digits) {
            Ok(bytes) => Self::from_bytes(bytes),
            Err(error) => Err(Error::input(format!("the image is not base64: {error}"))),
        }
    }

    /// Takes a URL such as `data:image/png;base64,…`. No other kind is ever fetched or opened.
    pub fn from_data_url(url: &str) -> Result<Self> {
        match url.split_once(";base64,") {
            Some((start, digits)) if start.starts_with("data:") => Self::from_base64(digits),
            _ => Err(Error::new(
                ErrorKind::Unsupported,
                "no URL is fetched and no file is read; send the image as data:image/png;base64,…",
            )),
        }
    }

    fn new(bytes: &[u8], source: Source) -> Result<Self> {
        let (format, pixel_count) = check_header(bytes)?;
        let digest = Sha256::digest(bytes).into();
        let mut living = lock(&LIVING);
        if let Some(content) = living.get(&digest).and_then(Weak::upgrade) {
            drop(living);
            let mut known_source = lock(&content.source);
            // The older file may be gone by now.
            if let Source::File(_) = *known_source {
                *known_source = source;
            }
            drop(known_source);
            return Ok(Self(content));
        }
        let content = Arc::new(Content {
            digest,
            format,
            pixel_count,
            source: Mutex::new(source),
        });
        living.insert(digest, Arc::downgrade(&content));
        Ok(Self(content))
    }

    /// The image with this digest, unless all its clones were dropped.
    #[doc(hidden)]
    pub fn with_digest(digest: &[u8; 32]) -> Result<Self> {
        let content = lock(&LIVING).get(digest).and_then(Weak::upgrade);
        let message = "an image was dropped before the model read it; keep it until the reply";
        content.map(Self).ok_or_else(|| Error::input(message))
    }

    /// The images whose marks are in `text`, each once.
    #[doc(hidden)]
    pub fn all_in(text: &str) -> Vec<Self> {
        let mut images = BTreeMap::new();
        for segment in segments(text) {
            if let Segment::Image { digest, .. } = segment {
                images.insert(digest, Self::with_digest(&digest));
            }
        }
        images.into_values().flatten().collect()
    }

    /// What stands for it in a text. It holds a secret of this process, so no user can write it.
    ///
    /// A message, a request or an example that is made from such a text keeps the image.
    pub fn mark(&self) -> String {
        marks::mark(&self.0.digest, 0)
    }

    /// `text` for a person to read: each image is its file's name, if it has one.
    #[doc(hidden)]
    pub fn named_in(text: &str) -> Cow<'_, str> {
        replace_marks(text, |digest| {
            let path = Self::with_digest(digest)
                .ok()
                .and_then(|image| image.path());
            let file_name = path.as_deref().and_then(Path::file_name);
            file_name.map_or(marks::name(digest), |name| {
                name.to_string_lossy().into_owned()
            })
        })
    }

    /// The SHA-256 of its bytes.
    pub fn digest(&self) -> [u8; 32] {
        self.0.digest
    }

    /// `png`, `jpeg`, `webp` or `gif`.
    pub fn format(&self) -> &'static str {
        self.0.format
    }

    /// Its width times its height.
    pub(crate) fn pixel_count(&self) -> usize {
        self.0.pixel_count
    }

    /// Its file, if it was opened from one.
    pub fn path(&self) -> Option<PathBuf> {
        match &*lock(&self.0.source) {
            Source::File(path) => Some(path.clone()),
            Source::Memory(_) => None,
        }
    }

    /// The memory that it holds.
    #[doc(hidden)]
    pub fn bytes_in_memory(&self) -> usize {
        match &*lock(&self.0.source) {
            Source::File(_) => 0,
            Source::Memory(bytes) => bytes.len(),
        }
    }

    /// The bytes of its file.
    pub fn bytes(&self) -> Result<Arc<[u8]>> {
        let source = lock(&self.0.source).clone();
        let path = match source {
            Source::Memory(bytes) => return Ok(bytes),
            Source::File(path) => path,
        };
        let bytes = read_file(&path)?;
        if Sha256::digest(&bytes)[..] != self.0.digest {
            return Err(Error::input("the file changed while it was in use").at(path.display()));
        }
        Ok(bytes.into())
    }

    /// Its bytes in base64.
    pub fn to_base64(&self) -> Result<String> {
        Ok(STANDARD.encode(self.bytes()?))
    }

    /// What [`from_data_url`](Self::from_data_url) takes.
    pub fn to_data_url(&self) -> Result<String> {
        let format = self.format();
        Ok(format!("data:image/{format};base64,{}", self.to_base64()?))
    }
}

/// The format, and the number of pixels.
fn check_header(bytes: &[u8]) -> Result<(&'static str, usize)> {
    if bytes.len() > MAX_BYTES {
        let max_mib = MAX_BYTES >> 20;
        let message = format!("the image is larger than {max_mib} MiB; save it smaller");
        return Err(Error::limit(message));
    }
    let other_format = |what: Cow<str>| {
        let message = format!("this is {what}; save it as PNG, JPEG, WebP or GIF");
        Err(Error::input(message))
    };
    let format = match imagesize::image_type(bytes) {
        Ok(ImageType::Png) => "png",
        Ok(ImageType::Jpeg) => "jpeg",
        Ok(ImageType::Webp) => "webp",
        Ok(ImageType::Gif) => "gif",
        Ok(ImageType::Heif(_)) => return other_format("a HEIC or AVIF image".into()),
        Ok(other) => return other_format(format!("a {other:?} image").into()),
        Err(_) => return other_format("no image of a known format".into()),
    };
    let Ok(size) = imagesize::blob_size(bytes) else {
        return Err(Error::input("the image's header is damaged"));
    };
    let pixel_count = size.width.saturating_mul(size.height);
    if pixel_count > MAX_PIXELS {
        return Err(Error::limit(format!(
            "the image has {} by {} pixels, and the limit is {} million; save it smaller",
            size.width,
            size.height,
            MAX_PIXELS / 1_000_000
        )));
    }
    Ok((format, pixel_count))
}

/// Stops one byte past the limit, which is enough to tell that the file is too large.
fn read_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = |file: File| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
    match File::open(path).and_then(read) {
        Ok(_) => Ok(bytes),
        Err(error) => {
            let message = format!("cannot read {}: {error}", path.display());
            Err(Error::new(ErrorKind::Io, message).with_source(error))
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Drop for Content {
    fn drop(&mut self) {
        let mut living = lock(&LIVING);
        // The same bytes may have become a new image in the meantime.
        let entry = living.get(&self.digest);
        if entry.is_some_and(|entry| entry.strong_count() == 0) {
            living.remove(&self.digest);
        }
    }
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl Eq for Image {}

/// A name such as `[image 9f86d081884c7d65]`, which is the same in every process.
impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&marks::name(&self.0.digest))
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
