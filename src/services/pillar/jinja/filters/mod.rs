//! The filters and tests of Jinja and Salt.

mod data;
mod encoding;
mod json;
mod lists;
mod network;
mod numbers;
mod regex;
mod strings;
mod tests;
mod yaml;

use std::collections::HashMap;
use std::sync::LazyLock;

use salt_proto::Excerpt;

pub(super) use data::traverse;
pub(super) use strings::wrap;
pub(super) use tests::{check_test, test};
pub(super) use yaml::double_quoted;

use super::error::{Result, invalid, unsupported};
use super::python::{Args, Value};
use super::runtime::step;
use super::text::operation;

type Filter = fn(Value, Args) -> Result<Value>;
type Table = &'static [(&'static str, Filter)];

/// The filters that Salt has and we do not.
const UNSUPPORTED: &str = "check_whitelist_blacklist combinations combinations_with_replacement \
    compare_dicts compare_lists compress date_format dns_check exactly_n_true exactly_one_true \
    file_hashsum filter_by_networks from_entries gen_mac get_uid hmac hmac_compute http_query \
    human_to_bytes is_bin_file is_empty is_text_file json_decode_dict json_decode_list \
    json_encode_dict json_encode_list json_query list_files mac_str_to_bytes mysql_to_dict \
    network_hosts network_size path_join permutations product rand_str random_hash random_sample \
    random_shuffle random_str strftime to_bytes to_camelcase to_entries to_snake_case urlize \
    which xml zip_longest";

static FILTERS: LazyLock<HashMap<&str, Filter>> = LazyLock::new(|| {
    let of_jinja = [lists::FILTERS, numbers::FILTERS, strings::FILTERS];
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
        None => check_filter(name).and(Err(unsupported(format!("the filter `{name}`")))),
    }
}

/// An argument for which Python takes a float, or even any value, as long as it needs none.
fn whole_number(value: &Value) -> Result<i64> {
    value.defined()?.index().map_err(|_| unsupported(format!("{} for a count", value.type_name())))
}
