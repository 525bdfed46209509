//! The methods of lists, tuples and dictionaries.

use std::rc::Rc;

use super::super::error::{Result, invalid, unsupported};
use super::super::runtime::reserve;
use super::{Args, Dict, Flavor, Optional, Value, View, sorted};

pub(super) const LIST_METHODS: &str =
    "append clear copy count extend index insert pop remove reverse sort";
const DICT_METHODS: &str =
    "get items keys values update clear copy fromkeys pop popitem setdefault";

pub(super) fn dict_method(dict: &Dict, name: &str) -> Option<&'static str> {
    let of_ordered = || find_word("move_to_end", name).filter(|_| dict.flavor == Flavor::Ordered);
    find_word(DICT_METHODS, name).or_else(of_ordered)
}

pub(super) fn call_on_dict(dict: &Rc<Dict>, method: &str, args: Args) -> Result<Value> {
    let view = |args: Args, part| args.none().map(|()| Value::View(Rc::clone(dict), part));
    match method {
        "keys" => view(args, View::Keys),
        "values" => view(args, View::Values),
        "items" => view(args, View::Items),
        "get" => {
            let ([key], [default]) = args.bind([""], [""])?;
            Ok(dict.get(&key)?.or(default).into())
        }
        "update" => dict.update(args).map(|()| Value::None),
        "clear" => args.none().and_then(|()| dict.remove_all()).map(|()| Value::None),
        "copy" => args.none().and(Dict::of(dict.copied_flavor(), dict.entries()?)).map(Value::Dict),
        "fromkeys" => {
            let ([keys], [value]) = args.bind([""], [""])?;
            let entries = keys.to_vec()?.into_iter().map(|key| (key, value.clone().into()));
            Dict::of(dict.copied_flavor(), entries).map(Value::Dict)
        }
        "pop" => {
            let ([key], [default]) = args.bind([""], [""])?;
            dict.remove(&key)?.or(default).ok_or_else(|| invalid("the key is missing"))
        }
        "popitem" if dict.flavor != Flavor::Ordered => {
            args.none()?;
            let (key, value) =
                dict.pop_last()?.ok_or_else(|| invalid("the dictionary is empty"))?;
            Ok(Value::tuple(vec![key, value]))
        }
        "setdefault" => {
            let ([key], [default]) = args.bind([""], [""])?;
            let value = dict.get(&key)?.or(default).unwrap_or_default();
            dict.insert(key, value.clone()).map(|()| value)
        }
        _ => Err(unsupported("this method")),
    }
}

pub(super) fn call_on_list(list: &Value, method: &str, args: Args) -> Result<Value> {
    let Value::Seq(seq) = list else { return Err(list.is_not("a list")) };
    if matches!(method, "insert" | "remove" | "reverse") {
        reserve(seq.len() * size_of::<usize>())?;
    }
    match method {
        "count" => {
            let [wanted] = args.required([""])?;
            let count = |count, item: &Value| Ok(count + usize::from(item.matches_item(&wanted)?));
            return seq.to_vec()?.iter().try_fold(0, count).map(Value::from);
        }
        "index" => {
            let ([wanted], [start, stop]) = args.bind([""], ["", ""])?;
            let start = start.map_or(Ok(0), |at| clamped(&at, seq.len()))?;
            let stop = stop.map_or(Ok(seq.len()), |at| clamped(&at, seq.len()))?;
            return find(list, &wanted, start..stop).map(Value::from);
        }
        "copy" => return args.none().and(seq.to_vec()).map(Value::list),
        "pop" => {
            let [index] = args.optional([""])?;
            let at = position(index.map_or(Ok(-1), |index| index.index())?.into(), seq.len());
            let at = at.ok_or_else(|| invalid("the list has no such item"))?;
            reserve((seq.len() - at) * size_of::<usize>())?;
            return Ok(seq.items.borrow_mut().remove(at));
        }
        "append" => args.required([""]).map(|[item]| seq.push(item))?,
        "extend" => {
            let [more] = args.required([""])?;
            more.to_vec()?.into_iter().for_each(|item| seq.push(item));
        }
        "insert" => {
            let [index, item] = args.required(["", ""])?;
            let at = clamped(&index, seq.len())?;
            reserve(size_of::<Value>())?;
            seq.items.borrow_mut().insert(at, item);
        }
        "remove" => {
            let [wanted] = args.required([""])?;
            let at = find(list, &wanted, 0..seq.len())?;
            seq.items.borrow_mut().remove(at);
        }
        "clear" => args.none().map(|()| drop(seq.items.take()))?,
        "reverse" => args.none().map(|()| seq.items.borrow_mut().reverse())?,
        _ => seq.items.replace(sort(seq.to_vec()?, args)?).clear(),
    }
    Ok(Value::None)
}

fn sort(items: Vec<Value>, mut args: Args) -> Result<Vec<Value>> {
    let (key, reverse) = (args.take("key"), args.take("reverse"));
    args.none()?;
    let reverse = reverse.map_or(Ok(0), |reverse| reverse.index())? != 0;
    sorted(items, reverse, |item| match key.given() {
        Some(key) => key.call(Args::of([item.clone()])),
        None => Ok(item.clone()),
    })
}

/// Clamps an index to the sequence's length, as Python does for the bounds of a slice.
fn clamped(index: &Value, length: usize) -> Result<usize> {
    let (index, length) = (index.index()?, length as i64);
    Ok((if index < 0 { index + length } else { index }).clamp(0, length) as usize)
}

fn find(list: &Value, wanted: &Value, within: std::ops::Range<usize>) -> Result<usize> {
    for (index, item) in list.iter()?.enumerate().take(within.end) {
        let item = item?;
        if index >= within.start && item.matches_item(wanted)? {
            return Ok(index);
        }
    }
    Err(invalid("the item is not in the list"))
}

impl Dict {
    /// Takes what `dict()` takes: a dictionary or pairs, and named values.
    pub(crate) fn update(&self, mut args: Args) -> Result<()> {
        let named = std::mem::take(&mut args.named);
        match args.optional([""])? {
            [None] => {}
            [Some(Value::Dict(other))] => {
                other
                    .entries()?
                    .into_iter()
                    .try_for_each(|(key, value)| self.insert(key, value))?;
            }
            [Some(pairs)] => {
                for pair in pairs.defined()?.iter()? {
                    let [key, value] = pair?.unpack()?;
                    self.insert(key, value)?;
                }
            }
        }
        named.into_iter().try_for_each(|(name, value)| self.insert(name.into(), value))
    }
}

pub(super) fn find_word(words: &'static str, name: &str) -> Option<&'static str> {
    words.split(' ').find(|word| *word == name)
}

/// The position that a possibly negative index means in a sequence of this length.
pub(super) fn position(index: i128, length: usize) -> Option<usize> {
    let index = if index < 0 { index + length as i128 } else { index };
    usize::try_from(index).ok().filter(|index| *index < length)
}
