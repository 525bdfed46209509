//! The filters and tests of Jinja and Salt.

mod data;
mod encoding;
mod json;
mod lists;
mod network;
mod numbers;
mod regex;
mod strings;
mod table;
mod tests;
mod yaml;

use std::collections::HashMap;
use std::sync::LazyLock;

use salt_proto::Excerpt;

pub(super) use data::traverse;
pub(super) use strings::wrap;
pub(super) use yaml::double_quoted;

use super::error::{Result, invalid, lacking};
use super::python::{Args, Generator, Key, Optional, Value};
use super::runtime::{reserve, step};
use super::text::operation;
use lists::Path;
use table::{Filter, Table};
use tests::{property, relation};

/// The filters that Salt has and we do not.
const UNSUPPORTED: &str = "check_whitelist_blacklist combinations combinations_with_replacement \
    compare_dicts compare_lists compress date_format dns_check exactly_n_true exactly_one_true \
    file_hashsum filter_by_networks from_entries gen_mac get_uid hmac hmac_compute http_query \
    human_to_bytes is_bin_file is_empty is_text_file json_decode_dict json_decode_list \
    json_encode_dict json_encode_list json_query list_files mac_str_to_bytes mysql_to_dict \
    network_hosts network_size path_join permutations product rand_str random_hash random_sample \
    random_shuffle random_str strftime to_bytes to_camelcase to_entries to_snake_case urlize \
    which xml zip_longest";

/// The filters that apply another filter or a test by its name.
const HIGHER_ORDER: Table = &[
    ("map", map),
    ("select", |value, args| Ok(select(value, args, false, true))),
    ("reject", |value, args| Ok(select(value, args, false, false))),
    ("selectattr", |value, args| Ok(select(value, args, true, true))),
    ("rejectattr", |value, args| Ok(select(value, args, true, false))),
];

static FILTERS: LazyLock<HashMap<&str, Filter>> = LazyLock::new(|| {
    let of_jinja = [lists::FILTERS, numbers::FILTERS, strings::FILTERS, HIGHER_ORDER];
    let of_salt = [data::FILTERS, encoding::FILTERS, network::FILTERS, regex::FILTERS];
    let serializers = [json::FILTERS, yaml::FILTERS];
    of_jinja.into_iter().chain(of_salt).chain(serializers).flatten().copied().collect()
});

/// Fails if Salt has no such filter.
pub(super) fn check_filter(name: &str) -> Result<()> {
    match FILTERS.contains_key(name) || UNSUPPORTED.split(' ').any(|known| known == name) {
        true => Ok(()),
        false => Err(invalid(format!("there is no filter {}", Excerpt::of(name)))),
    }
}

pub(super) fn apply(name: &str, value: Value, args: Args) -> Result<Value> {
    step()?;
    match FILTERS.get(name) {
        Some(filter) => operation(|| filter(value, args)).map_err(|error| error.within(name)),
        None => check_filter(name).and(Err(lacking(format!("the filter `{name}`")))),
    }
}

/// Fails if Salt has no such test.
pub(super) fn check_test(name: &str) -> Result<()> {
    match matches!(name, "match" | "filter" | "test")
        || property(name).is_some()
        || relation(name).is_some()
    {
        true => Ok(()),
        false => Err(invalid(format!("there is no test {}", Excerpt::of(name)))),
    }
}

pub(super) fn test(name: &str, value: &Value, args: Args) -> Result<bool> {
    check_test(name)?;
    let result = operation(|| match (property(name), relation(name)) {
        (Some(property), _) => args.none().and_then(|()| property(value)),
        (_, Some((parameter, relation))) => {
            args.required([parameter]).and_then(|[other]| relation(value, &other))
        }
        _ if name == "filter" => args.none().and_then(|()| is_name(value, check_filter)),
        _ if name == "test" => args.none().and_then(|()| is_name(value, check_test)),
        _ => regex::find(value, args, true).map(|found| !found.is_none()),
    });
    result.map_err(|error| error.within(name))
}

fn is_name(value: &Value, check: fn(&str) -> Result<()>) -> Result<bool> {
    Key::of(value)?;
    Ok(value.read().is_ok_and(|name| check(name).is_ok()))
}

fn map(value: Value, mut args: Args) -> Result<Value> {
    Ok(Generator::lazy(move || {
        if !value.is_true()? {
            return Ok(Box::new(std::iter::empty()));
        }
        if let Some(name) = args.shift() {
            let filter =
                move |item: Result<Value>| apply(name.text()?.peek(), item?, charged_copy(&args)?);
            return Ok(Box::new(value.iter()?.map(filter)));
        }
        let ([attribute], [default]) = args.bind(["attribute"], ["default"])?;
        let path = Path::new(Some(attribute).given(), default.given())?;
        Ok(Box::new(value.iter()?.map(move |item| operation(|| path.follow(&item?)))))
    }))
}

fn charged_copy(args: &Args) -> Result<Args> {
    reserve((args.positional.len() + args.named.len()) * size_of::<Value>()).map(|()| args.clone())
}

fn select(value: Value, mut args: Args, by_attribute: bool, wanted: bool) -> Value {
    Generator::lazy(move || {
        if !value.is_true()? {
            return Ok(Box::new(std::iter::empty()));
        }
        let attribute =
            by_attribute.then(|| args.shift().ok_or_else(|| invalid("the attribute is missing")));
        let (path, name) = (Path::new(attribute.transpose()?.given(), None)?, args.shift());
        let select = move |item: Result<Value>| {
            let item = item?;
            let passes = match &name {
                Some(name) => {
                    test(name.text()?.peek(), &path.follow(&item)?, charged_copy(&args)?)?
                }
                None => path.follow(&item)?.is_true()?,
            };
            Ok((passes == wanted).then_some(item))
        };
        Ok(Box::new(value.iter()?.map(select).filter_map(Result::transpose)))
    })
}
