//! From a template's source to its tree, which holds no values and can be shared between threads.

mod expressions;
mod lexer;
mod parser;
mod statements;

use std::sync::Arc;

pub(super) use statements::parse;

use super::python::{Comparison, Operator};

pub(super) type Name = Arc<str>;

pub(super) struct Template {
    pub(super) path: String,
    pub(super) body: Vec<Statement>,
    pub(super) blocks: Vec<Arc<Block>>,
    /// Names that an inner scope reads before an outer one sets them. Jinja may then hide a
    /// variable of the same name that the template was given.
    pub(super) set_late: Vec<Name>,
}

pub(super) struct Statement {
    pub(super) line: usize,
    pub(super) kind: StatementKind,
}

pub(super) enum StatementKind {
    Text(Box<str>),
    Print(Expr),
    Do(Expr),
    /// Conditions with their bodies, and the body of `else`.
    If(Vec<(Expr, Vec<Statement>)>, Vec<Statement>),
    For(Arc<For>),
    Break,
    Continue,
    Set(Target, Expr),
    /// A body's output, filtered. It is assigned, or else printed.
    Capture(Option<Target>, Vec<Application>, Vec<Statement>),
    With(Vec<(Target, Expr)>, Vec<Statement>),
    Macro(Name, Arc<Macro>),
    /// A function, its arguments and its `caller`.
    Call(Box<Expr>, Arguments, Arc<Macro>),
    Include {
        source: Source,
        ignore_missing: bool,
    },
    /// With the filter that `import_yaml` and the like apply.
    Import(Source, Name, Option<&'static str>),
    /// Each name with its alias.
    FromImport(Source, Vec<(Name, Name)>),
    Extends(Expr),
    Block(Arc<Block>),
}

/// Another template.
pub(super) struct Source {
    pub(super) name: Expr,
    pub(super) with_context: bool,
}

pub(super) struct For {
    pub(super) target: Target,
    pub(super) items: Expr,
    pub(super) condition: Option<Expr>,
    pub(super) is_recursive: bool,
    /// Whether the body has the variable `loop`.
    pub(super) has_loop: bool,
    pub(super) body: Vec<Statement>,
    pub(super) otherwise: Vec<Statement>,
}

pub(super) struct Macro {
    pub(super) parameters: Vec<(Name, Option<Expr>)>,
    pub(super) takes_caller: bool,
    pub(super) takes_varargs: bool,
    pub(super) takes_kwargs: bool,
    pub(super) body: Vec<Statement>,
}

pub(super) struct Block {
    pub(super) name: Name,
    pub(super) is_scoped: bool,
    pub(super) body: Vec<Statement>,
}

pub(super) enum Target {
    Name(Name),
    /// An attribute of a namespace.
    Attribute(Name, Name),
    Tuple(Vec<Target>),
}

pub(super) struct Expr {
    pub(super) line: usize,
    pub(super) kind: ExprKind,
}

pub(super) enum ExprKind {
    None,
    Bool(bool),
    Int(i128),
    Float(f64),
    Str(Arc<str>),
    Name(Name),
    List(Vec<Expr>),
    Tuple(Vec<Expr>),
    Dict(Vec<(Expr, Expr)>),
    Attribute(Box<Expr>, Name),
    Item(Box<Expr>, Box<Expr>),
    Slice(Box<Expr>, Box<[Option<Expr>; 3]>),
    Call(Box<Expr>, Arguments),
    Filter(Box<Expr>, Application),
    Test(Box<Expr>, Application),
    Not(Box<Expr>),
    Negative(Box<Expr>),
    Positive(Box<Expr>),
    Binary(Operator, Box<Expr>, Box<Expr>),
    Concat(Vec<Expr>),
    Compare(Box<Expr>, Vec<(Comparison, Expr)>),
    And(Box<Expr>, Box<Expr>),
    Or(Box<Expr>, Box<Expr>),
    Conditional { condition: Box<Expr>, then: Box<Expr>, otherwise: Option<Box<Expr>> },
}

/// A filter or a test, with its arguments.
pub(super) struct Application {
    pub(super) name: Name,
    pub(super) arguments: Arguments,
}

pub(super) type Arguments = Vec<(Passing, Expr)>;

#[derive(PartialEq)]
pub(super) enum Passing {
    Positional,
    Named(Name),
    /// `*items`
    Spread,
    /// `**entries`
    SpreadNamed,
}
