//! Reading a text file as editors and shells save it.

use std::io::Read;
use std::path::Path;

/// Reads UTF-8, or UTF-16 that starts with its mark, and drops the mark. `limit` is a size in bytes with its name.
pub fn read_text(path: &Path, limit: (u64, &str)) -> Result<String, String> {
    let too_large = || format!("it is larger than the limit of {}", limit.1);
    let file = std::fs::File::open(path).map_err(|why| why.to_string())?;
    let size = file.metadata().map_or(0, |about| about.len());
    if size > limit.0 {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(size as usize + 1);
    file.take(limit.0 + 1).read_to_end(&mut bytes).map_err(|why| why.to_string())?;
    if bytes.len() as u64 > limit.0 {
        return Err(too_large());
    }
    let wide = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes[2..].as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| "it is not valid UTF-16 text".to_string())
    };
    match bytes[..] {
        [0xff, 0xfe, ..] => return wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] => return wide(u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, ..] => drop(bytes.drain(..3)),
        _ => (),
    }
    String::from_utf8(bytes).map_err(|why| format!("it is not UTF-8 text, at byte {}", why.utf8_error().valid_up_to()))
}
