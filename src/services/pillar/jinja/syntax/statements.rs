//! Jinja's tags, and those that Salt adds.

use std::collections::HashSet;
use std::sync::Arc;

use salt_proto::Excerpt;

use super::super::super::syntax::Syntax;
use super::super::error::{Result, invalid, unsupported};
use super::super::runtime::{reserve, step};
use super::lexer::{Token, tokenize};
use super::parser::{Parser, expected};
use super::{
    Application, Block, Expr, ExprKind, For, Macro, Name, Source, Statement, StatementKind as Kind,
    Target, Template,
};

const LOADERS: [&str; 3] = ["load_yaml", "load_json", "load_text"];
const CONSTANTS: [&str; 6] = ["true", "false", "none", "True", "False", "None"];

pub(in super::super) fn parse(
    path: &str,
    source: &str,
    first_line: usize,
    syntax: &Syntax,
) -> Result<Template> {
    let mut parser = Parser::new(path, tokenize(path, source, first_line, syntax)?);
    let body = parser.statements(&[]).map_err(|error| error.at(path, parser.line()))?;
    let Parser { blocks, set_late, unknown, .. } = parser;
    match unknown.into_iter().next() {
        Some(error) => Err(error),
        None => Ok(Template { path: path.to_owned(), body, blocks, set_late }),
    }
}

impl<'s> Parser<'s> {
    /// Stops at the name of one of the tags in `ends`.
    fn statements(&mut self, ends: &[&str]) -> Result<Vec<Statement>> {
        step()?;
        let mut statements = Vec::new();
        loop {
            let line = self.line();
            let kind = match (self.next(), ends.last()) {
                (Token::Text(text), _) => Kind::Text(text.into()),
                (Token::PrintStart, _) => {
                    let value = self.tuple(Self::expression)?;
                    self.tag_end().map(|()| Kind::Print(value))?
                }
                (Token::BlockStart, _) if ends.iter().any(|end| self.is(end)) => break,
                (Token::BlockStart, _) => {
                    let kind = self.statement()?;
                    self.tag_end().map(|()| kind)?
                }
                (_, Some(end)) => return Err(expected(&format!("`{end}`"))),
                (_, None) => break,
            };
            statements.push(Statement { line, kind });
        }
        Ok(statements)
    }

    /// The end of an opening tag, and the statements after it.
    fn body(&mut self, ends: &[&str]) -> Result<Vec<Statement>> {
        self.skip(":");
        self.tag_end()?;
        self.statements(ends)
    }

    fn body_until(&mut self, end: &str) -> Result<Vec<Statement>> {
        let body = self.body(&[end])?;
        self.expect(end).map(|()| body)
    }

    fn scoped_body(&mut self, end: &str) -> Result<Vec<Statement>> {
        Ok(self.scoped(self.scope.is_in_loop, |parser| parser.body_until(end))?.0)
    }

    fn statement(&mut self) -> Result<Kind> {
        let tag = self.name()?;
        let loader = |prefix| {
            let format = tag.strip_prefix(prefix)?;
            LOADERS.into_iter().find(|loader| loader.strip_prefix("load_") == Some(format))
        };
        match tag {
            "if" => self.conditional(),
            "for" => self.for_loop(),
            "break" | "continue" if !self.scope.is_in_loop => {
                Err(invalid(format!("`{tag}` is outside a loop")))
            }
            "break" => Ok(Kind::Break),
            "continue" => Ok(Kind::Continue),
            "do" => self.tuple(Self::expression).map(Kind::Do),
            "print" => self.expression().map(Kind::Print),
            "set" => self.set(),
            "filter" => self.filter_block(),
            "with" => self.with(),
            "macro" => self.macro_definition(),
            "call" => self.call_block(),
            "include" => self.include(),
            "import" => self.import(None),
            "from" => self.import_names(),
            "block" => self.block(),
            "extends" if self.scope.is_nested || self.scope.is_conditional => {
                Err(unsupported("`extends` within another tag"))
            }
            "extends" => self.expression().map(Kind::Extends),
            "autoescape" => self.autoescape(),
            "profile" => self.profile(),
            _ if let Some(loader) = loader("import_") => self.import(Some(loader)),
            _ if let Some(loader) = loader("load_") => self.load(loader),
            _ => Err(invalid(format!("the tag {} is unknown or out of place", Excerpt::of(tag)))),
        }
    }

    fn conditional(&mut self) -> Result<Kind> {
        let was_conditional = std::mem::replace(&mut self.scope.is_conditional, true);
        let mut branches = Vec::new();
        while branches.is_empty() || self.skip("elif") {
            branches.push((self.tuple(Self::or)?, self.body(&["elif", "else", "endif"])?));
        }
        let otherwise = if self.skip("else") { self.body(&["endif"])? } else { Vec::new() };
        self.scope.is_conditional = was_conditional;
        self.expect("endif").map(|()| Kind::If(branches, otherwise))
    }

    fn for_loop(&mut self) -> Result<Kind> {
        let mut names = Vec::new();
        let target = self.target(&mut names)?;
        self.expect("in")?;
        let items = self.tuple(Self::or)?;
        let blocks = self.blocks.len();
        let ((condition, is_recursive, body), scope) = self.scoped(true, |parser| {
            parser.declare(&names)?;
            let condition = parser.skip("if").then(|| parser.expression()).transpose()?;
            Ok((condition, parser.skip("recursive"), parser.body(&["else", "endfor"])?))
        })?;
        let has_scoped_block = self.blocks.iter().skip(blocks).any(|block| block.is_scoped);
        let has_loop = is_recursive || has_scoped_block || scope.reads("loop");
        let otherwise = match self.skip("else") {
            true => self.scoped_body("endfor")?,
            false => self.expect("endfor").map(|()| Vec::new())?,
        };
        let node = For { target, items, condition, is_recursive, has_loop, body, otherwise };
        Ok(Kind::For(Arc::new(node)))
    }

    fn declare(&mut self, names: &[&'s str]) -> Result<()> {
        if self.scope.is_in_loop && names.contains(&"loop") {
            return Err(invalid("`loop` cannot be set in a loop"));
        }
        names.iter().for_each(|name| self.note_set(name));
        Ok(())
    }

    fn variable(&mut self) -> Result<&'s str> {
        let name = self.name()?;
        if CONSTANTS.contains(&name) { Err(expected("a variable")) } else { Ok(name) }
    }

    fn declared_variable(&mut self) -> Result<Name> {
        let name = self.variable()?;
        self.note_set(name);
        Ok(name.into())
    }

    /// What is assigned to. Its variables are added to `names`.
    fn target(&mut self, names: &mut Vec<&'s str>) -> Result<Target> {
        step()?;
        let mut targets = Vec::new();
        loop {
            let target = if self.skip("(") {
                let inner = self.target(names)?;
                self.expect(")").map(|()| inner)?
            } else {
                let name = self.variable()?;
                if self.skip(".") {
                    self.note_read(name);
                    Target::Attribute(name.into(), self.name()?.into())
                } else {
                    names.push(name);
                    Target::Name(name.into())
                }
            };
            let has_comma = self.skip(",");
            if !has_comma && targets.is_empty() {
                return Ok(target);
            }
            targets.push(target);
            if !has_comma || self.is(")") {
                return Ok(Target::Tuple(targets));
            }
        }
    }

    fn set(&mut self) -> Result<Kind> {
        let mut names = Vec::new();
        let target = self.target(&mut names)?;
        let kind = if self.skip("=") {
            Kind::Set(target, self.tuple(Self::expression)?)
        } else {
            Kind::Capture(Some(target), self.more_filters(None)?, self.scoped_body("endset")?)
        };
        self.declare(&names).map(|()| kind)
    }

    fn more_filters(&mut self, first: Option<Application>) -> Result<Vec<Application>> {
        let mut filters = Vec::from_iter(first);
        while self.skip("|") {
            filters.push(self.filter()?);
        }
        Ok(filters)
    }

    fn filter_block(&mut self) -> Result<Kind> {
        let first = self.filter()?;
        Ok(Kind::Capture(None, self.more_filters(Some(first))?, self.scoped_body("endfilter")?))
    }

    fn load(&mut self, loader: &str) -> Result<Kind> {
        self.expect("as")?;
        let mut names = Vec::new();
        let target = self.target(&mut names)?;
        let (body, _) = self.scoped(false, |parser| parser.body_until("endload"))?;
        let filter = Application { name: loader.into(), arguments: Vec::new() };
        self.declare(&names).map(|()| Kind::Capture(Some(target), vec![filter], body))
    }

    fn with(&mut self) -> Result<Kind> {
        let (mut names, mut assignments) = (Vec::new(), Vec::new());
        while !self.is_tag_end() {
            if !assignments.is_empty() {
                self.expect(",")?;
            }
            let target = self.target(&mut names)?;
            self.expect("=")?;
            assignments.push((target, self.expression()?));
        }
        let (body, _) = self.scoped(self.scope.is_in_loop, |parser| {
            parser.declare(&names)?;
            parser.body_until("endwith")
        })?;
        Ok(Kind::With(assignments, body))
    }

    fn autoescape(&mut self) -> Result<Kind> {
        match self.expression()?.kind {
            ExprKind::Bool(false) => Ok(Kind::With(Vec::new(), self.scoped_body("endautoescape")?)),
            _ => Err(unsupported("`autoescape`")),
        }
    }

    /// Salt only logs how long the body takes.
    fn profile(&mut self) -> Result<Kind> {
        self.expect("as")?;
        self.expression()?;
        Ok(Kind::If(Vec::new(), self.body_until("endprofile")?))
    }

    /// What follows the opening bracket of a macro's parameters.
    fn parameters(&mut self) -> Result<Vec<(&'s str, Option<Expr>)>> {
        let (mut has_default, mut names) = (false, HashSet::new());
        self.items(")", |parser| {
            let name = parser.variable()?;
            if !names.insert(name) {
                return Err(invalid("two parameters have the same name"));
            }
            let default = parser.skip("=").then(|| parser.expression()).transpose()?;
            if std::mem::replace(&mut has_default, default.is_some()) && default.is_none() {
                return Err(expected("a default for each parameter after one that has one"));
            }
            Ok((name, default))
        })
    }

    fn macro_body(&mut self, parameters: Vec<(&'s str, Option<Expr>)>, end: &str) -> Result<Macro> {
        let (body, scope) = self.scoped(false, |parser| {
            parameters.iter().for_each(|(name, _)| parser.note_set(name));
            parser.body_until(end)
        })?;
        Ok(Macro {
            parameters: parameters.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            takes_caller: scope.reads("caller"),
            takes_varargs: scope.reads("varargs"),
            takes_kwargs: scope.reads("kwargs"),
            body,
        })
    }

    fn macro_definition(&mut self) -> Result<Kind> {
        let name = self.declared_variable()?;
        self.expect("(")?;
        let parameters = self.parameters()?;
        Ok(Kind::Macro(name, Arc::new(self.macro_body(parameters, "endmacro")?)))
    }

    fn call_block(&mut self) -> Result<Kind> {
        let parameters = if self.skip("(") { self.parameters()? } else { Vec::new() };
        let ExprKind::Call(function, arguments) = self.expression()?.kind else {
            return Err(expected("a call"));
        };
        Ok(Kind::Call(function, arguments, Arc::new(self.macro_body(parameters, "endcall")?)))
    }

    /// Reads `with context` or `without context`.
    fn context(&mut self) -> Option<bool> {
        let (Token::Name(word @ ("with" | "without")), Token::Name("context")) =
            (self.peek(), self.look(1))
        else {
            return None;
        };
        let with_context = *word == "with";
        self.next();
        self.next();
        Some(with_context)
    }

    fn include(&mut self) -> Result<Kind> {
        let (name, ignore_missing) = (self.expression()?, self.skip("ignore"));
        if ignore_missing {
            self.expect("missing")?;
        }
        let source = Source { name, with_context: self.context().unwrap_or(true) };
        Ok(Kind::Include { source, ignore_missing })
    }

    fn import(&mut self, loader: Option<&'static str>) -> Result<Kind> {
        let name = self.expression()?;
        self.expect("as")?;
        let alias = self.declared_variable()?;
        let source = Source { name, with_context: self.context().unwrap_or(false) };
        Ok(Kind::Import(source, alias, loader))
    }

    fn import_names(&mut self) -> Result<Kind> {
        let (name, mut names) = (self.expression()?, Vec::new());
        self.expect("import")?;
        let with_context = loop {
            if let Some(with_context) = self.context() {
                break with_context;
            }
            let exported = self.variable()?;
            if exported.starts_with('_') {
                return Err(invalid("a name that starts with an underscore cannot be imported"));
            }
            let alias = if self.skip("as") { self.variable()? } else { exported };
            self.note_set(alias);
            names.push((exported.into(), alias.into()));
            if !self.skip(",") {
                break self.context().unwrap_or(false);
            }
        };
        Ok(Kind::FromImport(Source { name, with_context }, names))
    }

    fn block(&mut self) -> Result<Kind> {
        let (name, is_scoped) = (self.name()?, self.skip("scoped"));
        if self.is("required") {
            return Err(unsupported("a `required` block"));
        }
        // A block is a function of its own, which sees no variable of the scopes around it.
        let outer = std::mem::take(&mut self.scope);
        let (body, _) = self.scoped(false, |parser| parser.body_until("endblock"))?;
        self.scope = outer;
        self.skip(name);
        reserve(self.blocks.len() * size_of::<Name>())?;
        if self.blocks.iter().any(|block| *block.name == *name) {
            return Err(invalid("two blocks have the same name"));
        }
        let block = Arc::new(Block { name: name.into(), is_scoped, body });
        self.blocks.push(Arc::clone(&block));
        Ok(Kind::Block(block))
    }
}
