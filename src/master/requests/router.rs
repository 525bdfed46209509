//! From an authenticated request, through the layers, to its handler.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use salt_proto::commands::{FireEvents, PillarRequest};
use salt_proto::{Command, Layout, Map, Value};
use serde::Serialize;

use super::{returns, tags};
use crate::Failure;
use crate::master::minions::resources;
use crate::master::{Raw, Request};
use crate::runtime::hook::{Hook, hook};

/// The reply by which a master refuses a return or an event for good. It is encrypted, so a minion
/// knows that sending the request again is pointless.
pub(crate) const REFUSED: Value = Value::Bool(false);

pub(crate) struct Route {
    pub(crate) layout: Layout,
    pub(crate) read_only: bool,
    handler: Hook<Request<Raw>, Value>,
}

impl Route {
    /// The route, and the name that it goes under.
    pub(crate) fn typed<C: Command, F, Fut>(handler: F) -> (&'static str, Self)
    where
        F: FnOnce(Request<C>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<C::Reply, Failure>> + Send + 'static,
    {
        Self::decoding(async move |request| Ok(C::encode_reply(handler(request).await?)?))
    }

    pub(crate) fn pillar<P: Serialize, F, Fut>(source: F) -> (&'static str, Self)
    where
        F: FnOnce(Request<PillarRequest>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<P, Failure>> + Send + 'static,
    {
        Self::decoding(async move |request| Ok(Value::encode(&source(request).await?)?))
    }

    fn decoding<C: Command, F, Fut>(handler: F) -> (&'static str, Self)
    where
        F: FnOnce(Request<C>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<Value, Failure>> + Send + 'static,
    {
        let handler = hook(async move |Request { origin, body }: Request<Raw>| {
            let body = C::LAYOUT.decode_request(body.fields);
            let body = body.map_err(|error| format!("malformed request: {error}"))?;
            handler(Request { origin, body }).await
        });
        (C::NAME, Self { layout: C::LAYOUT, read_only: C::READ_ONLY, handler })
    }

    pub(crate) fn untyped(handler: Hook<Request<Raw>, Value>) -> Self {
        Self { layout: Layout::Flat, read_only: false, handler }
    }
}

#[derive(Default)]
pub(crate) struct Router {
    pub(crate) routes: HashMap<&'static str, Arc<Route>>,
    pub(crate) fallback: Option<Arc<Route>>,
    /// Outermost first.
    pub(crate) layers: Vec<Hook<(Request<Raw>, Next), Value>>,
}

impl Router {
    /// Adds what a stock minion needs to start and to be heard. The master's own part in returns,
    /// events and resources cannot be replaced: a handler for one of those runs after it.
    pub(crate) fn with_built_in(mut self) -> Self {
        if !self.routes.contains_key(PillarRequest::NAME) {
            self.add(Route::typed(async |_: Request<PillarRequest>| Ok(Map::new())));
        }
        self.add_ahead(Route::decoding(returns::receive));
        self.add_ahead(Route::decoding(resources::register));
        let next = self.routes.remove(FireEvents::NAME);
        let events = hook(async move |mut request: Request<Raw>| {
            let all_allowed = tags::receive(&mut request)?;
            let is_emptied = request.fields.get("events") == Some(&Value::List(Vec::new()));
            if let Some(next) = next.filter(|_| !is_emptied) {
                (next.handler)(request).await?;
            }
            Ok(if all_allowed { Value::Nil } else { REFUSED })
        });
        self.add((FireEvents::NAME, Route::untyped(events)));
        self
    }

    /// Adds a route that runs before the present one of its name, unless it refuses the request.
    fn add_ahead(&mut self, (name, first): (&'static str, Route)) {
        let Some(next) = self.routes.remove(name) else { return self.add((name, first)) };
        let first = Arc::new(first);
        let handler = hook(async move |request: Request<Raw>| {
            let copy = Request { origin: request.origin.clone(), body: request.body.clone() };
            let reply = (first.handler)(request).await?;
            if reply == REFUSED { Ok(reply) } else { (next.handler)(copy).await }
        });
        self.add((name, Route::untyped(handler)));
    }

    pub(crate) fn add(&mut self, (name, route): (&'static str, Route)) {
        self.routes.insert(name, Arc::new(route));
    }

    pub(crate) fn overridden_by(mut self, mut other: Self) -> Self {
        self.routes.extend(other.routes);
        other.layers.append(&mut self.layers);
        Self {
            routes: self.routes,
            fallback: other.fallback.or(self.fallback),
            layers: other.layers,
        }
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Arc<Route>> {
        self.routes.get(name).or(self.fallback.as_ref())
    }
}

/// The rest of the way to a request's handler.
pub struct Next {
    router: Arc<Router>,
    route: Arc<Route>,
    layer: usize,
}

impl Next {
    pub(crate) fn start(router: Arc<Router>, route: Arc<Route>) -> Self {
        Self { router, route, layer: 0 }
    }

    /// Runs the inner layers and the handler, and gives the handler's result.
    ///
    /// Dropping the future drops the handler's, wherever it had got to.
    pub async fn run(self, request: Request<Raw>) -> Result<Value, Failure> {
        let Self { router, route, layer } = self;
        match router.layers.get(layer) {
            Some(hook) => {
                hook((request, Self { router: router.clone(), route, layer: layer + 1 })).await
            }
            None => (route.handler)(request).await,
        }
    }
}

impl fmt::Debug for Next {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}
