//! Sealing pillar for its minion, and remembering the grains that came with the request.

use std::sync::Arc;

use bytes::Bytes;
use salt_crypto::pillar;
use salt_crypto::request::ReplySealer;
use salt_proto::commands::PillarRequest;
use salt_proto::{Map, Value};
use tracing::warn;

use super::request::Origin;
use super::result::Reply;
use super::{Raw, Request, Route, Router, reply};
use crate::config::is_set;
use crate::master::minions::{MinionData, Resources, Sign};

pub(super) async fn serve(
    router: &Arc<Router>,
    route: &Arc<Route>,
    mut request: Request<Raw>,
    sealer: ReplySealer,
    nonce: u64,
    sign: Sign,
) -> Bytes {
    let Origin { master, entry, peer } = request.origin.clone();
    let (node, fields) = (Arc::clone(&master.core.node), request.body.fields_mut());
    let mut grains = fields.remove("grains").and_then(Value::into_map).unwrap_or_default();
    grains.insert("id", &entry.id);
    let packed_grains = MinionData::new(&grains, &Map::new());
    fields.insert("grains", grains);
    let is_overridden =
        ["pillar_override", "ext"].into_iter().any(|name| fields.get(name).is_some_and(is_set));
    // A replayed request is answered like a retry, but must not bring old grains back.
    let is_new = entry.state().replay.check_and_record(nonce);
    if is_new {
        node.minions.record_request(&entry, peer, sign);
    }

    let pillar = match router.run(route, request).await.map(Reply::into_value) {
        Ok(Value::Map(pillar)) => pillar,
        Ok(Value::Nil) => Map::new(),
        other => {
            if other.is_ok() {
                warn!("the pillar is not a map");
            }
            let errors = vec!["The master could not compile this pillar: see its log."];
            Map::new().with(PillarRequest::ERRORS, errors)
        }
    };
    // Targets and resources rely on the pillar, so one that the minion has overridden does not count.
    let is_trusted = !is_overridden && pillar.get(PillarRequest::ERRORS).is_none();
    // This is replicated before the reply is sent, since the minion may register its resources with
    // another member at once.
    if is_new && is_trusted && node.resources.is_reassigned(&entry.id, &pillar) {
        let record = || node.resources.with_assignment(&entry.id, &pillar);
        let noted = master.core.backplane.replicate(Resources::BANK, &entry.id, &record).await;
        if let Err(error) = noted {
            warn!(%error, "cannot note the resources in its pillar");
        }
    }
    let seal = move || {
        if is_new && node.context.config.minion_data_cache {
            node.minions.remember(&entry, packed_grains, is_trusted.then_some(&pillar));
        }
        pillar::seal(&sealer, pillar, &node.vault.secrets().identity, &entry.cache)
    };
    reply::checked(master.context(), master.pool().compute(seal).await)
}
