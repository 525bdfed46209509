use super::{Denied, Fleet, Rules};
use crate::jobs::Job;

/// Somebody who has proved who they are, with what they may run.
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
