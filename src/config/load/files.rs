//! The main file, its `.d` folder and includes, merged as Salt merges them.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use salt_proto::target::Glob;
use salt_proto::{Map, Value};

use super::location::Location;
use super::read;
use crate::config::error::Cause;
use crate::config::options::Entry;
use crate::config::{ConfigError, Options, spelling};
use crate::runtime::text;
use crate::yaml::{Merging, parse_yaml_with};

/// Real chains have two or three files.
const MAX_INCLUDE_DEPTH: usize = 16;
/// Files that include each other many times over multiply; real set-ups read dozens.
const MAX_FILES: usize = 10_000;

/// The options of the main file, which may be absent, and of the files that it includes.
pub(super) fn load(location: &Location) -> Result<Options, ConfigError> {
    let Location { dir, role, main, .. } = location;
    let mut options = if is_absent(main) {
        fs::read_dir(dir).map_err(|error| {
            let message = format!("cannot open the configuration folder: {error}");
            ConfigError::in_file(dir, io::Error::new(error.kind(), message))
        })?;
        Options::default()
    } else {
        read_options(main)?
    };

    options.main_file = std::path::absolute(main).ok().map(Arc::from);
    options.folder = std::path::absolute(dir).ok().map(Arc::from);

    // Even if the main file is elsewhere, Salt looks for its includes in the folder.
    let main = dir.join(role);
    let default = options.read("default_include", read::texts)?;
    let default = default.unwrap_or_else(|| vec![format!("{role}.d/*.conf")]);
    let explicit = options.read("include", read::texts)?.unwrap_or_default();
    let mut includes = Includes { chain: Vec::new(), files_read: 0 };
    options.entries.extend(includes.load(&main, &default, false)?.entries);
    options.entries.extend(includes.load(&main, &explicit, true)?.entries);
    Ok(options)
}

/// A dangling link is not absent. Its file was meant to be read, so it must cause an error.
pub(super) fn is_absent(file: &Path) -> bool {
    file.symlink_metadata().is_err_and(|error| is_not_found(&error))
}

fn is_not_found(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// A file of `name: value` lines, whose numbers keep the text that was typed.
pub(super) fn read_map(file: &Path) -> Result<Map, ConfigError> {
    let invalid = |message: String| ConfigError::in_file(file, Cause::Invalid(message));
    let text = text::read(file).map_err(|error| ConfigError::in_file(file, error))?;
    text::check_indents(&text).map_err(invalid)?;
    match parse_yaml_with(&text, spelling::keep)
        .map_err(|error| ConfigError::in_file(file, error))?
    {
        Value::Nil => Ok(Map::new()),
        Value::Map(map) => Ok(map),
        _ => Err(invalid("expected lines of `name: value`, with a space after the colon".into())),
    }
}

fn read_options(path: &Path) -> Result<Options, ConfigError> {
    let file: Arc<Path> = path.into();
    let mut entries = BTreeMap::new();
    for (name, value) in read_map(path)? {
        let name = name.as_str().map_or_else(|| name.to_string(), str::to_owned);
        // Such a name looks right, yet would be ignored as unknown.
        if name.contains(|c: char| !c.is_ascii() && !c.is_alphanumeric()) {
            let cause = "the name has an invisible or typographic character; type it again";
            return Err(ConfigError::in_option(Some(path), &name, Cause::Invalid(cause.into())));
        }
        entries.insert(name, Entry::new(value, Some(file.clone())));
    }
    Ok(Options { entries, ..Options::default() })
}

struct Includes {
    chain: Vec<PathBuf>,
    files_read: usize,
}

impl Includes {
    fn load(
        &mut self,
        from: &Path,
        patterns: &[String],
        warn: bool,
    ) -> Result<Options, ConfigError> {
        let mut merged = Options::default();
        for pattern in patterns {
            let files = expand(from.parent().unwrap_or(from), pattern)?;
            if warn && files.is_empty() {
                tracing::warn!(file = %from.display(), pattern, "`include` matches no file");
            }
            for file in files {
                for (name, mut entry) in self.load_file(from, &file)?.entries {
                    if let Some(mut earlier) = merged.entries.remove(&name) {
                        Merging { maps: true, lists: true }
                            .merge_value(&mut earlier.typed, entry.typed);
                        entry = Entry::new(earlier.typed, entry.file);
                    }
                    merged.entries.insert(name, entry);
                }
            }
        }
        Ok(merged)
    }

    fn load_file(&mut self, from: &Path, file: &Path) -> Result<Options, ConfigError> {
        let real = file.canonicalize().map_err(|error| ConfigError::in_file(file, error))?;
        let refuse = |cause| ConfigError::in_option(Some(from), "include", Cause::Invalid(cause));
        self.files_read += 1;
        if self.chain.contains(&real) {
            return Err(refuse(format!("{} ends up including itself", file.display())));
        } else if self.chain.len() == MAX_INCLUDE_DEPTH {
            return Err(refuse(format!("includes nest more than {MAX_INCLUDE_DEPTH} deep")));
        } else if self.files_read > MAX_FILES {
            return Err(refuse(format!("more than {MAX_FILES} files are included")));
        }
        let mut options = read_options(file)?;
        let patterns = options.read("include", read::texts)?.unwrap_or_default();
        self.chain.push(real);
        options.entries.extend(self.load(file, &patterns, true)?.entries);
        self.chain.pop();
        Ok(options)
    }
}

/// The files that a pattern names, sorted.
fn expand(base: &Path, pattern: &str) -> Result<Vec<PathBuf>, ConfigError> {
    let mut paths = expand_wildcards(base, pattern)?;
    paths.retain(|path| !is_absent(path) && !path.is_dir());
    Ok(paths)
}

/// The paths that a pattern names, sorted, which need not exist. Wildcards in `base` are literal.
pub(crate) fn expand_wildcards(base: &Path, pattern: &str) -> Result<Vec<PathBuf>, ConfigError> {
    let (base, pattern) = match (pattern.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => (home, rest),
        _ => (base.to_owned(), pattern),
    };
    let mut paths = vec![base];
    for component in Path::new(pattern).components() {
        match wildcard(component) {
            None => paths.iter_mut().for_each(|path| path.push(component)),
            Some(wildcard) => {
                let matches = paths.iter().map(|dir| match children(dir, wildcard) {
                    Err(error) if is_not_found(&error) => Ok(Vec::new()),
                    listing => listing.map_err(|error| ConfigError::in_file(dir, error)),
                });
                paths = matches.collect::<Result<Vec<_>, _>>()?.concat();
            }
        }
    }
    paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(paths)
}

fn wildcard(component: Component<'_>) -> Option<&str> {
    let Component::Normal(name) = component else { return None };
    name.to_str().filter(|name| name.contains(['*', '?', '[']))
}

/// As in a shell, hidden files match only a wildcard that starts with a dot.
fn children(dir: &Path, wildcard: &str) -> io::Result<Vec<PathBuf>> {
    let glob = Glob::new(wildcard);
    let mut paths = Vec::new();
    for entry in fs::read_dir(dir)? {
        let name = entry?.file_name();
        let text = name.to_string_lossy();
        if glob.matches(&text) && (wildcard.starts_with('.') || !text.starts_with('.')) {
            paths.push(dir.join(&name));
        }
    }
    Ok(paths)
}
