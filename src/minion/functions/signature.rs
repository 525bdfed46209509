//! Binding arguments to the signature of a Python function, whose parameters take any value.

use salt_proto::target::DEFAULT_DELIMITER;
use salt_proto::{Arguments, Excerpt, Map, Value};

use crate::Failure;
use crate::config::is_set;
use crate::minion::Context;
use crate::minion::grains::SaltVersion;
use crate::minion::jobs::Origin;

pub(super) type Answer = Result<Value, Failure>;
type Bound<const R: usize, const O: usize> = Result<([Value; R], [Option<Value>; O]), Failure>;

/// Salt's tools pass details of the job under names that start with this.
const JOB_PREFIX: &str = "__pub_";

pub(super) trait Signature: Sized {
    /// Takes these parameters, and leaves what would go to `*args` and `**kwargs`.
    fn take<const R: usize, const O: usize>(
        &mut self,
        required: [&str; R],
        optional: [&str; O],
    ) -> Bound<R, O>;

    /// Takes parameters that can only be given by name.
    fn take_keywords<const N: usize>(&mut self, names: [&str; N]) -> [Option<Value>; N];

    /// Takes these parameters, and fails if there are more arguments.
    fn bind<const R: usize, const O: usize>(
        self,
        required: [&str; R],
        optional: [&str; O],
    ) -> Bound<R, O>;

    /// The positional arguments. It fails if keywords are left.
    fn into_positional(self) -> Result<Vec<Value>, Failure>;
}

impl Signature for Arguments {
    fn take<const R: usize, const O: usize>(
        &mut self,
        required: [&str; R],
        optional: [&str; O],
    ) -> Bound<R, O> {
        name_positional(self, required.into_iter().chain(optional))?;
        if let Some(name) = required.iter().find(|name| self.keywords.get(name).is_none()) {
            return Err(invalid(format!("`{name}` is missing")));
        }
        Ok((
            self.take_keywords(required).map(Option::unwrap_or_default),
            self.take_keywords(optional),
        ))
    }

    fn take_keywords<const N: usize>(&mut self, names: [&str; N]) -> [Option<Value>; N] {
        names.map(|name| self.keywords.remove(name))
    }

    fn bind<const R: usize, const O: usize>(
        mut self,
        required: [&str; R],
        optional: [&str; O],
    ) -> Bound<R, O> {
        let bound = self.take(required, optional)?;
        match self.into_positional()?.is_empty() {
            true => Ok(bound),
            false => Err(invalid(format!("there are more than {} of them", R + O))),
        }
    }

    fn into_positional(self) -> Result<Vec<Value>, Failure> {
        match without_job_details(self.keywords).iter().next() {
            Some((name, _)) => Err(invalid(format!(
                "unknown keyword argument {}",
                Excerpt::of(&*name.to_python_text())
            ))),
            None => Ok(self.positional),
        }
    }
}

/// Turns the first positional arguments into keywords of these names.
pub(super) fn name_positional<'a>(
    Arguments { positional, keywords }: &mut Arguments,
    names: impl Iterator<Item = &'a str>,
) -> Result<(), Failure> {
    let mut rest = std::mem::take(positional).into_iter();
    for (name, value) in names.zip(&mut rest) {
        if keywords.insert(name, value).is_some() {
            return Err(invalid(format!("`{name}` is given twice")));
        }
    }
    *positional = rest.collect();
    Ok(())
}

pub(super) fn invalid(reason: impl std::fmt::Display) -> Failure {
    format!("invalid arguments: {reason}").into()
}

pub(super) fn without_job_details(keywords: Map) -> Map {
    let is_detail = |name: &Value| name.as_str().is_some_and(|name| name.starts_with(JOB_PREFIX));
    keywords.into_iter().filter(|(name, _)| !is_detail(name)).collect()
}

/// The keywords as a function with `**kwargs` gets them from a stock minion.
pub(super) fn with_job_details(job: &Context, mut keywords: Map) -> Map {
    if job.origin().is_job() {
        let mut load = job.publication().to_load();
        // From 3008 a minion notes which of its resources a job is for. This one has none.
        if job.origin() == Origin::Master && !SaltVersion::of(&job.grains()).is_before_3008() {
            load.extend([("minion_is_target", true), ("pure_resource_target", false)]);
            load.insert("resource_targets", Value::List(Vec::new()));
        }
        let load = load.into_iter();
        keywords
            .extend(load.map(|(name, it)| (format!("{JOB_PREFIX}{}", name.to_python_text()), it)));
    }
    keywords
}

/// An optional parameter, read as Python would use it.
pub(super) trait Optional {
    /// `None` for null too.
    fn given(self) -> Option<Value>;

    fn is_true(&self) -> bool;

    fn or_empty(self) -> Value;

    fn text(self) -> Option<String>;

    fn delimiter(self) -> Result<String, Failure>;
}

impl Optional for Option<Value> {
    fn given(self) -> Self {
        self.filter(|value| !value.is_nil())
    }

    fn is_true(&self) -> bool {
        self.as_ref().is_some_and(is_set)
    }

    fn or_empty(self) -> Value {
        self.unwrap_or_else(|| "".into())
    }

    fn text(self) -> Option<String> {
        self.given().map(|value| value.to_python_text().into_owned())
    }

    fn delimiter(self) -> Result<String, Failure> {
        let delimiter = self.text().unwrap_or_else(|| DEFAULT_DELIMITER.into());
        if delimiter.is_empty() { Err(invalid("`delimiter` is empty")) } else { Ok(delimiter) }
    }
}
