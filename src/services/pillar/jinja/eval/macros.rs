//! Macros, and the bodies of `call` blocks.

use std::sync::Arc;

use super::super::error::{Result, invalid};
use super::super::python::{Args, Dict, Object, Value};
use super::super::syntax::Macro;
use super::super::text::Builder;
use super::scope::Scope;

/// A macro, with the scope that it was defined in.
pub(super) struct Closure {
    node: Arc<Macro>,
    scope: Scope,
}

impl Closure {
    pub(super) fn value(node: &Arc<Macro>, scope: &Scope) -> Value {
        Value::object(Self { node: Arc::clone(node), scope: scope.captured() })
    }

    fn bind(&self, mut args: Args) -> Result<Scope> {
        let (node, scope) = (&self.node, self.scope.inner());
        let mut positional = std::mem::take(&mut args.positional).into_iter();
        let mut defaults = Vec::new();
        for (name, default) in &node.parameters {
            let given = positional.next().or_else(|| args.take(name));
            defaults.extend(default.as_ref().filter(|_| given.is_none()).map(|it| (name, it)));
            scope.set(name, given.unwrap_or_else(|| Value::undefined(Some(name.clone()))));
        }
        if node.takes_caller {
            let caller = args.take("caller").filter(|caller| !caller.is_none());
            scope.set(&"caller".into(), caller.unwrap_or_else(|| Value::undefined(None)));
        }
        if node.takes_varargs {
            scope.set(&"varargs".into(), Value::tuple(positional.by_ref().collect()));
        }
        if node.takes_kwargs {
            let named = args.named.drain(..).map(|(name, value)| (name.into(), value));
            scope.set(&"kwargs".into(), Dict::plain(named)?);
        }
        if positional.next().is_some() || !args.named.is_empty() {
            return Err(invalid("a macro is given an argument that it does not take"));
        }
        for (name, default) in defaults {
            scope.set(name, scope.evaluate(default)?);
        }
        Ok(scope)
    }
}

impl Object for Closure {
    fn type_name(&self) -> &'static str {
        "a macro"
    }

    fn is_callable(&self) -> bool {
        true
    }

    fn call(&self, args: Args) -> Result<Value> {
        let mut out = Builder::default();
        self.bind(args)?.run(&self.node.body, &mut out)?;
        Ok(out.finish().into())
    }
}
