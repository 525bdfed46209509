//! `for`, and its variable `loop`.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use super::super::error::{Result, invalid};
use super::super::python::{Args, Function, Generator, Items, Object, Value};
use super::super::runtime::{Container, allocate};
use super::super::syntax::For;
use super::super::text::Builder;
use super::scope::Scope;
use super::statements::Flow;

impl Scope {
    pub(super) fn for_loop(&self, node: &Arc<For>, out: &mut Builder) -> Result<Flow> {
        self.go_through(node, self.evaluate(&node.items)?, 1, out)
    }

    fn go_through(
        &self,
        node: &Arc<For>,
        source: Value,
        depth: usize,
        out: &mut Builder,
    ) -> Result<Flow> {
        let mut items = self.selected(node, source.iter()?);
        let mut variable = None;
        if node.has_loop {
            let is_sized = node.condition.is_none() && !matches!(source, Value::Generator(_));
            let state = Loop::start(items, is_sized.then_some(source), depth);
            let recursion = node.is_recursive.then(|| (Arc::clone(node), self.captured()));
            variable = Some((
                Arc::from("loop"),
                Value::object(Loop { state: Rc::clone(&state), recursion }),
            ));
            items = Box::new(std::iter::from_fn(move || state.advance().transpose()));
        }
        // As in Jinja, `else` runs unless the body has once reached its end.
        let mut has_finished_one = false;
        for item in items {
            let inner = self.inner();
            inner.assign(&node.target, item?)?;
            if let Some((name, value)) = &variable {
                inner.set(name, value.clone());
            }
            match inner.run(&node.body, out)? {
                Flow::Normal => has_finished_one = true,
                Flow::Continue => {}
                Flow::Break => break,
            }
        }
        if has_finished_one { Ok(Flow::Normal) } else { self.inner().run(&node.otherwise, out) }
    }

    /// The items that meet the loop's condition, each tested only when it is needed.
    fn selected(&self, node: &Arc<For>, items: Items) -> Items {
        if node.condition.is_none() {
            return items;
        }
        let (node, scope) = (Arc::clone(node), self.clone());
        let select = move |item: Result<Value>| {
            let (inner, item) = (scope.inner(), item?);
            inner.assign(&node.target, item.clone())?;
            let is_selected = node.condition.as_ref().map_or(Ok(true), |it| inner.is_true(it))?;
            Ok(is_selected.then_some(item))
        };
        Box::new(items.map(select).filter_map(Result::transpose))
    }
}

struct Loop {
    state: Rc<State>,
    recursion: Option<(Arc<For>, Scope)>,
}

struct State {
    rest: Rc<Generator>,
    depth: usize,
    /// How many items the body has been given.
    count: Cell<usize>,
    length: Cell<Option<usize>>,
    values: RefCell<Values>,
}

#[derive(Default)]
struct Values {
    /// What the loop goes through, if that knows its length.
    sized: Option<Value>,
    previous: Option<Value>,
    current: Option<Value>,
    /// Taken from `rest` to answer `last`, `nextitem` or `length`.
    ahead: VecDeque<Value>,
    last_changed: Option<Value>,
}

impl Container for State {
    fn clear(&self) {
        self.values.take();
    }
}

impl State {
    fn advance(&self) -> Result<Option<Value>> {
        let Some(item) = self.peek()? else { return Ok(None) };
        let mut values = self.values.borrow_mut();
        values.ahead.pop_front();
        values.previous = values.current.replace(item.clone());
        self.count.set(self.count.get() + 1);
        Ok(Some(item))
    }

    fn peek(&self) -> Result<Option<Value>> {
        if self.values.borrow().ahead.is_empty() {
            let next = self.rest.next()?;
            self.values.borrow_mut().ahead.extend(next);
        }
        Ok(self.values.borrow().ahead.front().cloned())
    }

    fn length(&self) -> Result<usize> {
        let sized = self.values.borrow().sized.clone();
        let length = match (self.length.get(), sized) {
            (Some(length), _) => length,
            (None, Some(sized)) => sized.len()?,
            (None, None) => {
                while let Some(item) = self.rest.next()? {
                    self.values.borrow_mut().ahead.push_back(item);
                }
                self.count.get() + self.values.borrow().ahead.len()
            }
        };
        self.length.set(Some(length));
        Ok(length)
    }

    fn cycle(&self, args: Args) -> Result<Value> {
        let index = self.count.get().saturating_sub(1).checked_rem(args.positional.len());
        let item =
            index.and_then(|index| args.positional.get(index)).filter(|_| args.named.is_empty());
        item.cloned().ok_or_else(|| invalid("items are needed"))
    }

    fn changed(&self, args: Args) -> Result<Value> {
        let now = Value::tuple(args.positional);
        let before = self.values.borrow_mut().last_changed.replace(now.clone());
        Ok((!before.map_or(Ok(false), |before| before.equals(&now))?).into())
    }
}

impl Loop {
    fn start(items: Items, sized: Option<Value>, depth: usize) -> Rc<State> {
        let values = RefCell::new(Values { sized, ..Values::default() });
        let (count, length) = (Cell::new(0), Cell::new(None));
        allocate(State { rest: Generator::new(items), depth, count, length, values })
    }
}

impl Object for Loop {
    fn type_name(&self) -> &'static str {
        "the variable `loop`"
    }

    fn attribute(&self, name: &str) -> Result<Option<Value>> {
        let (state, count) = (Rc::clone(&self.state), self.state.count.get() as i128);
        Ok(Some(match name {
            "index" => Value::Int(count),
            "index0" => Value::Int(count - 1),
            "revindex" => Value::Int(state.length()? as i128 - count + 1),
            "revindex0" => Value::Int(state.length()? as i128 - count),
            "first" => (count == 1).into(),
            "last" => state.peek()?.is_none().into(),
            "length" => state.length()?.into(),
            "depth" => state.depth.into(),
            "depth0" => (state.depth - 1).into(),
            "previtem" => return Ok(state.values.borrow().previous.clone()),
            "nextitem" => return state.peek(),
            "cycle" => Function::value("cycle", move |args| state.cycle(args)),
            "changed" => Function::value("changed", move |args| state.changed(args)),
            _ => return Ok(None),
        }))
    }

    fn is_callable(&self) -> bool {
        true
    }

    fn call(&self, args: Args) -> Result<Value> {
        let (node, scope) =
            self.recursion.as_ref().ok_or_else(|| invalid("the loop is not `recursive`"))?;
        let ([items], mut out) = (args.required(["iterable"])?, Builder::default());
        scope.go_through(node, items, self.state.depth + 1, &mut out)?;
        Ok(out.finish().into())
    }
}
