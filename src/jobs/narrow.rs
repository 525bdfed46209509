//! Writing a target that only some of its minions match.

use salt_proto::python::is_space;
use salt_proto::target::Nodegroups;
use salt_proto::{MinionId, Target, Value};

use super::Selection;

/// A list of more ids than this is not repeated with each part of a job, or for each of its minions,
/// since the cost would grow with the square of the fleet.
const MAX_REPEATED_IDS: usize = 256;

/// Empties a long list, for [`or_list_of`] to fill in.
pub(crate) fn drop_long_list(target: &mut Target) {
    if target.listed().is_some_and(|ids| ids.len() > MAX_REPEATED_IDS) {
        *target = Target::list([""; 0]);
    }
}

/// The target to show for the part of a job that goes to these minions.
pub(crate) fn or_list_of<'a>(
    target: &Target,
    minions: impl IntoIterator<Item = &'a MinionId>,
) -> Target {
    if target.listed().is_some_and(<[_]>::is_empty) {
        Target::list(minions)
    } else {
        target.clone()
    }
}

/// Whether the master knows for certain who matches.
pub(crate) fn is_by_id(target: &Target) -> bool {
    matches!(target.tgt_type(), "glob" | "list" | "pcre")
}

/// A target that nobody outside the selection matches.
///
/// Grains and pillar may have changed since the master saw them, so where it can, it leaves each
/// minion to check the original target too. Where it cannot, the uncertain minions are left out.
/// `below_syndics` are further ids, which this master does not know.
pub(crate) fn to_selection(
    target: &Target,
    selection: &mut Selection,
    below_syndics: &[MinionId],
) -> Target {
    let expected: Vec<_> = selection.expected().chain(below_syndics).cloned().collect();
    if is_by_id(target) {
        return Target::list(expected);
    }
    let combined = combine(target, &["and"], &expected);
    combined.filter(|it| it.compile(&Nodegroups::default()).is_ok()).unwrap_or_else(|| {
        selection.uncertain.clear();
        Target::list(&selection.matched)
    })
}

/// A target that only these ids can match, for a client that does not know the master's minions.
#[cfg(unix)]
pub(crate) fn to_ids(
    target: &Target,
    ids: &std::collections::BTreeSet<MinionId>,
) -> Result<Target, super::PublishError> {
    let matcher = target.compile(&Nodegroups::default())?;
    let is_possible = |id: &&MinionId| !is_by_id(target) || matcher.may_match(id.as_str());
    let possible: Vec<_> = ids.iter().filter(is_possible).cloned().collect();
    if possible.is_empty() {
        return Err(super::PublishError::NoMatch);
    }
    let narrowed = if is_by_id(target) {
        Some(Target::list(&possible))
    } else {
        combine(target, &["and"], &possible)
    };
    narrowed
        .ok_or_else(|| super::PublishError::unsendable("no target can say both its own and `only`"))
}

/// The compound target `( target ) operator L@ids`.
///
/// Access rules rely on this. No part of a user's target may become a word of its own where minions
/// split the text, nor close the bracket around it.
pub(crate) fn combine(target: &Target, operator: &[&str], ids: &[MinionId]) -> Option<Target> {
    let mut words = vec!["(".to_owned()];
    words.extend(as_words(target)?);
    words.extend([")"].iter().chain(operator).map(|word| word.to_string()));
    words.push(list_word(ids.iter().map(MinionId::as_str))?);
    if words.iter().any(|word| word.contains(is_space)) {
        return Target::from_wire(&Value::from_iter(words), "compound", None).ok();
    }
    Some(Target::compound(words.join(" ")))
}

/// A target as words of a compound one.
fn as_words(target: &Target) -> Option<Vec<String>> {
    if let Some(ids) = target.listed() {
        return Some(vec![list_word(ids.iter().map(String::as_str))?]);
    }
    let (tgt, delimiter) = (target.tgt(), target.delimiter().unwrap_or_default());
    let text = tgt.as_str()?;
    let is_plain = !text.contains('@') && !["and", "or", "not", "(", ")", ""].contains(&text);
    let word = match target.tgt_type() {
        "compound" => {
            let words = text.split(is_space).filter(|word| !word.is_empty());
            let step = |depth: usize, word| match word {
                "(" => Some(depth + 1),
                ")" => depth.checked_sub(1),
                _ => Some(depth),
            };
            let is_balanced = words.clone().try_fold(0, step) == Some(0);
            return is_balanced.then(|| words.map(str::to_owned).collect());
        }
        "glob" if is_plain => text.to_owned(),
        "pcre" => format!("E@{text}"),
        "ipcidr" => format!("S@{text}"),
        "pillar_pcre" => format!("J@{text}"),
        _ if delimiter.chars().count() > 1 => return None,
        "grain" => format!("G{delimiter}@{text}"),
        "grain_pcre" => format!("P{delimiter}@{text}"),
        "pillar" => format!("I{delimiter}@{text}"),
        _ => return None,
    };
    Some(vec![word])
}

/// `None` if an id has a comma, since its parts could be other minions' ids.
fn list_word<'a>(ids: impl Iterator<Item = &'a str>) -> Option<String> {
    let ids: Vec<_> = ids.collect();
    (!ids.iter().any(|id| id.contains(','))).then(|| format!("L@{}", ids.join(",")))
}
