//! Text files as people save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Far above any configuration, key or pillar file; stops a path that names a device or a disk image.
const MAX_FILE_BYTES: u64 = 32 << 20;

/// Bytes that are not text in an encoding that can be told for certain.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum TextError {
    #[error(
        "line {0} is not UTF-8 (a legacy encoding such as Windows-1252?); save the file as UTF-8"
    )]
    NotUtf8(usize),
    #[error("the file starts as {0} but is cut short or mixes encodings; save it as UTF-8")]
    Broken(&'static str),
    #[error("line {0} holds a NUL byte: the file is not text, or mixes UTF-8 and UTF-16")]
    Nul(usize),
}

#[derive(Clone, Copy)]
enum Order {
    Little,
    Big,
}

/// Decodes UTF-8, UTF-16 or UTF-32 to text with `\n` line ends and no byte-order mark.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, TextError> {
    let text = match bytes {
        [0xff, 0xfe, 0, 0, ..] => utf32(bytes, Order::Little)?,
        [0, 0, 0xfe, 0xff, ..] => utf32(bytes, Order::Big)?,
        // Without a mark, UTF-16 shows by the zero half of a first character below U+0100.
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(bytes, Order::Little)?,
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(bytes, Order::Big)?,
        _ => utf8(bytes)?,
    };
    let text = tidy(text);
    match text.split_once('\0') {
        Some((before, _)) => Err(TextError::Nul(last_line(before.as_bytes()))),
        None => Ok(text),
    }
}

/// Reads and [`decode`]s a file. Blocks. The error does not name the path.
pub(crate) fn read(path: impl AsRef<Path>) -> io::Result<String> {
    read_open(File::open(path)?)
}

/// [`read`], for a file that is open already.
pub(crate) fn read_open(file: File) -> io::Result<String> {
    // The file may be a private key: allocate once, and leave no stray copy.
    let size = file.metadata()?.len().min(MAX_FILE_BYTES);
    let mut bytes = zeroize::Zeroizing::new(Vec::with_capacity(size as usize + 1));
    if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        let message = format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    decode(&bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

fn utf8(bytes: &[u8]) -> Result<String, TextError> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
        TextError::NotUtf8(last_line(bytes.get(..error.valid_up_to()).unwrap_or_default()))
    })
}

fn utf16(bytes: &[u8], order: Order) -> Result<String, TextError> {
    let (units, rest) = bytes.as_chunks();
    let units = units.iter().map(|&unit| match order {
        Order::Little => u16::from_le_bytes(unit),
        Order::Big => u16::from_be_bytes(unit),
    });
    let text = char::decode_utf16(units).collect::<Result<String, _>>().ok();
    text.filter(|_| rest.is_empty()).ok_or(TextError::Broken("UTF-16"))
}

fn utf32(bytes: &[u8], order: Order) -> Result<String, TextError> {
    let (units, rest) = bytes.as_chunks();
    let chars = units.iter().map(|&unit| match order {
        Order::Little => char::from_u32(u32::from_le_bytes(unit)),
        Order::Big => char::from_u32(u32::from_be_bytes(unit)),
    });
    chars.collect::<Option<String>>().filter(|_| rest.is_empty()).ok_or(TextError::Broken("UTF-32"))
}

/// Unifies line ends, and drops the marks that start a file or, in joined files, a line.
fn tidy(text: String) -> String {
    if !text.contains(['\r', '\u{feff}']) {
        return text;
    }
    let text = zeroize::Zeroizing::new(text);
    let mut tidied = String::with_capacity(text.len());
    let mut previous = '\n';
    for c in text.chars() {
        match (previous, c) {
            ('\n' | '\r', '\u{feff}') => continue,
            ('\r', '\n') => {}
            (_, '\r') => tidied.push('\n'),
            _ => tidied.push(c),
        }
        previous = c;
    }
    tidied
}

fn last_line(text: &[u8]) -> usize {
    text.split(|&byte| byte == b'\n').count()
}

pub(crate) const NO_BREAK_SPACES: [char; 3] = ['\u{a0}', '\u{2007}', '\u{202f}'];

/// Refuses text pasted from a web page, whose blanks YAML would make part of a new top-level name.
pub(crate) fn check_indents(yaml: &str) -> Result<(), String> {
    match yaml.lines().position(|line| line.starts_with(NO_BREAK_SPACES)) {
        Some(at) => Err(format!("line {}: indented with a no-break space; use plain ones", at + 1)),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "id: žluť 🦀\n\nb: 2\n";

    fn encodings(text: &str) -> Vec<Vec<u8>> {
        let marked = format!("\u{feff}{text}");
        let mut all = vec![
            marked.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect(),
            marked.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect(),
        ];
        for text in [text, &marked] {
            all.push(text.as_bytes().to_vec());
            all.push(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
            all.push(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
        }
        all
    }

    #[test]
    fn every_unicode_encoding_and_line_end_gives_the_same_text() {
        for line_end in ["\n", "\r\n", "\r"] {
            for bytes in encodings(&TEXT.replace('\n', line_end)) {
                assert_eq!(decode(&bytes).as_deref(), Ok(TEXT), "{bytes:?}");
            }
        }
    }

    #[test]
    fn marks_left_by_joining_files_are_dropped() {
        assert_eq!(decode("\u{feff}\u{feff}a\r\n\u{feff}b".as_bytes()).unwrap(), "a\nb");
    }

    #[test]
    fn other_bytes_are_refused_with_the_cause() {
        assert_eq!(decode(b"a: 1\nb: caf\xe9\n"), Err(TextError::NotUtf8(2)));
        assert_eq!(decode(b"\xff\xfea\0b"), Err(TextError::Broken("UTF-16")));
        assert_eq!(decode(b"a: 1\nb\0:\0"), Err(TextError::Nul(2)));
    }

    #[test]
    fn an_oversized_file_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_FILE_BYTES + 1).unwrap();
        assert_eq!(read(file.path()).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
    }
}
