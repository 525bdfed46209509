//! The module `match`, which says whether a target includes this minion.

use salt_proto::target::{Subject, TargetError};
use salt_proto::{Arguments, Target, Value};

use super::lookup::{self, with_merged};
use super::signature::{Answer, Optional, Signature, invalid};
use crate::Failure;
use crate::config::one_or_more;
use crate::minion::Context;
use crate::minion::jobs::unsupported;

functions! {
    "match.glob" "TGT [minion_id]: Says whether a glob matches the id." => |job, it| by_id(job, it, "glob");
    "match.list" "TGT [minion_id]: Says whether a list has the id." => |job, it| by_id(job, it, "list");
    "match.pcre" "TGT [minion_id]: Says whether a regular expression matches the id." => |job, it| by_id(job, it, "pcre");
    "match.compound" "TGT [minion_id]: Says whether a compound target matches." => |job, it| by_id(job, it, "compound");
    "match.grain" "TGT [delimiter]: Says whether a glob matches a grain." => |job, it| by_data(job, it, "grain");
    "match.grain_pcre" "TGT [delimiter]: Says whether a regular expression matches a grain." => |job, it| by_data(job, it, "grain_pcre");
    "match.pillar" "TGT [delimiter]: Says whether a glob matches a part of the pillar." => |job, it| by_data(job, it, "pillar");
    "match.pillar_pcre" "TGT [delimiter]: Says whether a regular expression matches a part of the pillar." => |job, it| by_data(job, it, "pillar_pcre");
    "match.ipcidr" "TGT: Says whether the minion has an address in a network." => ipcidr;
    "match.filter_by" "LOOKUP [tgt_type] [minion_id] [merge] [merge_lists] [default]: Picks the entry of the first target that matches." => filter_by;
    "match.search_by" "LOOKUP [tgt_type] [minion_id]: Lists the entries that have a target that matches." => search_by;
    "match.ifelse" "[TGT VALUE]... DEFAULT: Picks the value after the first target that matches." => if_else;
}

/// How to read targets, and whom to judge.
struct Judge<'a> {
    job: &'a Context,
    kind: String,
    id: Option<String>,
    delimiter: Option<String>,
}

impl<'a> Judge<'a> {
    fn new(job: &'a Context, kind: Option<Value>, id: Option<Value>) -> Self {
        // Salt takes the name of its Python function here.
        let kind = kind.text().map_or("compound".into(), |kind| kind.replace("list_", "list"));
        Self { job, kind, id: id.text().filter(|id| !id.is_empty()), delimiter: None }
    }

    /// As in Salt, a malformed target matches nothing.
    fn matches(&self, target: &Value) -> Result<bool, Failure> {
        let (config, grains, pillar) =
            (self.job.session().config(), self.job.grains(), self.job.pillar());
        let subject = Subject::new(self.id.as_deref().unwrap_or(config.id.as_str()));
        let target = Target::from_wire(target, &self.kind, self.delimiter.as_deref());
        match target.and_then(|target| target.compile(&config.nodegroups)) {
            Ok(matcher) => matcher
                .try_matches(&subject.grains(&grains).pillar(&pillar))
                .ok_or_else(|| "the target takes too much work".into()),
            Err(TargetError::Unsupported(target, _)) => {
                Err(unsupported(format!("the target {target}")))
            }
            Err(error @ (TargetError::UnknownType(_) | TargetError::TooComplex(_))) => {
                Err(error.into())
            }
            Err(_) => Ok(false),
        }
    }

    /// The value of the first target that matches.
    fn choose(
        &self,
        choices: impl IntoIterator<Item = (Value, Value)>,
        [merge, lists]: [Option<Value>; 2],
    ) -> Result<Option<Value>, Failure> {
        for (target, choice) in choices {
            if self.matches(&target)? {
                return with_merged(choice, merge, lists.is_true()).map(Some);
            }
        }
        Ok(None)
    }
}

async fn by_id(job: Context, arguments: Arguments, kind: &str) -> Answer {
    let ([target], [id]) = arguments.bind(["tgt"], ["minion_id"])?;
    Ok(Judge::new(&job, Some(kind.into()), id).matches(&target)?.into())
}

async fn by_data(job: Context, arguments: Arguments, kind: &str) -> Answer {
    let ([target], [delimiter]) = arguments.bind(["tgt"], ["delimiter"])?;
    let judge = Judge { delimiter: delimiter.text(), ..Judge::new(&job, Some(kind.into()), None) };
    Ok(judge.matches(&target)?.into())
}

async fn ipcidr(job: Context, arguments: Arguments) -> Answer {
    let ([target], []) = arguments.bind(["tgt"], [])?;
    Ok(Judge::new(&job, Some("ipcidr".into()), None).matches(&target)?.into())
}

async fn filter_by(job: Context, arguments: Arguments) -> Answer {
    let ([choices], [kind, id, merge, lists, default]) =
        arguments.bind(["lookup"], ["tgt_type", "minion_id", "merge", "merge_lists", "default"])?;
    let choices = lookup::map(choices, "lookup")?;
    let default = lookup::entry(&choices, &default.unwrap_or("default".into()));
    Ok(Judge::new(&job, kind, id).choose(choices, [merge, lists])?.unwrap_or(default))
}

async fn search_by(job: Context, arguments: Arguments) -> Answer {
    let ([choices], [kind, id]) = arguments.bind(["lookup"], ["tgt_type", "minion_id"])?;
    let (judge, mut found) = (Judge::new(&job, kind, id), Vec::new());
    for (name, targets) in lookup::map(choices, "lookup")? {
        for target in one_or_more(&targets) {
            found.extend(judge.matches(target)?.then(|| name.clone()));
        }
    }
    Ok(Some(found).filter(|found| !found.is_empty()).into())
}

async fn if_else(job: Context, mut arguments: Arguments) -> Answer {
    let [kind, id, merge, lists] =
        arguments.take_keywords(["tgt_type", "minion_id", "merge", "merge_lists"]);
    let values = arguments.into_positional()?;
    let (pairs, [default]) = values.as_chunks() else {
        return Err(invalid("there must be an odd number of them"));
    };
    let choices = pairs.iter().cloned().filter_map(|[target, choice]: [Value; 2]| match target {
        Value::Bool(is_chosen) => is_chosen.then(|| ("*".into(), choice)),
        _ => Some((target, choice)),
    });
    Ok(Judge::new(&job, kind, id)
        .choose(choices, [merge, lists])?
        .unwrap_or_else(|| default.clone()))
}
