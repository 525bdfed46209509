//! Jinja's expressions, from the loosest operator to the tightest.

use super::super::error::{Result, invalid, unsupported};
use super::super::filters;
use super::super::python::{Comparison, Operator};
use super::super::runtime::step;
use super::lexer::Token;
use super::parser::{Parser, expected};
use super::{Application, Arguments, Expr, ExprKind as Kind, Passing};

type Rule<'s> = fn(&mut Parser<'s>) -> Result<Expr>;

impl<'s> Parser<'s> {
    /// An expression, or several that make a tuple without brackets.
    pub(super) fn tuple(&mut self, item: Rule<'s>) -> Result<Expr> {
        let first = item(self)?;
        if !self.is(",") {
            return Ok(first);
        }
        let (line, mut items) = (first.line, vec![first]);
        while self.skip(",") && !self.is_tag_end() {
            items.push(item(self)?);
        }
        Ok(Expr { line, kind: Kind::Tuple(items) })
    }

    pub(super) fn expression(&mut self) -> Result<Expr> {
        step()?;
        let unknown = self.unknown.len();
        let mut then = self.or()?;
        while self.skip("if") {
            self.lengthen_chain()?;
            let condition = self.or()?.into();
            let otherwise = self.skip("else").then(|| self.expression()).transpose()?.map(Box::new);
            let line = then.line;
            then =
                Expr { line, kind: Kind::Conditional { condition, then: then.into(), otherwise } };
            self.unknown.truncate(unknown);
        }
        Ok(then)
    }

    pub(super) fn or(&mut self) -> Result<Expr> {
        self.logical("or", Self::and, Kind::Or)
    }

    fn and(&mut self) -> Result<Expr> {
        self.logical("and", Self::not, Kind::And)
    }

    fn logical(
        &mut self,
        word: &str,
        operand: Rule<'s>,
        join: fn(Box<Expr>, Box<Expr>) -> Kind,
    ) -> Result<Expr> {
        let mut left = operand(self)?;
        while self.skip(word) {
            self.lengthen_chain()?;
            left = Expr { line: left.line, kind: join(left.into(), operand(self)?.into()) };
        }
        Ok(left)
    }

    fn not(&mut self) -> Result<Expr> {
        let line = self.line();
        if !self.skip("not") {
            return self.comparison();
        }
        step()?;
        Ok(Expr { line, kind: Kind::Not(self.not()?.into()) })
    }

    fn comparison(&mut self) -> Result<Expr> {
        let (first, mut others) = (self.sum()?, Vec::new());
        loop {
            let comparison = match (self.peek(), self.look(1)) {
                (Token::Name("not"), Token::Name("in")) => Some(Comparison::NotIn),
                (Token::Name("in"), _) => Some(Comparison::In),
                (Token::Operator(symbol), _) => Comparison::of_symbol(symbol),
                _ => None,
            };
            let Some(comparison) = comparison else { break };
            self.skip("not");
            self.next();
            others.push((comparison, self.sum()?));
        }
        Ok(match others.is_empty() {
            true => first,
            false => Expr { line: first.line, kind: Kind::Compare(first.into(), others) },
        })
    }

    fn sum(&mut self) -> Result<Expr> {
        self.binary(&[Operator::Add, Operator::Subtract], Self::concatenation)
    }

    fn concatenation(&mut self) -> Result<Expr> {
        let first = self.product()?;
        if !self.is("~") {
            return Ok(first);
        }
        let (line, mut parts) = (first.line, vec![first]);
        while self.skip("~") {
            parts.push(self.product()?);
        }
        Ok(Expr { line, kind: Kind::Concat(parts) })
    }

    fn product(&mut self) -> Result<Expr> {
        use Operator::{Divide, FloorDivide, Modulo, Multiply};
        self.binary(&[Multiply, Divide, FloorDivide, Modulo], Self::power)
    }

    fn power(&mut self) -> Result<Expr> {
        self.binary(&[Operator::Power], Self::filtered)
    }

    fn binary(&mut self, operators: &[Operator], operand: Rule<'s>) -> Result<Expr> {
        let mut left = operand(self)?;
        while let Some(&operator) = operators.iter().find(|operator| self.skip(operator.symbol())) {
            self.lengthen_chain()?;
            let line = left.line;
            left = Expr { line, kind: Kind::Binary(operator, left.into(), operand(self)?.into()) };
        }
        Ok(left)
    }

    fn filtered(&mut self) -> Result<Expr> {
        let mut value = self.unary()?;
        loop {
            let line = self.line();
            let kind = if self.skip("|") {
                Kind::Filter(value.into(), self.filter()?)
            } else if self.skip("is") {
                self.test(value)?
            } else if self.skip("(") {
                Kind::Call(value.into(), self.arguments()?)
            } else {
                return Ok(value);
            };
            self.lengthen_chain()?;
            value = Expr { line, kind };
        }
    }

    fn unary(&mut self) -> Result<Expr> {
        step()?;
        let line = self.line();
        let kind = if self.skip("-") {
            Kind::Negative(self.unary()?.into())
        } else if self.skip("+") {
            Kind::Positive(self.unary()?.into())
        } else {
            self.primary()?
        };
        self.postfix(Expr { line, kind })
    }

    fn primary(&mut self) -> Result<Kind> {
        if matches!(self.peek(), Token::TagEnd) {
            return Err(expected("an expression"));
        }
        Ok(match self.next() {
            Token::Name("true" | "True") => Kind::Bool(true),
            Token::Name("false" | "False") => Kind::Bool(false),
            Token::Name("none" | "None") => Kind::None,
            Token::Name(name) => {
                self.note_read(name);
                Kind::Name(name.into())
            }
            Token::Str(mut text) => {
                while let Token::Str(more) = self.peek() {
                    text.push_str(more);
                    self.next();
                }
                Kind::Str(text.into())
            }
            Token::Int(number) => Kind::Int(number),
            Token::Float(number) => Kind::Float(number),
            Token::Operator("(") => self.parenthesized()?,
            Token::Operator("[") => Kind::List(self.items("]", Self::expression)?),
            Token::Operator("{") => Kind::Dict(self.items("}", |parser| {
                let key = parser.expression()?;
                parser.expect(":")?;
                Ok((key, parser.expression()?))
            })?),
            _ => return Err(expected("an expression")),
        })
    }

    fn parenthesized(&mut self) -> Result<Kind> {
        let mut has_comma = false;
        let mut items = self.items(")", |parser| {
            let item = parser.expression()?;
            has_comma |= parser.is(",");
            Ok(item)
        })?;
        Ok(items.pop_if(|_| !has_comma).map_or(Kind::Tuple(items), |only| only.kind))
    }

    fn postfix(&mut self, mut value: Expr) -> Result<Expr> {
        loop {
            let line = self.line();
            let kind = if self.skip(".") {
                match self.next() {
                    Token::Name(name) => Kind::Attribute(value.into(), name.into()),
                    Token::Int(index) => {
                        Kind::Item(value.into(), Expr { line, kind: Kind::Int(index) }.into())
                    }
                    _ => return Err(expected("a name or a number")),
                }
            } else if self.skip("[") {
                self.subscript(value)?
            } else if self.skip("(") {
                Kind::Call(value.into(), self.arguments()?)
            } else {
                return Ok(value);
            };
            self.lengthen_chain()?;
            value = Expr { line, kind };
        }
    }

    fn subscript(&mut self, value: Expr) -> Result<Kind> {
        let bound = |parser: &mut Self| {
            (!parser.is(":") && !parser.is("]")).then(|| parser.tuple(Self::expression)).transpose()
        };
        let kind = match (bound(self)?, self.skip(":")) {
            (Some(key), false) => Kind::Item(value.into(), key.into()),
            (None, false) => return Err(unsupported("an empty subscript")),
            (start, true) => {
                let stop = bound(self)?;
                let stride = if self.skip(":") { bound(self)? } else { None };
                Kind::Slice(value.into(), Box::new([start, stop, stride]))
            }
        };
        self.expect("]").map(|()| kind)
    }

    /// What follows the opening bracket of a call.
    fn arguments(&mut self) -> Result<Arguments> {
        let arguments = self.items(")", |parser| {
            let passing = if parser.skip("*") {
                Passing::Spread
            } else if parser.skip("**") {
                Passing::SpreadNamed
            } else if *parser.look(1) == Token::Operator("=") {
                let name = parser.name()?;
                parser.next();
                Passing::Named(name.into())
            } else {
                Passing::Positional
            };
            Ok((passing, parser.expression()?))
        })?;
        let may_follow = |[(before, _), (after, _)]: &[(Passing, Expr); 2]| match after {
            Passing::Positional => *before == Passing::Positional,
            _ => *before != Passing::SpreadNamed,
        };
        match arguments.array_windows().all(may_follow) {
            true => Ok(arguments),
            false => Err(invalid("syntax error: the arguments are in the wrong order")),
        }
    }

    /// The name of a filter or a test.
    fn dotted_name(&mut self, check: fn(&str) -> Result<()>) -> Result<String> {
        let (line, mut name) = (self.line(), self.name()?.to_owned());
        while self.skip(".") {
            name = format!("{name}.{}", self.name()?);
            self.lengthen_chain()?;
        }
        if let Err(error) = check(&name)
            && !self.scope.is_conditional
        {
            self.unknown.push(error.at(self.path, line));
        }
        Ok(name)
    }

    pub(super) fn filter(&mut self) -> Result<Application> {
        let name = self.dotted_name(filters::check_filter)?.into();
        let arguments = if self.skip("(") { self.arguments()? } else { Vec::new() };
        Ok(Application { name, arguments })
    }

    fn test(&mut self, value: Expr) -> Result<Kind> {
        let (line, is_negated) = (self.line(), self.skip("not"));
        let name = self.dotted_name(filters::check_test)?.into();
        let has_bare_argument = match self.peek() {
            Token::Name("is") => return Err(invalid("syntax error: tests cannot be chained")),
            Token::Name(word) => !matches!(*word, "else" | "or" | "and"),
            Token::Str(_) | Token::Int(_) | Token::Float(_) | Token::Operator("[" | "{") => true,
            _ => false,
        };
        let arguments = if self.skip("(") {
            self.arguments()?
        } else if has_bare_argument {
            vec![(Passing::Positional, self.unary()?)]
        } else {
            Vec::new()
        };
        let kind = Kind::Test(value.into(), Application { name, arguments });
        Ok(if is_negated { Kind::Not(Expr { line, kind }.into()) } else { kind })
    }
}
