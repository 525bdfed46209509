//! Text files as people save them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use zeroize::Zeroizing;

/// Far above any configuration, key or pillar file; stops a path that names a device or a disk image.
const MAX_FILE_BYTES: u64 = 32 << 20;

/// Bytes that are not text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum TextError {
    #[error(
        "line {0} is not {1} (a legacy encoding such as Windows-1252?); save the file as UTF-8"
    )]
    Malformed(usize, &'static str),
    #[error("line {0} holds a NUL (UTF-16 without a byte-order mark?); save the file as UTF-8")]
    Nul(usize),
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark, to text with `\n` line ends and no mark.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, TextError> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = tidy(text.into_owned());
    let line_of = |c| text.split('\n').position(|line| line.contains(c)).map(|index| index + 1);
    match (line_of('\0'), is_malformed) {
        (Some(line), _) => Err(TextError::Nul(line)),
        (None, true) => {
            let line = line_of(char::REPLACEMENT_CHARACTER).unwrap_or(1);
            Err(TextError::Malformed(line, encoding.name()))
        }
        (None, false) => Ok(text),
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
    let mut bytes = Zeroizing::new(Vec::with_capacity(size as usize + 1));
    if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
        let message = format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    decode(&bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

/// Reads a file of the system's, such as `/etc/hosts`, whose comments may be in any encoding: a
/// stray byte spoils only its own word. Any failure but the file's absence is logged. Blocks.
pub(crate) fn read_lossy(path: impl AsRef<Path>) -> Option<String> {
    let path = path.as_ref();
    let warn = |error: &io::Error| tracing::warn!(file = %path.display(), %error, "cannot read");
    let bytes = crate::runtime::disk::if_found(fs::read(path)).inspect_err(warn).ok()??;
    Some(tidy(encoding_rs::UTF_8.decode(&bytes).0.into_owned()))
}

/// Unifies line ends, and drops the marks that joining files leaves at the start of a line.
fn tidy(text: String) -> String {
    if !text.contains(['\r', '\u{feff}']) {
        return text;
    }
    let text = Zeroizing::new(text);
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

    fn encodings(text: &str) -> [Vec<u8>; 4] {
        let marked = format!("\u{feff}{text}");
        [
            text.into(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            marked.into(),
        ]
    }

    #[test]
    fn a_byte_order_mark_and_any_line_end_give_the_same_text() {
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
        assert_eq!(decode(b"a: 1\nb: caf\xe9\n"), Err(TextError::Malformed(2, "UTF-8")));
        assert_eq!(decode(b"\xff\xfea\0b"), Err(TextError::Malformed(1, "UTF-16LE")));
        assert_eq!(decode(b"a: 1\nb\0:\0"), Err(TextError::Nul(2)));
        assert_eq!(decode(b"\xff\xfe\0\0a\0\0\0"), Err(TextError::Nul(1)));
    }

    #[test]
    fn an_oversized_file_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_FILE_BYTES + 1).unwrap();
        assert_eq!(read(file.path()).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
    }
}
