//! Receiving one master's jobs, from connecting until the link is lost.

mod decryptor;
mod identity;
pub(super) mod supervise;
mod upkeep;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use salt_crypto::hello;
use salt_crypto::proof::Run;
use salt_proto::Transport;
use salt_transport::{Greeter, SubscriberEvent, Topics};
use tokio::sync::watch;

use self::decryptor::{Arrival, Decryptor};
use self::identity::{Identity, Revoked};
use super::core::Core;
use super::feed::Feed;
use super::session::{Grant, SignInState};
use super::uplink::Uplink;
use super::{CallError, SignInError};

/// Why a link could not be made, or ended.
#[derive(Debug, thiserror::Error)]
enum LinkError {
    #[error(transparent)]
    SignIn(#[from] SignInError),
    #[error(transparent)]
    Pillar(#[from] CallError),
    #[error("no link to the publish port {0}: {1}")]
    Publishes(u16, salt_transport::Error),
    #[error("cannot make the hello: {0}")]
    Hello(#[from] salt_crypto::SealError),
    #[error("the master no longer accepts this minion's key")]
    Revoked,
    #[error("the master has moved its publish port")]
    Moved,
    #[error("the master does not answer the checks of master_alive_interval")]
    Silent,
    #[error("the first master is back")]
    Failback,
}

impl LinkError {
    fn sign_in(&self) -> Option<&SignInError> {
        match self {
            Self::SignIn(error) => Some(error),
            Self::Pillar(error) => error.sign_in(),
            _ => None,
        }
    }
}

struct Subscription {
    core: Arc<Core>,
    uplink: Arc<Uplink>,
    subscriber: Feed,
    greeter: Greeter,
    identity: Identity,
    sign_ins: watch::Receiver<SignInState>,
    /// The grant that the last hello used, or a newer one with the same publish key.
    grant: Grant,
    /// Whether it was made with the keys of an earlier link, which the master may have replaced.
    is_resumed: bool,
    /// Whether the master has kept running since the last link.
    is_same_run: bool,
    /// Whether the pillar was fetched for this link.
    has_fresh_pillar: bool,
}

impl Subscription {
    async fn open(core: &Arc<Core>, uplink: &Arc<Uplink>) -> Result<Box<Self>, LinkError> {
        if let Some(link) = Box::pin(Self::resume(core, uplink)).await {
            return Ok(link);
        }
        let grant = uplink.session.channel().sign_in().await?;
        let mut link = Box::pin(Self::subscribe(core, uplink, grant)).await?;
        // Targets and blackouts depend on the pillar, so jobs wait for the first one, and for a
        // new one after a failover.
        if !uplink.has_last_pillar() {
            Box::pin(uplink.refresh_pillar()).await?;
            link.has_fresh_pillar = true;
        }
        Ok(link)
    }

    /// Subscribes without signing in, so that a fleet can spread its sign-ins and miss no job.
    ///
    /// This does not work on TCP, where a master sends jobs only after a hello under its current
    /// key.
    async fn resume(core: &Arc<Core>, uplink: &Arc<Uplink>) -> Option<Box<Self>> {
        let sign_ins = uplink.session.channel().sign_ins();
        let was_refused = sign_ins.borrow().error.as_ref().is_some_and(SignInError::is_lasting);
        if core.profile.config.transport == Transport::Tcp || was_refused || core.fails_over() {
            return None;
        }
        let grant = uplink.pillar().and(uplink.session.channel().grant())?;
        let mut link = Self::subscribe(core, uplink, grant).await.ok()?;
        link.is_resumed = true;
        Some(link)
    }

    async fn subscribe(
        core: &Arc<Core>,
        uplink: &Arc<Uplink>,
        grant: Grant,
    ) -> Result<Box<Self>, LinkError> {
        let (config, session) = (&core.profile.config, &uplink.session);
        let topics = match core.jobs.relay {
            Some(_) => Topics::syndic(config.zmq_filtering),
            None => Topics::minion(&config.id, config.zmq_filtering),
        };
        let port = publish_port(core, &grant);
        let mut subscriber = core.profile.subscriber(session.master(), port, topics);
        let greeter = loop {
            match subscriber.next().await {
                SubscriberEvent::Connected(greeter) => break greeter,
                SubscriberEvent::Disconnected(error) => {
                    return Err(LinkError::Publishes(port, error));
                }
                _ => {}
            }
        };
        let mut sign_ins = session.channel().sign_ins();
        sign_ins.mark_changed();
        let run = greeter.challenge().and_then(|challenge| Run::of(challenge));
        let is_same_run = run.is_some_and(|run| uplink.run.lock().replace(run) == Some(run));
        let link = Box::new(Self {
            core: Arc::clone(core),
            uplink: Arc::clone(uplink),
            subscriber,
            greeter,
            // A syndic needs the jobs of minions that its master does not know.
            identity: Identity::new(core.jobs.relay.is_none()),
            sign_ins,
            grant,
            is_resumed: false,
            is_same_run,
            has_fresh_pillar: false,
        });
        link.greet()?;
        link.prove();
        session.channel().proves_id.store(link.identity.gives_proofs(), Ordering::Relaxed);
        Ok(link)
    }

    fn prove(&self) {
        self.identity.prove(&self.subscriber, &self.greeter, &self.grant);
    }

    fn greet(&self) -> Result<(), LinkError> {
        let hello = hello::seal(&self.grant.accepted)?;
        self.greeter.greet(hello).map_err(|error| LinkError::Publishes(self.port(), error))
    }

    fn port(&self) -> u16 {
        publish_port(&self.core, &self.grant)
    }

    /// Takes jobs until the link is lost.
    async fn serve(mut self: Box<Self>, decryptor: &mut Decryptor) -> LinkError {
        let (core, uplink) = (Arc::clone(&self.core), Arc::clone(&self.uplink));
        let resumed = self.is_resumed.then_some(self.grant.number);
        let (has_fresh_pillar, standing) = (self.has_fresh_pillar, self.identity.standing());
        let (stale, stale_grants) = watch::channel(0);
        tokio::select! {
            biased;
            Err(error) = self.receive(decryptor, &stale) => error,
            never = upkeep::renew_keys(&uplink.session, resumed, stale_grants) => match never {},
            never = upkeep::announce(&core, &uplink, resumed, has_fresh_pillar, standing) => {
                match never {}
            }
            () = upkeep::until_silent(&uplink.session) => LinkError::Silent,
        }
    }

    /// Receives publishes. If one needs a newer key, the current grant's number is sent to `stale`.
    async fn receive(
        &mut self,
        decryptor: &mut Decryptor,
        stale: &watch::Sender<u64>,
    ) -> Result<(), LinkError> {
        loop {
            tokio::select! {
                // New keys come first, so that held publishes stay in order.
                biased;
                _ = self.sign_ins.changed() => Box::pin(self.follow_sign_in(decryptor)).await?,
                event = self.subscriber.next() => match event {
                    SubscriberEvent::Publish(packed) => {
                        let arrival = Arrival::new(packed, self.sign_ins.borrow().begun);
                        Box::pin(self.take(decryptor, arrival)).await;
                    }
                    SubscriberEvent::Verdict(_, is_accepted) => {
                        self.take_verdict(is_accepted, stale)?;
                    }
                    SubscriberEvent::Skipped(error) => decryptor.refuse(error),
                    SubscriberEvent::Disconnected(error) => {
                        return Err(LinkError::Publishes(self.port(), error));
                    }
                    _ => {}
                },
            }
            if decryptor.needs_sign_in() {
                stale.send_replace(self.grant.number);
            }
        }
    }

    fn take_verdict(&self, is_accepted: bool, stale: &watch::Sender<u64>) -> Result<(), LinkError> {
        let taken = self.identity.take_verdict(&self.subscriber, &self.greeter, is_accepted);
        taken.map_err(|Revoked| LinkError::Revoked)?;
        // The key has expired, and the master may be sending jobs to the last link, not knowing
        // that it is dead. So the sign-in of a resumed link must not wait for its random delay.
        if !is_accepted && self.is_same_run {
            stale.send_modify(|_| ());
        }
        self.prove();
        Ok(())
    }

    async fn follow_sign_in(&mut self, decryptor: &mut Decryptor) -> Result<(), LinkError> {
        let grants = match &*self.sign_ins.borrow_and_update() {
            SignInState { error: Some(error), .. } if error.is_lasting() => Err(error.clone())?,
            state => state.grants.clone(),
        };
        let Some(grant) = grants.last().cloned() else { return Ok(()) };
        let has_rotated = grant.accepted.publish_key() != self.grant.accepted.publish_key();
        let port = self.port();
        self.grant = grant;
        self.prove();
        decryptor.adopt(grants);
        while let Some(arrival) = decryptor.next_released() {
            self.take(decryptor, arrival).await;
        }
        if self.port() != port {
            return Err(LinkError::Moved);
        }
        // The master may have rotated its key before the first hello arrived, so send another.
        if has_rotated { self.greet() } else { Ok(()) }
    }

    async fn take(&mut self, decryptor: &mut Decryptor, arrival: Arrival) {
        if let Some(publication) = decryptor.open(arrival, &self.core.jobs.history).await {
            self.core.jobs.dispatch(&self.uplink, publication).await;
        }
    }
}

fn publish_port(core: &Core, grant: &Grant) -> u16 {
    core.profile.config.publish_port.unwrap_or(grant.accepted.publish_port())
}
