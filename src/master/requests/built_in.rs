//! The handlers that every master has.

use std::sync::Arc;

use salt_proto::commands::{FireEvents, PackedReturn, PillarRequest, RegisterResources};
use salt_proto::{Command, Excerpt, Map, MinionId, Value};

use super::reply::REFUSED;
use super::request::Origin;
use super::{Raw, Request, Route, Router, tags};
use crate::Failure;
use crate::master::minions::Resources;
use crate::master::{MasterEvent, Returned};

/// The jid with which a minion asks the master to give its job an id.
pub(super) const UNPROMPTED: &str = "req";

/// Adds the handlers that a stock minion needs in order to start and to report. The master's own
/// part in returns, events and resources cannot be replaced: a handler for one of those runs after
/// it.
pub(crate) fn add_built_in(router: &mut Router) {
    if !router.routes.contains_key(PillarRequest::NAME) {
        router.add(Route::typed(async |_: Request<PillarRequest>| Ok(Map::new())));
    }
    add_ahead(router, Route::decoding(take_return));
    add_ahead(router, Route::decoding(register_resources));
    let next = router.routes.remove(FireEvents::NAME);
    let events = async move |request| fire_events(request, next).await;
    router.add((FireEvents::NAME, Route::untyped(events)));
}

/// Puts a handler in front of the existing one for the same command. The existing one is skipped if
/// the new one refuses the request.
fn add_ahead(router: &mut Router, (name, first): (&'static str, Route)) {
    let Some(next) = router.routes.remove(name) else { return router.add((name, first)) };
    let first = Arc::new(first);
    let handler = async move |request: Request<Raw>| {
        let copy = Request { origin: request.origin.clone(), body: request.body.clone() };
        let reply = (first.handler)(request).await?.into_value();
        if reply == REFUSED { Ok(reply) } else { Ok((next.handler)(copy).await?.into_value()) }
    };
    router.add((name, Route::untyped(handler)));
}

async fn take_return(request: Request<PackedReturn>) -> Result<Value, Failure> {
    let Request { origin: Origin { master, entry, .. }, body: mut result } = request;
    let mut minion = entry.id.clone();
    if let Some(name) = result.fields.remove("resource_id").filter(|id| !id.is_nil()) {
        let is_managed = |id: &MinionId| master.node().resources.manages(&entry.id, id);
        let Some(resource) = MinionId::try_from(&name).ok().filter(is_managed) else {
            let resource = Excerpt::of(name.to_string());
            tracing::warn!(%resource, "refused a return: the minion does not manage this resource");
            return Ok(REFUSED);
        };
        minion = resource;
    }
    let unprompted = result.jid == UNPROMPTED;
    if unprompted {
        result.jid = master.new_jid();
    }
    master.core.take_return(Returned { minion, result, unprompted }, false).await?;
    Ok(Value::Nil)
}

async fn register_resources(request: Request<RegisterResources>) -> Result<Value, Failure> {
    let (master, host) = (request.master(), request.minion());
    let resources = &master.node().resources;
    // Every minion of Salt 3008 registers after each pillar refresh, and nearly all manage nothing.
    if !request.resources.is_empty() || !resources.registry.of(host).resources.is_empty() {
        let record = || resources.with_claim(host, &request);
        master.core.backplane.replicate(Resources::BANK, host, &record).await?;
    }
    master.context().events.emit(MasterEvent::ResourcesRegistered(host.clone()));
    Ok(true.into())
}

/// `next` is the application's handler, which gets only the events that were allowed.
async fn fire_events(
    mut request: Request<Raw>,
    next: Option<Arc<Route>>,
) -> Result<Value, Failure> {
    let (Origin { master, entry, .. }, load) = (&request.origin, request.body.fields_mut());
    let bus = &master.context().events;
    let all_allowed = {
        let _guard = bus.capacity().await;
        tags::receive(bus, &entry.id, load)?
    };
    let is_emptied = load.get("events") == Some(&Value::List(Vec::new()));
    if let Some(next) = next.filter(|_| !is_emptied) {
        (next.handler)(request).await?;
    }
    Ok(if all_allowed { Value::Nil } else { REFUSED })
}
