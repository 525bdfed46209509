//! The value of an expression.

use std::sync::Arc;

use salt_proto::Excerpt;

use super::super::error::{Result, invalid, unsupported};
use super::super::filters;
use super::super::python::{Args, Comparison, Dict, Operator, Value, too_large};
use super::super::runtime::{reserve, step};
use super::super::salt::Functions;
use super::super::syntax::{Application, Arguments, Expr, ExprKind as Kind, Name, Passing};
use super::super::text::{Builder, Text, operation};
use super::scope::Scope;

impl Scope {
    pub(super) fn evaluate(&self, expr: &Expr) -> Result<Value> {
        let value = step().and_then(|()| self.evaluate_kind(&expr.kind));
        value.map_err(|error| self.locate(error, expr.line))
    }

    pub(super) fn is_true(&self, expr: &Expr) -> Result<bool> {
        self.evaluate(expr)?.is_true().map_err(|error| self.locate(error, expr.line))
    }

    /// Each arm that needs variables has a function of its own, which keeps this frame small.
    fn evaluate_kind(&self, kind: &Kind) -> Result<Value> {
        match kind {
            Kind::None => Ok(Value::None),
            Kind::Bool(flag) => Ok(Value::Bool(*flag)),
            Kind::Int(number) => Ok(Value::Int(*number)),
            Kind::Float(number) => Ok(Value::Float(*number)),
            Kind::Str(text) => Ok(Text::literal(Arc::clone(text)).into()),
            Kind::Name(name) => self.get(name),
            Kind::List(items) => self.all(items).map(Value::list),
            Kind::Tuple(items) => self.all(items).map(Value::tuple),
            Kind::Dict(entries) => self.dict(entries),
            Kind::Attribute(value, name) => self.attribute(value, name),
            Kind::Item(value, key) => self.with_both(value, key, Value::item),
            Kind::Slice(value, bounds) => self.slice(value, bounds),
            Kind::Call(function, arguments) => self.call(function, arguments, None),
            Kind::Filter(value, filter) => {
                self.evaluate(value).and_then(|it| self.filter(it, filter))
            }
            Kind::Test(value, test) => self.test(value, test),
            Kind::Not(value) => self.is_true(value).map(|flag| Value::Bool(!flag)),
            Kind::Negative(value) => self.signed(value, -1),
            Kind::Positive(value) => self.signed(value, 1),
            Kind::Binary(operator, left, right) => self.binary(*operator, left, right),
            Kind::Concat(parts) => self.concatenate(parts),
            Kind::Compare(first, others) => self.compare(first, others),
            Kind::And(left, right) => self.first_that_is(false, left, right),
            Kind::Or(left, right) => self.first_that_is(true, left, right),
            Kind::Conditional { condition, then, otherwise } => {
                match if self.is_true(condition)? { Some(then) } else { otherwise.as_ref() } {
                    Some(chosen) => self.evaluate(chosen),
                    None => Ok(Value::blank()),
                }
            }
        }
    }

    fn all(&self, items: &[Expr]) -> Result<Vec<Value>> {
        items.iter().map(|item| self.evaluate(item)).collect()
    }

    fn dict(&self, entries: &[(Expr, Expr)]) -> Result<Value> {
        let entry = |(key, value): &(_, _)| Ok((self.evaluate(key)?, self.evaluate(value)?));
        Dict::plain(entries.iter().map(entry).collect::<Result<Vec<_>>>()?)
    }

    fn with_both(
        &self,
        left: &Expr,
        right: &Expr,
        apply: impl FnOnce(&Value, &Value) -> Result<Value>,
    ) -> Result<Value> {
        let (left, right) = (self.evaluate(left)?, self.evaluate(right)?);
        operation(|| apply(&left, &right))
    }

    fn attribute(&self, value: &Expr, name: &Name) -> Result<Value> {
        // In `salt.cmd.run`, an error should name the function and not only its module.
        if let Kind::Attribute(root, module) = &value.kind
            && let Kind::Name(root) = &root.kind
            && &**root == "salt"
            && let Some(functions) = self.get(root)?.downcast::<Functions>()
        {
            return functions.find(&format!("{module}.{name}"));
        }
        let value = self.evaluate(value)?;
        operation(|| value.attribute(name))
    }

    fn slice(&self, value: &Expr, bounds: &[Option<Expr>; 3]) -> Result<Value> {
        let value = self.evaluate(value)?;
        let [start, stop, stride] = bounds
            .each_ref()
            .map(|bound| bound.as_ref().map_or(Ok(Value::None), |it| self.evaluate(it)));
        value.slice(&[start?, stop?, stride?])
    }

    pub(super) fn call(
        &self,
        function: &Expr,
        arguments: &Arguments,
        caller: Option<Value>,
    ) -> Result<Value> {
        let (value, mut args) = (self.evaluate(function)?, self.arguments(arguments)?);
        args.named.extend(caller.map(|caller| (Text::literal("caller".into()), caller)));
        match &function.kind {
            Kind::Name(name) | Kind::Attribute(_, name) if value.is_undefined() => {
                Err(invalid(format!("there is no function or method {}", Excerpt::of(&**name))))
            }
            _ => value.call(args),
        }
    }

    fn arguments(&self, arguments: &Arguments) -> Result<Args> {
        let mut args = Args::default();
        for (passing, expr) in arguments {
            let value = self.evaluate(expr)?;
            match passing {
                Passing::Positional => args.positional.push(value),
                Passing::Spread => args.positional.extend(value.to_vec()?),
                Passing::Named(name) => add_named(&mut args, Text::literal(name.clone()), value)?,
                Passing::SpreadNamed => {
                    for (name, value) in value.dict()?.entries()? {
                        add_named(&mut args, name.text()?.clone(), value)?;
                    }
                }
            }
        }
        Ok(args)
    }

    pub(super) fn filter(&self, value: Value, filter: &Application) -> Result<Value> {
        filters::apply(&filter.name, value, self.arguments(&filter.arguments)?)
    }

    fn test(&self, value: &Expr, test: &Application) -> Result<Value> {
        let value = self.evaluate(value)?;
        filters::test(&test.name, &value, self.arguments(&test.arguments)?).map(Value::Bool)
    }

    fn signed(&self, value: &Expr, sign: i8) -> Result<Value> {
        match self.evaluate(value)? {
            Value::Float(number) => Ok(Value::Float(number * f64::from(sign))),
            value => {
                let number = value.as_int().ok_or_else(|| value.is_not("a number"))?;
                number.checked_mul(sign.into()).map(Value::Int).ok_or_else(too_large)
            }
        }
    }

    fn binary(&self, operator: Operator, left: &Expr, right: &Expr) -> Result<Value> {
        // Jinja writes a negative constant into Python without brackets, so that `(-2) ** n` is
        // `-(2 ** n)` unless `n` is constant too.
        let is_plain =
            |expr: &Expr| matches!(expr.kind, Kind::Name(_) | Kind::Int(_) | Kind::Float(_));
        let is_doubtful = operator == Operator::Power
            && !matches!(left.kind, Kind::Name(_))
            && (matches!(right.kind, Kind::Name(_)) || !is_plain(right));
        self.with_both(left, right, |left, right| {
            if is_doubtful && left.as_float().is_some_and(f64::is_sign_negative) {
                return Err(unsupported("`**` on a negative number that is not a variable"));
            }
            operator.apply(left, right)
        })
    }

    fn concatenate(&self, parts: &[Expr]) -> Result<Value> {
        let mut text = Builder::default();
        self.all(parts)?.iter().try_for_each(|part| text.push(&part.to_text()?))?;
        Ok(text.finish().into())
    }

    fn compare(&self, first: &Expr, others: &[(Comparison, Expr)]) -> Result<Value> {
        let mut left = self.evaluate(first)?;
        for (comparison, right) in others {
            let right = self.evaluate(right)?;
            if !comparison.holds(&left, &right)? {
                return Ok(false.into());
            }
            left = right;
        }
        Ok(true.into())
    }

    /// `left` if its truth is `truth`, or else `right`.
    fn first_that_is(&self, truth: bool, left: &Expr, right: &Expr) -> Result<Value> {
        let left = self.evaluate(left)?;
        if left.is_true()? == truth { Ok(left) } else { self.evaluate(right) }
    }
}

fn add_named(args: &mut Args, name: Text, value: Value) -> Result<()> {
    reserve(size_of::<Value>())?;
    if args.named.iter().any(|(given, _)| given.peek() == name.peek()) {
        return Err(invalid("an argument is given twice"));
    }
    args.named.push((name, value));
    Ok(())
}
