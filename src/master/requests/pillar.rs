//! Sealing pillar for its minion, and remembering the grains that came with the request.

use std::sync::Arc;

use bytes::Bytes;
use salt_crypto::pillar;
use salt_crypto::request::ReplySealer;
use salt_proto::commands::PillarRequest;
use salt_proto::{Map, Value};
use tracing::warn;

use crate::config::is_set;
use crate::master::minions::data::MAX_GRAINS_BYTES;
use crate::master::minions::registry::MinionEntry;
use crate::master::requests::dispatch::{Dispatcher, or_plain_error};
use crate::master::requests::router::Route;
use crate::master::{MasterEvent, MinionData, Raw, Request, Shared};

impl Dispatcher {
    pub(crate) async fn serve_pillar(
        &self,
        route: &Arc<Route>,
        mut request: Request<Raw>,
        sealer: ReplySealer,
        nonce: u64,
    ) -> Bytes {
        let (shared, member) =
            (Arc::clone(&self.master.shared), Arc::clone(&request.origin.member));
        let fields = &mut request.body.fields;
        let mut grains = fields.remove("grains").and_then(Value::into_map).unwrap_or_default();
        // A map can repeat a key, and removing takes them all.
        grains.remove("id");
        grains.insert("id", &member.id);
        fields.insert("grains", grains.clone());
        let overridden =
            ["pillar_override", "ext"].into_iter().any(|name| fields.get(name).is_some_and(is_set));
        // A recording is answered like a retry, but must not bring old grains back.
        let is_new = member.state().replay.note(nonce);
        if is_new {
            shared.heard_from(&member, request.peer());
        }

        let pillar = match self.run(route, request).await {
            Ok(Value::Map(pillar)) => pillar,
            Ok(Value::Nil) => Map::new(),
            other => {
                if other.is_ok() {
                    warn!("the pillar is not a map");
                }
                Map::new().with(
                    PillarRequest::ERRORS,
                    vec!["The master could not compile this pillar: see its log."],
                )
            }
        };
        // An override is the minion's own words, and others target by pillar.
        let is_true = !overridden && pillar.get(PillarRequest::ERRORS).is_none();
        if is_new && is_true {
            shared.assign_resources(&member.id, &pillar).await;
        }
        let seal = move || {
            if is_new && shared.config.minion_data_cache {
                shared.remember(&member, &grains, is_true.then_some(&pillar));
            }
            pillar::seal(&sealer, pillar, &shared.vault.secrets().identity, &member.cache)
        };
        self.within_limit(or_plain_error(self.master.pool().compute(seal).await))
    }
}

impl Shared {
    /// Without a `pillar`, the last one stays.
    fn remember(&self, member: &MinionEntry, grains: &Map, pillar: Option<&Map>) {
        let Ok(mut data) = MinionData::new(grains, pillar.unwrap_or(&Map::new())) else {
            return warn!("its grains or pillar nest too deep, so targets ignore them");
        };
        let is_too_large = data.grains_size() > MAX_GRAINS_BYTES;
        if is_too_large {
            warn!("its grains are over {MAX_GRAINS_BYTES} bytes, so it may match any grain target");
            data = data.without_grains();
        }
        let mut state = member.state();
        state.grains_are_too_large = is_too_large;
        match (pillar, &state.data) {
            (Some(_), _) => {}
            (None, Some(known)) => data.keep_pillar_of(known),
            (None, None) => data = data.without_pillar(),
        }
        let has_changed = state.data.as_ref() != Some(&data);
        state.data = Some(data);
        if has_changed {
            state.data_is_unshared = true;
            self.events.emit(MasterEvent::MinionDataChanged(member.id.clone()));
        }
        self.events.emit(MasterEvent::MinionDataRefreshed(member.id.clone()));
    }
}
