//! Where symbolic links lead. Everything here blocks.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use salt_proto::Excerpt;

/// More than any system follows in one path, so that only a loop reaches it.
const MAX_HOPS: usize = 255;

/// The error for a path that exists only by way of a link out of its root.
pub(crate) fn leads_out(path: &str) -> io::Error {
    io::Error::other(format!(
        "the link {} leads out of its root; set `fileserver_followsymlinks: true` to follow it",
        Excerpt::of(path)
    ))
}

/// An absolute path with its links resolved. Unlike [`fs::canonicalize`], this also tells where a
/// dangling link points.
pub(super) fn real_path(path: &Path) -> PathBuf {
    let (mut real, mut rest, mut hops) = (PathBuf::new(), path.to_owned(), 0);
    loop {
        let mut steps = rest.components();
        let Some(step) = steps.next() else { return real };
        take_step(&mut real, step);
        rest = steps.as_path().to_owned();
        if hops < MAX_HOPS
            && let Ok(target) = fs::read_link(&real)
        {
            hops += 1;
            real.pop();
            rest = target.join(rest);
        }
    }
}

/// Whether Salt reports a link as a link. Otherwise it is listed as if it were its target.
///
/// Salt reports those that stay in their root. It resolves a target that starts with `..` from the
/// link itself instead of from its folder, and so takes some that leave for ones that stay.
pub(super) fn is_reported(real_root: &Path, link: &Path, target: &str) -> bool {
    let base = if target.starts_with("..") { link } else { crate::runtime::disk::parent(link) };
    let mut normalized = PathBuf::new();
    base.join(target).components().for_each(|step| take_step(&mut normalized, step));
    let end = real_path(&normalized);
    end.strip_prefix(real_root).is_ok_and(|inside| !inside.to_string_lossy().starts_with(".."))
}

fn take_step(path: &mut PathBuf, step: Component<'_>) {
    match step {
        Component::CurDir => {}
        Component::ParentDir => _ = path.pop(),
        step => path.push(step),
    }
}
