//! Reading a text file as editors and shells save it.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

/// The largest file of some kind that is read.
#[derive(Clone, Copy)]
pub struct SizeLimit {
    /// The size.
    pub bytes: u64,
    /// For messages, as in "1 MiB for a config".
    pub in_words: &'static str,
}

/// Reads UTF-8, or UTF-16 that starts with its byte order mark, and drops the mark.
pub fn read_text(path: &Path, limit: SizeLimit) -> Result<String, String> {
    let too_large = || format!("it is larger than the limit of {}", limit.in_words);
    let file = std::fs::File::open(path).map_err(|why| why.to_string())?;
    let size = file.metadata().map_or(0, |about| about.len());
    if size > limit.bytes {
        return Err(too_large());
    }
    // A pipe or a device has no size, so the read has the limit too.
    let mut bytes = Vec::with_capacity(size as usize + 1);
    file.take(limit.bytes + 1).read_to_end(&mut bytes).map_err(|why| why.to_string())?;
    if bytes.len() as u64 > limit.bytes {
        return Err(too_large());
    }
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(format!("it is not {} text; save it as UTF-8", encoding.name()));
    }
    if let Cow::Owned(converted) = text {
        return Ok(converted);
    }
    // The text is the bytes after the mark. Keeping those spares a copy of up to a gigabyte.
    let mark_length = bytes.len() - text.len();
    bytes.drain(..mark_length);
    String::from_utf8(bytes).map_err(|why| why.to_string())
}
