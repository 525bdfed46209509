//! Checking the paths that peers send, and explaining errors about them.

use std::io;
use std::path::{Component, Path};

use salt_proto::Excerpt;

/// The longest path that systems take. It also bounds the work of the patterns that hide files.
pub(crate) const MAX_PATH_BYTES: usize = 4096;

/// Whether the text names one entry of a folder, on this system.
pub(crate) fn is_file_name(name: &str) -> bool {
    let mut components = Path::new(name).components();
    matches!(components.next(), Some(Component::Normal(first)) if first == name)
        && !name.contains('\0')
        && !(cfg!(windows) && name.contains(':'))
}

/// A path from a peer without its `.` and empty steps, unless it is absolute, empty or has `..`.
pub(crate) fn relative(path: &str) -> Option<String> {
    let steps: Vec<_> = path.split('/').filter(|step| !matches!(*step, "" | ".")).collect();
    let is_inside = !path.starts_with('/') && steps.iter().all(|step| is_file_name(step));
    (is_inside && !steps.is_empty()).then(|| steps.join("/"))
}

/// Whether the error says that nothing is there, as opposed to that it could not be read.
pub(super) fn is_absence(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound};
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename) || is_loop(error)
}

/// Whether the system gave up following links.
#[cfg(unix)]
pub(super) fn is_loop(error: &io::Error) -> bool {
    rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::LOOP)
}

#[cfg(not(unix))]
pub(super) fn is_loop(_: &io::Error) -> bool {
    false
}

/// Adds the path, of which a peer may have chosen a part.
pub(crate) fn about(path: &Path, error: &io::Error) -> io::Error {
    let path = Excerpt::of(path.as_os_str().as_encoded_bytes());
    io::Error::new(error.kind(), format!("{path}: {error}"))
}
