//! Bounds on what a target may cost. Minions choose targets too, in mine and peer calls.

use super::TargetError;

/// Parentheses, groups and nodegroups are parsed by recursion. People nest a few levels.
pub(super) const MAX_NESTING: usize = 48;

/// Each delimiter in a grain or pillar expression starts a pattern. An IPv6 address has seven.
pub(super) const MAX_DELIMITERS: usize = 64;

/// Nodegroups that include others twice grow exponentially. This holds 100,000 long ids.
pub(super) const MAX_EXPANDED_BYTES: usize = 8 << 20;

/// In units of about one pattern character: enough to spell out 10,000 host names.
const MAX_COMPILED_SIZE: usize = 500_000;
const UNIT_BYTES: usize = 50;

/// In steps of about one character compared: enough to search a pillar of a few megabytes.
const MAX_STEPS: usize = 8_000_000;

/// What is left of the size that all patterns of one target may have together.
pub(super) struct SizeBudget(usize);

impl SizeBudget {
    pub(super) fn new() -> Self {
        Self(MAX_COMPILED_SIZE)
    }

    /// About the memory of the patterns so far.
    pub(super) fn bytes_taken(&self) -> usize {
        (MAX_COMPILED_SIZE - self.0) * UNIT_BYTES
    }

    pub(super) fn take(&mut self, size: usize) -> Result<(), TargetError> {
        let left = self.0.checked_sub(size);
        self.0 = left.ok_or(TargetError::TooComplex("its patterns are too large"))?;
        Ok(())
    }
}

/// What is left of the work that one minion may cost.
pub(super) struct StepBudget(usize);

impl StepBudget {
    pub(super) fn new() -> Self {
        Self(MAX_STEPS)
    }

    pub(super) fn unlimited() -> Self {
        Self(usize::MAX)
    }

    pub(super) fn spend(&mut self, steps: usize) -> Result<(), Undecided> {
        self.0 = self.0.checked_sub(steps).ok_or(Undecided)?;
        Ok(())
    }
}

/// A limit was hit, or Salt would raise. This differs from a mismatch, which `not` would invert.
pub(super) struct Undecided;

pub(super) type Verdict = Result<bool, Undecided>;

/// [`Iterator::any`] for tests that can be undecided.
pub(super) fn any<T>(
    items: impl IntoIterator<Item = T>,
    mut test: impl FnMut(T) -> Verdict,
) -> Verdict {
    for item in items {
        if test(item)? {
            return Ok(true);
        }
    }
    Ok(false)
}
