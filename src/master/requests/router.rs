//! From an authenticated request, through the layers, to its handler.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use salt_proto::commands::PillarRequest;
use salt_proto::{Command, Excerpt, Layout, PackedMap, Value};
use serde::Serialize;

use super::result::Reply;
use super::{ClearRequest, Raw, Request};
use crate::Failure;
use crate::master::metrics;
use crate::runtime::hook::{Hook, hook};
use crate::runtime::tasks::catch_panic;

pub(crate) struct Route {
    pub(crate) layout: Layout,
    pub(crate) read_only: bool,
    pub(super) handler: Hook<Request<Raw>, Reply>,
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

    pub(crate) fn packed<C: Command, F, Fut>(handler: F) -> (&'static str, Self)
    where
        F: FnOnce(Request<C>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<PackedMap, Failure>> + Send + 'static,
    {
        Self::decoding(handler)
    }

    pub(super) fn decoding<C: Command, R: Into<Reply>, F, Fut>(handler: F) -> (&'static str, Self)
    where
        F: FnOnce(Request<C>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        let handler = hook(async move |Request { origin, body }: Request<Raw>| {
            let body = C::decode(body.into_load());
            let body = body.map_err(|error| format!("malformed request: {error}"))?;
            handler(Request { origin, body }).await.map(Into::into)
        });
        (C::NAME, Self { layout: C::LAYOUT, read_only: C::READ_ONLY, handler })
    }

    pub(crate) fn untyped<F, Fut>(handler: F) -> Self
    where
        F: FnOnce(Request<Raw>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = Result<Value, Failure>> + Send + 'static,
    {
        let handler = hook(async move |request| handler(request).await.map(Reply::Value));
        Self { layout: Layout::Flat, read_only: false, handler }
    }
}

#[derive(Default)]
pub(crate) struct Router {
    pub(crate) routes: HashMap<&'static str, Arc<Route>>,
    pub(crate) fallback: Option<Arc<Route>>,
    /// The handlers for Salt's command-line tools, whose requests are not encrypted.
    pub(crate) clear: HashMap<String, Hook<ClearRequest, Value>>,
    /// Outermost first.
    pub(crate) layers: Vec<Hook<(Request<Raw>, Next), Value>>,
}

impl Router {
    /// Refuses a handler that no request could ever reach.
    pub(crate) fn check(&self) -> Result<(), Failure> {
        let is_served = |name: &&String| ClearRequest::NAMES.contains(&name.as_str());
        let Some(name) = self.clear.keys().find(|name| !is_served(name)) else { return Ok(()) };
        let served = ClearRequest::NAMES.join(", ");
        Err(format!("`clear_route` cannot serve {name:?}: only {served} travel in the clear")
            .into())
    }

    pub(crate) fn add(&mut self, (name, route): (&'static str, Route)) {
        self.routes.insert(name, Arc::new(route));
    }

    pub(crate) fn overridden_by(mut self, mut other: Self) -> Self {
        self.routes.extend(other.routes);
        other.layers.append(&mut self.layers);
        Self { fallback: other.fallback.or(self.fallback), layers: other.layers, ..self }
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Arc<Route>> {
        self.routes.get(name).or(self.fallback.as_ref())
    }

    /// Takes a request through the layers to a route's handler, and logs a failure.
    pub(super) async fn run(
        self: &Arc<Self>,
        route: &Arc<Route>,
        request: Request<Raw>,
    ) -> Result<Reply, Failure> {
        let next = Next { router: Arc::clone(self), route: Arc::clone(route), layer: 0 };
        catch_panic(next.call(request)).await.inspect_err(|error| {
            tracing::warn!(error = %Excerpt::of(error.to_string()), "the request failed");
            metrics::request_failed();
        })
    }
}

/// The remaining layers, and the request's handler.
pub struct Next {
    router: Arc<Router>,
    route: Arc<Route>,
    layer: usize,
}

impl Next {
    /// Runs the inner layers and the handler, and gives the handler's result.
    ///
    /// Dropping the future drops the handler's, wherever it had got to.
    pub async fn run(self, request: Request<Raw>) -> Result<Value, Failure> {
        self.call(request).await.map(Reply::into_value)
    }

    async fn call(self, request: Request<Raw>) -> Result<Reply, Failure> {
        let Self { router, route, layer } = self;
        match router.layers.get(layer) {
            Some(hook) => {
                let next = Self { router: router.clone(), route, layer: layer + 1 };
                hook((request, next)).await.map(Reply::Value)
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
