//! The parser's position among the tokens, and its record of which names each scope uses.

use std::collections::HashSet;
use std::sync::Arc;

use super::super::super::error::PillarErrorKind;
use super::super::error::{Error, Result, invalid};
use super::lexer::Token;
use super::{Block, Name};

/// Operators and filters in a row. Each makes the tree one level deeper.
const MAX_CHAIN: usize = 500;

pub(super) struct Parser<'s> {
    pub(super) path: &'s str,
    tokens: Vec<(Token<'s>, usize)>,
    position: usize,
    /// No less than the depth of the expression so far.
    pub(super) chain: usize,
    /// The scope that is being parsed. Those around it are on the call stack.
    pub(super) scope: Scope<'s>,
    pub(super) set_late: Vec<Name>,
    pub(super) blocks: Vec<Arc<Block>>,
    /// Unknown filters and tests. Under a condition, Jinja reports one only when it is reached.
    pub(super) unknown: Vec<Error>,
}

#[derive(Default)]
pub(super) struct Scope<'s> {
    /// The names that it reads or sets itself.
    own: HashSet<&'s str>,
    /// The names that it, or a scope within it, has read without setting them first.
    free: HashSet<&'s str>,
    pub(super) is_in_loop: bool,
    pub(super) is_conditional: bool,
    pub(super) is_nested: bool,
}

impl Scope<'_> {
    pub(super) fn reads(&self, name: &str) -> bool {
        self.free.contains(name)
    }
}

impl<'s> Parser<'s> {
    pub(super) fn new(path: &'s str, tokens: Vec<(Token<'s>, usize)>) -> Self {
        let (set_late, blocks, unknown) = (Vec::new(), Vec::new(), Vec::new());
        let scope = Scope::default();
        Self { path, tokens, position: 0, chain: 0, scope, set_late, blocks, unknown }
    }

    pub(super) fn peek(&self) -> &Token<'s> {
        self.look(0)
    }

    pub(super) fn look(&self, ahead: usize) -> &Token<'s> {
        self.tokens.get(self.position + ahead).map_or(&Token::End, |(token, _)| token)
    }

    pub(super) fn line(&self) -> usize {
        self.tokens.get(self.position).or(self.tokens.last()).map_or(1, |(_, line)| *line)
    }

    pub(super) fn next(&mut self) -> Token<'s> {
        let token = self.peek().clone();
        self.position += 1;
        token
    }

    /// Whether the next token is this operator or word.
    pub(super) fn is(&self, text: &str) -> bool {
        matches!(self.peek(), Token::Name(next) | Token::Operator(next) if *next == text)
    }

    pub(super) fn skip(&mut self, text: &str) -> bool {
        let found = self.is(text);
        self.position += usize::from(found);
        found
    }

    pub(super) fn expect(&mut self, text: &str) -> Result<()> {
        if self.skip(text) { Ok(()) } else { Err(expected(&format!("`{text}`"))) }
    }

    pub(super) fn is_tag_end(&self) -> bool {
        *self.peek() == Token::TagEnd
    }

    pub(super) fn tag_end(&mut self) -> Result<()> {
        if !self.is_tag_end() {
            return Err(expected("the end of the tag"));
        }
        (self.position, self.chain) = (self.position + 1, 0);
        Ok(())
    }

    pub(super) fn name(&mut self) -> Result<&'s str> {
        let Token::Name(name) = *self.peek() else { return Err(expected("a name")) };
        self.position += 1;
        Ok(name)
    }

    pub(super) fn lengthen_chain(&mut self) -> Result<()> {
        self.chain += 1;
        if self.chain > MAX_CHAIN {
            let cause = format!("an expression has over {MAX_CHAIN} operators in a row");
            return Err(Error::new(PillarErrorKind::Limit, cause));
        }
        Ok(())
    }

    /// Items separated by commas, and the closing bracket.
    pub(super) fn items<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (mut items, start, mut longest) = (Vec::new(), self.chain, self.chain);
        while !self.skip(close) {
            self.chain = start;
            items.push(item(self)?);
            longest = longest.max(self.chain);
            if !self.is(close) {
                self.expect(",")?;
            }
        }
        self.chain = longest;
        Ok(items)
    }

    pub(super) fn note_read(&mut self, name: &'s str) {
        if self.scope.own.insert(name) {
            self.scope.free.insert(name);
        }
    }

    pub(super) fn note_set(&mut self, name: &'s str) {
        if self.scope.own.insert(name) && self.scope.reads(name) && !self.scope.is_conditional {
            self.set_late.push(name.into());
        }
    }

    /// Parses something that has a scope of its own, and gives that scope too.
    pub(super) fn scoped<T>(
        &mut self,
        is_in_loop: bool,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Scope<'s>)> {
        let inner = Scope { is_in_loop, is_nested: true, ..Scope::default() };
        let outer = std::mem::replace(&mut self.scope, inner);
        let parsed = parse(self)?;
        let inner = std::mem::replace(&mut self.scope, outer);
        let unset = inner.free.iter().filter(|name| !self.scope.own.contains(*name));
        self.scope.free.extend(unset);
        Ok((parsed, inner))
    }
}

pub(super) fn expected(what: &str) -> Error {
    invalid(format!("syntax error: expected {what}"))
}
