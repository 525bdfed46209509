//! What all templates of one pillar share: their limits, their heap and Salt's dialect.
//!
//! A pillar is compiled on one thread from start to end, so this state is thread-local. That lets
//! each value charge its cost where it is made, so no operation can forget to.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use salt_proto::Value as Data;

use super::super::cache::{Cache, Digest};
use super::super::error::{PillarErrorKind, Problem};
use super::super::inputs::Inputs;
use super::error::{Error, Result};
use crate::services::release::SaltRelease;

/// The *fuel*: the work that all templates of one pillar may do, counted in bytes handled.
const FUEL: usize = 256 << 20;
/// The fuel for the smallest piece of work.
const STEP_BYTES: usize = 32;
/// The fuel for compiling and running a regular expression, besides its text.
pub(super) const REGEX_COST: usize = 32 << 10;
/// Half of a thread's usual stack, and enough for macros that recurse a hundred times.
const MAX_STACK_BYTES: usize = 1 << 20;

thread_local! {
    static FUEL_LEFT: Cell<usize> = const { Cell::new(0) };
    static STACK_BASE: Cell<usize> = const { Cell::new(0) };
    static HEAP: RefCell<Vec<Rc<dyn Container>>> = const { RefCell::new(Vec::new()) };
    static DIALECT: Cell<Dialect> = Cell::default();
    static INPUTS: RefCell<Option<Arc<Inputs>>> = const { RefCell::new(None) };
    static CACHE: RefCell<Option<Arc<Cache>>> = const { RefCell::new(None) };
}

/// The options that change what an expression gives.
#[derive(Clone, Copy, Default)]
pub(super) struct Dialect {
    pub(super) allow_undefined: bool,
    pub(super) release: SaltRelease,
}

/// Anything that holds values, and so can be part of a cycle or of a very long chain.
pub(super) trait Container {
    fn clear(&self);
}

/// Sets this thread up for one pillar, and frees all its containers when dropped.
pub(super) struct Runtime(PhantomData<Rc<()>>);

impl Runtime {
    pub(super) fn start(dialect: Dialect, cache: Arc<Cache>, inputs: Arc<Inputs>) -> Self {
        INPUTS.set(Some(inputs));
        CACHE.set(Some(cache));
        FUEL_LEFT.set(FUEL);
        STACK_BASE.set(stack_position());
        DIALECT.set(dialect);
        Self(PhantomData)
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        // Emptying each while all are alive breaks cycles, and no drop recurses.
        let containers = HEAP.take();
        CACHE.take();
        INPUTS.take();
        containers.iter().for_each(|container| container.clear());
        containers.into_iter().rev().for_each(drop);
    }
}

pub(super) fn dialect() -> Dialect {
    DIALECT.get()
}

/// Keeps this pillar from being given again without its templates being run. Every function must
/// call it that has an effect, or whose result does not follow from its arguments and the settings.
pub(super) fn mark_volatile() {
    INPUTS.with_borrow(|inputs| inputs.as_deref().map(Inputs::mark_volatile));
}

/// As [`Cache::document`], for a filter that parses text.
pub(super) fn document(
    digest: Digest,
    parse: impl FnOnce() -> Result<Data, Problem>,
) -> Result<Data, Problem> {
    match CACHE.with_borrow(Clone::clone) {
        Some(cache) => cache.document(digest, parse),
        None => parse(),
    }
}

/// Puts a container on the heap, where it stays until the pillar is done.
pub(super) fn allocate<T: Container + 'static>(container: T) -> Rc<T> {
    let container = Rc::new(container);
    retain(Rc::clone(&container));
    container
}

/// As [`allocate`], for a container that exists already.
pub(super) fn retain<T: Container + 'static>(container: Rc<T>) {
    charge(size_of::<T>() + size_of::<[Rc<dyn Container>; 2]>());
    HEAP.with_borrow_mut(|heap| heap.push(container));
}

/// Charges fuel for bytes that have been handled. If fuel runs out, the next [`step`] fails.
pub(super) fn charge(bytes: usize) {
    FUEL_LEFT.set(FUEL_LEFT.get().saturating_sub(bytes));
}

/// Does some work, and gives the fuel that it took as well.
pub(super) fn metered<T>(work: impl FnOnce() -> T) -> (T, usize) {
    let before = FUEL_LEFT.get();
    let result = work();
    (result, before.saturating_sub(FUEL_LEFT.get()))
}

/// Charges fuel for bytes before they are handled, and fails if too little is left.
pub(super) fn reserve(bytes: usize) -> Result<()> {
    charge(bytes.saturating_add(STEP_BYTES));
    match FUEL_LEFT.get() {
        0 => Err(Error::new(PillarErrorKind::Limit, "the templates do too much work")),
        _ => Ok(()),
    }
}

/// Charges fuel for one step, and checks the depth of the stack. Every loop and every recursive
/// function calls it.
pub(super) fn step() -> Result<()> {
    if STACK_BASE.get().abs_diff(stack_position()) > MAX_STACK_BYTES {
        return Err(Error::new(PillarErrorKind::Limit, "a template or a value nests too deeply"));
    }
    reserve(0)
}

fn stack_position() -> usize {
    let marker = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}
