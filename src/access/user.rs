use super::{Denied, Fleet, Rules};
use crate::jobs::Job;

/// An authenticated user, with the [`Rules`] that say which jobs they may run.
///
/// ```
/// # use saltstack_sdk::access::{Denied, Rules, User};
/// # use saltstack_sdk::{Job, Master, Target, config::MasterConfig};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), saltstack_sdk::Failure> {
/// # let mut config = MasterConfig::new();
/// # config.interface = [127, 0, 0, 1].into();
/// # (config.ret_port, config.publish_port) = (0, 0);
/// # let master = Master::builder(config).start().await?;
/// let ada = User::new("ada", Rules::new(["test.*"])?);
///
/// let ping = Job::new(Target::glob("*"), "test.ping");
/// assert!(ada.authorize(ping, &master).await.is_ok());
///
/// let reboot = Job::new(Target::glob("*"), "system.reboot");
/// assert_eq!(ada.authorize(reboot, &master).await, Err(Denied::NoRule));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct User {
    /// The name that their jobs are recorded under.
    pub name: String,
    /// What they may run.
    pub rules: Rules,
}

impl User {
    /// A user whom you have authenticated yourself.
    pub fn new(name: impl Into<String>, rules: Rules) -> Self {
        Self { name: name.into(), rules }
    }

    /// As [`Rules::authorize`], and puts the job in this user's name.
    pub async fn authorize(&self, job: Job, fleet: &impl Fleet) -> Result<Job, Denied> {
        Ok(self.rules.authorize(job, fleet).await?.user(&self.name))
    }
}
