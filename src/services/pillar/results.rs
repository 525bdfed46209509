//! Whole pillars, each given again for as long as its request and all that it read stay the same.

use std::sync::Arc;

use salt_proto::commands::PillarRequest;
use salt_proto::msgpack::{self, Style};
use salt_proto::{Map, MinionId, Packed, Value};

use super::cache::{Cache, Digest, pack_exactly};
use super::inputs::{Answers, Input, Inputs};
use super::tree::Tree;
use crate::services::Roots;
use crate::services::memo::Memo;

/// Pillars of 20 KB for about 5,000 minions.
const MAX_BYTES: usize = 128 << 20;
/// About the memory of one answer, besides its names.
const ANSWER_BYTES: usize = 128;

#[derive(Debug)]
pub(super) struct Results(Memo<Digest, Arc<Kept>>);

struct Kept {
    pillar: Packed,
    answers: Box<[Answer]>,
}

/// What was looked up in an environment, and the digest of what was found.
type Answer = ((String, Input), Option<Digest>);

impl Default for Results {
    fn default() -> Self {
        Self(Memo::new(MAX_BYTES))
    }
}

/// Names all of a request that a compilation reads. `None` if it cannot be packed.
pub(super) fn key(minion: &MinionId, request: &PillarRequest) -> Option<Digest> {
    let PillarRequest { grains, saltenv, pillarenv, pillar_override, ext, .. } = request;
    let rest =
        vec![minion.into(), saltenv.as_ref().into(), pillarenv.as_ref().into(), ext.clone().into()];
    let mut packed = Vec::new();
    msgpack::pack_into(&mut packed, &Value::List(rest), Style::Bin).ok()?;
    for map in [grains, pillar_override] {
        msgpack::pack_map_into(&mut packed, map, Style::Bin).ok()?;
    }
    Some(Digest::of(&[&packed]))
}

impl Results {
    /// Asks the files every question again, and gives the pillar only if all answers are the same.
    /// Blocks.
    pub(super) fn get(&self, key: Digest, roots: &Roots, cache: &Arc<Cache>) -> Option<Map> {
        let (kept, now) = (self.0.get(&key)?, Arc::<Inputs>::default());
        for of_one in kept.answers.chunk_by(|((a, _), _), ((b, _), _)| a == b) {
            let ((saltenv, _), _) = of_one.first()?;
            let tree = Tree::open(roots, saltenv, cache, &now).ok()?;
            of_one.iter().for_each(|((_, input), _)| tree.ask(input));
        }
        let is_current = now.take()?.iter().eq(kept.answers.iter().map(|(input, it)| (input, it)));
        is_current.then(|| kept.pillar.unpack().into_map())?
    }

    pub(super) fn keep(&self, key: Digest, pillar: &Value, answers: Answers) {
        let Some(pillar) = pack_exactly(pillar) else { return };
        let names = |(saltenv, input): &(String, Input)| match input {
            Input::Exists(path) | Input::Content(path) => saltenv.len() + path.len(),
            Input::Roots | Input::Names => saltenv.len(),
        };
        let bytes = pillar.len() + answers.keys().map(|it| ANSWER_BYTES + names(it)).sum::<usize>();
        self.0.insert(
            key,
            Arc::new(Kept { pillar, answers: answers.into_iter().collect() }),
            bytes,
        );
    }
}
