//! What each statement does.

use std::sync::Arc;

use super::super::error::{Result, invalid};
use super::super::runtime::step;
use super::super::syntax::{
    Application, Arguments, Expr, Macro, Statement, StatementKind as Kind, Target,
};
use super::super::text::Builder;
use super::macros::Closure;
use super::scope::Scope;

/// How a body ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    Normal,
    Break,
    Continue,
}

impl Scope {
    pub(super) fn run(&self, body: &[Statement], out: &mut Builder) -> Result<Flow> {
        for statement in body {
            let flow = step().and_then(|()| self.execute(&statement.kind, out));
            match flow.map_err(|error| self.locate(error, statement.line))? {
                Flow::Normal => {}
                other => return Ok(other),
            }
        }
        Ok(Flow::Normal)
    }

    fn execute(&self, kind: &Kind, out: &mut Builder) -> Result<Flow> {
        let done = match kind {
            Kind::Break => return Ok(Flow::Break),
            Kind::Continue => return Ok(Flow::Continue),
            Kind::If(branches, otherwise) => return self.branch(branches, otherwise, out),
            Kind::For(node) => return self.for_loop(node, out),
            Kind::With(assignments, body) => return self.with(assignments, body, out),
            Kind::Capture(target, filters, body) => {
                return self.capture(target.as_ref(), filters, body, out);
            }
            Kind::Text(text) => out.syntax(text),
            Kind::Print(value) => self.evaluate(value).and_then(|value| value.print(out)),
            Kind::Do(value) => self.evaluate(value).map(drop),
            Kind::Set(target, value) => self.evaluate(value).and_then(|it| self.assign(target, it)),
            Kind::Macro(name, node) => {
                self.set(name, Closure::value(node, self));
                Ok(())
            }
            Kind::Call(function, arguments, caller) => {
                self.call_block(function, arguments, caller, out)
            }
            Kind::Include { source, ignore_missing } => self.include(source, *ignore_missing, out),
            Kind::Import(source, alias, loader) => self.import(source, alias, *loader),
            Kind::FromImport(source, names) => self.import_names(source, names),
            Kind::Block(block) => self.block(block, out),
            Kind::Extends(_) => Err(invalid("`extends` is out of place")),
        };
        done.map(|()| Flow::Normal)
    }

    fn branch(
        &self,
        branches: &[(Expr, Vec<Statement>)],
        otherwise: &[Statement],
        out: &mut Builder,
    ) -> Result<Flow> {
        for (condition, body) in branches {
            if self.is_true(condition)? {
                return self.run(body, out);
            }
        }
        self.run(otherwise, out)
    }

    fn with(
        &self,
        assignments: &[(Target, Expr)],
        body: &[Statement],
        out: &mut Builder,
    ) -> Result<Flow> {
        let inner = self.inner();
        for (target, value) in assignments {
            inner.assign(target, self.evaluate(value)?)?;
        }
        inner.run(body, out)
    }

    fn capture(
        &self,
        target: Option<&Target>,
        filters: &[Application],
        body: &[Statement],
        out: &mut Builder,
    ) -> Result<Flow> {
        let (inner, mut captured) = (self.inner(), Builder::default());
        let flow = inner.run(body, &mut captured)?;
        if flow == Flow::Normal {
            let text = captured.finish().into();
            let value =
                filters.iter().try_fold(text, |value, filter| inner.filter(value, filter))?;
            match target {
                Some(target) => self.assign(target, value)?,
                None => out.push(value.text()?)?,
            }
        }
        Ok(flow)
    }

    fn call_block(
        &self,
        function: &Expr,
        arguments: &Arguments,
        caller: &Arc<Macro>,
        out: &mut Builder,
    ) -> Result<()> {
        let printed = self.call(function, arguments, Some(Closure::value(caller, self)))?;
        out.push(printed.text()?)
    }
}
