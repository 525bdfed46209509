use super::{Error, Token};

/// Finds where one value ends in a stream, looking at each byte once and keeping none.
#[derive(Clone, Debug)]
pub(crate) struct Scanner {
    values_left: u64,
    content_left: u64,
}

impl Scanner {
    pub(crate) fn new() -> Self {
        Self { values_left: 1, content_left: 0 }
    }

    /// Returns how much of `input` belongs to the value. A token that is cut short is left over.
    pub(crate) fn advance(&mut self, input: &[u8]) -> Result<usize, Error> {
        let mut rest = input;
        loop {
            let skipped = self.content_left.min(rest.len() as u64);
            self.content_left -= skipped;
            rest = rest.get(skipped as usize..).unwrap_or_default();
            if self.content_left > 0 || self.values_left == 0 {
                break;
            }
            let mut after = rest;
            let token = match Token::read(&mut after) {
                Err(Error::Truncated) => break,
                token => token?,
            };
            rest = after;
            self.content_left = token.content() as u64;
            self.values_left = (self.values_left - 1).saturating_add(token.members());
        }
        Ok(input.len() - rest.len())
    }

    /// The fewest bytes that could still complete the value: zero once it has ended.
    pub(crate) fn missing(&self) -> u64 {
        self.content_left.saturating_add(self.values_left)
    }
}
