//! This host's name in the fleet.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use salt_proto::{MinionId, Value};

use super::location::Location;
use super::paths::Root;
use super::{files, host_name, read};
use crate::config::error::Cause;
use crate::config::{ConfigError, Options};
use crate::runtime::text;

/// Where Salt keeps a detected id, under `root_dir`, whatever the configuration folder.
const ID_FILE: &str = "/etc/salt/minion_id";

pub(super) fn master_id(options: &Options, root: &Root) -> Result<String, ConfigError> {
    if let Some(id) = configured(options)? {
        return Ok(with_domain(options, id)?.to_string());
    }
    let id = match saved(options, &[root.resolve(ID_FILE)])? {
        Some(id) => with_domain(options, id)?,
        None => with_domain_unless_address(options, detected(options)?)?,
    };
    Ok(format!("{id}_master"))
}

pub(super) fn minion_id(
    options: &Options,
    root: &Root,
    Location { dir, is_read_only, .. }: &Location,
) -> Result<MinionId, ConfigError> {
    let files = [root.resolve(ID_FILE), dir.join("minion_id")];
    if let Some(id) = configured(options)? {
        return with_domain(options, id);
    } else if let Some(id) = saved(options, &files)? {
        return with_domain(options, id);
    }
    let id = detected(options)?;
    // Saved, so that renaming the host does not rename the minion.
    if caches(options)?
        && !is_read_only
        && let Some(file) = files.iter().find(|file| file.parent().is_some_and(Path::is_dir))
        && let Err(error) = fs::write(file, id.as_str())
    {
        tracing::warn!(file = %file.display(), %error, "cannot save the detected minion id");
    }
    with_domain_unless_address(options, id)
}

fn caches(options: &Options) -> Result<bool, ConfigError> {
    Ok(options.read("minion_id_caching", read::flag)?.unwrap_or(true))
}

fn configured(options: &Options) -> Result<Option<MinionId>, ConfigError> {
    let id = options.read("id", read::optional_text)?.flatten();
    id.map(|id| checked(options, "id", &id)).transpose()
}

fn checked(options: &Options, name: &str, id: &str) -> Result<MinionId, ConfigError> {
    MinionId::new(id).map_err(|error| options.error(name, Cause::Invalid(error.to_string())))
}

/// The id in the first of the files that has one.
fn saved(options: &Options, files: &[PathBuf]) -> Result<Option<MinionId>, ConfigError> {
    if !caches(options)? {
        return Ok(None);
    }
    files.iter().find_map(|file| saved_in(file).transpose()).transpose()
}

fn saved_in(file: &Path) -> Result<Option<MinionId>, ConfigError> {
    if files::is_absent(file) {
        return Ok(None);
    }
    let text = text::read(file).map_err(|error| ConfigError::in_file(file, error))?;
    let id = text.lines().map(str::trim).find(|line| !line.is_empty());
    let id = id.filter(|&id| id != "localhost").map(MinionId::new).transpose();
    id.map_err(|error| ConfigError::in_file(file, Cause::Invalid(error.to_string())))
}

fn detected(options: &Options) -> Result<MinionId, ConfigError> {
    if options.value("id_function").is_some_and(crate::config::is_set) {
        return Err(options.error("id_function", Cause::Unsupported("set `id` instead")));
    }
    let mut name = host_name::detect();
    if options.read("minion_id_lowercase", read::flag)? == Some(true) {
        name = name.to_lowercase();
    }
    let short = options.read("minion_id_remove_domain", |domain| without_domain(&name, domain))?;
    checked(options, "id", short.unwrap_or(&name))
}

fn without_domain<'a>(name: &'a str, domain: &Value) -> read::Read<&'a str> {
    let mut dots = name.match_indices('.').filter_map(|(at, _)| name.split_at_checked(at));
    let split = match domain {
        Value::Bool(all) => dots.next().filter(|_| *all),
        Value::String(domain) => {
            dots.find(|(_, rest)| rest.trim_start_matches('.').eq_ignore_ascii_case(domain))
        }
        _ => return Err("true, false or a domain"),
    };
    Ok(split.map_or(name, |(short, _)| short))
}

/// Salt leaves a detected address as it is.
fn with_domain_unless_address(options: &Options, id: MinionId) -> Result<MinionId, ConfigError> {
    if id.as_str().parse::<Ipv4Addr>().is_ok() { Ok(id) } else { with_domain(options, id) }
}

fn with_domain(options: &Options, id: MinionId) -> Result<MinionId, ConfigError> {
    let is_complete = |domain: &str| {
        let id = id.as_str();
        id.ends_with(domain) || id.ends_with('.')
    };
    match options.read("append_domain", read::text)? {
        Some(domain) if !is_complete(&domain) => {
            checked(options, "append_domain", &format!("{id}.{domain}"))
        }
        _ => Ok(id),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_domain_or_only_the_named_one_is_removed() {
        let without = |domain: Value| without_domain("web1.dc1.example.org", &domain).unwrap();
        assert_eq!(without(true.into()), "web1");
        assert_eq!(without("Example.org".into()), "web1.dc1");
        assert_eq!(without("ample.org".into()), "web1.dc1.example.org");
        assert_eq!(without(false.into()), "web1.dc1.example.org");
    }
}
