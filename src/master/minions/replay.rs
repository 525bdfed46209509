//! Recognising a repeated request, by its nonce.
//!
//! An honest retry and a replayed message look alike, so both get the first answer, and neither runs the
//! handler again.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use salt_crypto::request::plain_error;
use tokio::sync::SetOnce;

/// How many of a minion's latest state-changing requests are recognised.
const WINDOW: usize = 256;
/// How many bytes of answers are kept for one minion. Most answers are nil, and take none.
const MAX_KEPT_BYTES: usize = 64 << 10;
/// The memory that a cached answer takes besides its bytes.
const ANSWER_OVERHEAD: usize = 64;

/// The lowest bit of a remembered nonce says that its answer was nil.
const NIL: u64 = 1;

#[derive(Clone, Debug)]
pub(crate) enum Answer {
    /// A nil reply, which is sealed anew each time, so that keeping it costs no memory.
    Nil,
    Packed(Bytes),
}

#[derive(Debug, Default)]
pub(crate) struct ReplayWindow {
    seen: VecDeque<u64>,
    answers: VecDeque<(u64, Bytes)>,
    kept_bytes: usize,
    /// Bounded by the minion's requests in flight.
    running: Vec<(u64, Option<Arc<SetOnce<Answer>>>)>,
}

pub(crate) enum ReplayStatus {
    /// The caller must run the handler, then call `finish`.
    First,
    Running(Arc<SetOnce<Answer>>),
    Answered(Answer),
}

impl ReplayWindow {
    /// `nonce` is a keyed hash, so a peer cannot make it collide with another request's.
    pub(crate) fn check(&mut self, nonce: u64) -> ReplayStatus {
        let nonce = nonce & !NIL;
        if let Some((_, waiters)) = self.running.iter_mut().find(|(known, _)| *known == nonce) {
            return ReplayStatus::Running(Arc::clone(waiters.get_or_insert_default()));
        }
        let Some(seen) = self.seen.iter().find(|seen| **seen & !NIL == nonce) else {
            self.running.push((nonce, None));
            return ReplayStatus::First;
        };
        let kept = self.answers.iter().find(|(known, _)| *known == nonce);
        ReplayStatus::Answered(match kept {
            Some((_, answer)) => Answer::Packed(answer.clone()),
            None if seen & NIL != 0 => Answer::Nil,
            None => Answer::Packed(plain_error("this request was carried out before")),
        })
    }

    /// Records a nonce without caching an answer, and returns whether it is new. This is for
    /// requests whose handler runs again on a repeat.
    pub(crate) fn check_and_record(&mut self, nonce: u64) -> bool {
        let first = matches!(self.check(nonce), ReplayStatus::First);
        if first {
            self.finish(nonce, &Answer::Nil);
        }
        first
    }

    pub(crate) fn finish(&mut self, nonce: u64, answer: &Answer) {
        let nonce = nonce & !NIL;
        for (_, waiters) in self.running.extract_if(.., |(known, _)| *known == nonce) {
            let _ = waiters.map(|waiters| waiters.set(answer.clone()));
        }
        if self.seen.len() == WINDOW {
            self.seen.pop_front();
        }
        self.seen.push_back(if matches!(answer, Answer::Nil) { nonce | NIL } else { nonce });
        if let Answer::Packed(answer) = answer
            && cost(answer) <= MAX_KEPT_BYTES
        {
            self.kept_bytes += cost(answer);
            // The answer is copied, because the original may keep a larger buffer alive.
            self.answers.push_back((nonce, Bytes::copy_from_slice(answer)));
        }
        while let Some((oldest, answer)) = self.answers.front() {
            if self.kept_bytes <= MAX_KEPT_BYTES && self.seen.contains(oldest) {
                break;
            }
            self.kept_bytes -= cost(answer);
            self.answers.pop_front();
        }
    }
}

fn cost(answer: &Bytes) -> usize {
    answer.len() + ANSWER_OVERHEAD
}
