//! From a builder to a running master.

use std::sync::Arc;

use salt_proto::Command;
use salt_proto::commands::PillarRequest;
use salt_transport::{Capacity, Listener, Publisher, RequestServer};

use super::context::Context;
use super::core::{AbortOnDrop, Core};
use super::node::Node;
use super::requests::{Dispatcher, add_built_in};
use super::sign_in::{ProofVerifier, SignIns};
use super::{Master, MasterBuilder, MasterEvent, Ports, Setup, StartError};
use super::{arrivals, backplane, holding, namesakes, ports};
use crate::config::Part;
use crate::keys::remove_key_cache;
use crate::runtime::tasks::catch_panic;
use crate::{Failure, Pool};

impl MasterBuilder {
    /// Loads the keys, opens the ports and starts the services.
    ///
    /// If it fails or the future is dropped, nothing is left running.
    pub async fn start(self) -> Result<Master, StartError> {
        let Self { config, events, mut faults, .. } = self;
        faults.note(config.options.check(Part::Master));
        faults.finish().map_err(|error| config.options.with_later_refusals(error, Part::Master))?;
        let pool = Pool::new();
        let (keys, secrets, attach) =
            backplane::open(&config, self.key_store, self.key_pair, &pool).await?;
        // The ports are opened before the services start, so that a second master fails without
        // touching the first one's files.
        let listeners = ports::listen(&config, self.listeners).await?;
        remove_key_cache(&config, &pool).await;
        let master_id = config.options.get("master_id")?;
        let context = Context::new(config, listeners.iter().map(|it| it.0).collect(), events, pool);
        let node = Arc::new(Node::new(context, keys, secrets)?);
        let core = Core::new(Arc::clone(&node), attach(Arc::clone(&node)), master_id);
        let (owner, context) = (Arc::new(AbortOnDrop(Arc::clone(&core))), &node.context);
        let config = &context.config;

        let failed = |failure: Failure| StartError::Service(failure.into_inner());
        let mut setup = Setup::new(Master { core: Arc::clone(&core), _owner: None });
        for service in self.services {
            catch_panic(service(&mut setup)).await.map_err(failed)?;
        }
        let Setup { master, router, hooks, tasks, options } = setup;
        options.check(Part::Modules)?;
        let mut router = router.overridden_by(self.router);
        router.check().map_err(failed)?;
        if !router.routes.contains_key(PillarRequest::NAME) {
            options.check(Part::Pillar)?;
        }
        add_built_in(&mut router);
        let sign_ins = Arc::new(SignIns::new(Arc::clone(&core), self.accept_hook));
        let dispatcher = Dispatcher::new(master, router, Arc::clone(&sign_ins));

        // Requests are served only once there is a way to publish.
        let (options, capacity) = (config.link_options(), Capacity::new(self.limits));
        let (requests, publishes): (Vec<_>, Vec<_>) = listeners
            .into_iter()
            .map(|(ports, [requests, publishes])| ((ports, requests), publishes))
            .unzip();
        let verifier = Arc::new(ProofVerifier::new(Arc::clone(&sign_ins)));
        let publish = |listener| {
            let (sign_ins, filtering) = (Arc::clone(&sign_ins), config.zmq_filtering);
            let verifier = Arc::clone(&verifier);
            let identify = move |hello, peer| sign_ins.identify(&hello, peer);
            let (options, capacity) = (options.clone(), capacity.clone());
            Publisher::start_with_proofs(listener, options, capacity, filtering, identify, verifier)
        };
        node.publisher.open(publishes.into_iter().map(publish).collect());
        context.set_hooks(Some(hooks));
        namesakes::start(&core).await;
        Arc::clone(&core.backplane).start().await?;
        context.spawn_until_closing(Arc::clone(&core).rotate_on_schedule());
        context.spawn_until_closing(Arc::clone(&context.spares).free_when_idle());
        context.spawn_until_closing(arrivals::watch(Arc::clone(&core)));
        context.spawn_until_closing(holding::deliver_all(Arc::clone(&core)));
        context.spawn_until_closing(holding::expire_all(Arc::clone(&core)));
        if config.options.get("ping_on_rotate")? == Some(true) {
            let is_rotation = |event: &_, _| matches!(event, MasterEvent::PublishKeyRotated);
            let rotations = context.events.observe_only(is_rotation);
            context.spawn_until_closing(Arc::clone(&core).ping_on_rotate(rotations));
        }

        let serve = |(Ports { transport, requests, publishes }, listener): (Ports, Listener)| {
            tracing::info!(%transport, %requests, %publishes, "listening");
            let dispatcher = Arc::clone(&dispatcher);
            let receive = move |incoming| dispatcher.receive(incoming, publishes.port());
            RequestServer::start(listener, options.clone(), capacity.clone(), receive)
        };
        core.serve(requests.into_iter().map(serve).collect());
        tasks.into_iter().for_each(|task| context.services.spawn(task));
        Ok(Master { core, _owner: Some(owner) })
    }
}
