//! The functions that a minion offers, and which of them takes a call.

use std::collections::BTreeMap;

use salt_proto::{Arguments, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::built_in::{self, BuiltIn, Catalog, Listing, bind};
use super::context::{Context, Dispatch};
use super::error::{Unsupported, not_available};
use super::job::Origin;
use super::registry::Registry;
use super::rules::{Restrictions, module_of};
use crate::Failure;
use crate::config::{ConfigError, Options};
use crate::runtime::failure::BoxFuture;
use crate::runtime::hook::{Hook, hook};
use crate::yaml::parse_arguments;

pub(in crate::minion) const COMMAND_BLACKLIST: &str = "cmd_blacklist_glob";
pub(in crate::minion) const COMMAND_WHITELIST: &str = "cmd_whitelist_glob";

pub(in crate::minion) type Function = Hook<(Context, Arguments), Value>;

/// One of the library's versions of Salt's functions.
pub(in crate::minion) struct Standard {
    pub(in crate::minion) name: &'static str,
    pub(in crate::minion) description: &'static str,
    pub(in crate::minion) run: fn(Context, Arguments) -> BoxFuture<'static, Result<Value, Failure>>,
}

/// What the application has asked for. A call goes to the first of these that has its function,
/// and the built-in functions come before the fallback.
#[derive(Default)]
pub(in crate::minion) struct Offer {
    pub(in crate::minion) named: BTreeMap<String, Function>,
    pub(in crate::minion) standard: Vec<&'static [Standard]>,
    pub(in crate::minion) fallback: Option<Function>,
    pub(in crate::minion) salt: Option<Function>,
    pub(in crate::minion) descriptions: BTreeMap<String, String>,
}

pub(in crate::minion) fn erase<A, R, F, Fut>(function: F) -> Function
where
    A: DeserializeOwned + Send + 'static,
    R: Serialize,
    F: FnOnce(Context, A) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output = Result<R, Failure>> + Send + 'static,
{
    hook(async move |(context, arguments): (Context, Arguments)| {
        let result = function(context, bind(arguments)?).await?;
        Value::encode(&result).map_err(|error| format!("cannot encode the result: {error}").into())
    })
}

pub(in crate::minion) struct Functions {
    offer: Offer,
    restrictions: Restrictions,
    pub(super) registry: Registry,
}

impl Offer {
    /// Whether something other than Salt takes the calls of this function.
    pub(in crate::minion) fn has(&self, name: &str) -> bool {
        self.fallback.is_some()
            || self.named.contains_key(name)
            || BuiltIn::named(name).is_some()
            || self.standard.iter().copied().flatten().any(|it| it.name == name)
    }

    /// Fails if the options that restrict functions are faulty, or restrict commands that the
    /// application runs without asking them.
    pub(in crate::minion) fn check(&self, options: &Options) -> Result<(), ConfigError> {
        Restrictions::of(options)?;
        let runs_commands =
            self.fallback.is_some() || self.named.keys().any(|name| module_of(name) == "cmd");
        for name in [COMMAND_BLACKLIST, COMMAND_WHITELIST] {
            if !options.texts(name)?.is_empty() && runs_commands && !options.is_implemented(name) {
                let reason =
                    "the application's own `cmd` functions or its fallback would ignore it";
                return Err(options.unsupported(name, reason));
            }
        }
        Ok(())
    }
}

impl Functions {
    pub(super) fn new(
        offer: Offer,
        options: &Options,
        registry: Registry,
    ) -> Result<Self, ConfigError> {
        offer.check(options)?;
        Ok(Self { offer, restrictions: Restrictions::of(options)?, registry })
    }

    /// The built-in function of this name, if it answers at once.
    pub(super) fn instant(&self, name: &str) -> Option<BuiltIn> {
        BuiltIn::named(name).filter(|built_in| match built_in {
            _ if self.offer.named.contains_key(name) => false,
            BuiltIn::RefreshPillar => false,
            BuiltIn::Listing(_) => self.offer.salt.is_none(),
            _ => true,
        })
    }

    /// Whether `disable_modules` names this function or its module.
    pub(in crate::minion) fn is_disabled(&self, name: &str) -> bool {
        self.restrictions.disable(name)
    }

    fn all_standard(&self) -> impl Iterator<Item = &'static Standard> {
        self.offer.standard.iter().copied().flatten()
    }

    fn catalog(&self) -> Catalog<'_> {
        let built_in = built_in::TABLE.into_iter().map(|(name, _, text)| (name, Some(text)));
        let standard = self.all_standard().map(|it| (it.name, Some(it.description)));
        let named = self.offer.named.keys().map(|name| (name.as_str(), None));
        let described = self.offer.descriptions.iter().map(|(name, text)| (&**name, Some(&**text)));
        let mut catalog = Catalog::new();
        catalog.extend(built_in.chain(standard).chain(named).chain(described));
        catalog.retain(|name, _| self.restrictions.allow(name));
        catalog
    }

    pub(super) async fn call(
        &self,
        context: Context,
        arguments: Arguments,
    ) -> Result<Value, Failure> {
        let name = context.function();
        if context.origin() != Origin::Code && !self.restrictions.allow(name) {
            Err(not_available(name))
        } else if let Some(function) = self.offer.named.get(name) {
            function((context, arguments)).await
        } else if let Some(built_in) = BuiltIn::named(name) {
            self.call_built_in(built_in, context, arguments).await
        } else if let Some(standard) = self.all_standard().find(|it| it.name == name) {
            Box::pin(self.call_standard(standard, context, arguments)).await
        } else if let Some(function) = self.offer.fallback.as_ref().or(self.offer.salt.as_ref()) {
            function((context, arguments)).await
        } else {
            Err(not_available(name))
        }
    }

    async fn call_built_in(
        &self,
        built_in: BuiltIn,
        context: Context,
        arguments: Arguments,
    ) -> Result<Value, Failure> {
        let salt = self.offer.salt.as_ref().filter(|_| matches!(built_in, BuiltIn::Listing(_)));
        let salt = salt.map(|salt| salt((context.clone(), arguments.clone())));
        let own = built_in.call(&context, arguments, &self.registry, || self.catalog()).await?;
        let Some(salt) = salt else { return Ok(own) };
        Ok(Listing::merge(own, salt.await?, |name| self.restrictions.allow(name)))
    }

    async fn call_standard(
        &self,
        standard: &Standard,
        context: Context,
        mut arguments: Arguments,
    ) -> Result<Value, Failure> {
        let for_salt = self.offer.salt.as_ref().map(|salt| (salt, arguments.clone()));
        if context.origin() == Origin::Master {
            move_keywords(&mut arguments);
        }
        match ((standard.run)(context.clone(), arguments).await, for_salt) {
            (Err(error), Some((salt, arguments))) if error.is::<Unsupported>() => {
                salt((context, arguments)).await
            }
            (result, _) => result,
        }
    }
}

impl Dispatch for Functions {
    fn dispatch(
        &self,
        context: Context,
        arguments: Arguments,
    ) -> BoxFuture<'_, Result<Value, Failure>> {
        Box::pin(self.call(context, arguments))
    }

    fn may_have(&self, name: &str) -> bool {
        self.restrictions.allow(name) && (self.has_salt() || self.offer.has(name))
    }

    fn has_salt(&self) -> bool {
        self.offer.salt.is_some()
    }
}

/// A stock minion takes a positional `name=value` for a keyword, and Salt's Python clients rely on
/// that.
fn move_keywords(Arguments { positional, keywords }: &mut Arguments) {
    let mut found = Vec::new();
    positional.retain(|argument| {
        let Some(text) = argument.as_str().filter(|text| text.contains('=')) else { return true };
        let parsed = parse_arguments([text], &[]);
        found.extend(parsed.keywords);
        !parsed.positional.is_empty()
    });
    *keywords = found.into_iter().chain(std::mem::take(keywords)).collect();
}
