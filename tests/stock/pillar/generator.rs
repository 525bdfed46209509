//! Random templates over all filters, tests, operators and methods, on values of every type.

use fastrand::Rng;
use salt_proto::Value;
use saltstack_sdk::config::parse_yaml;

/// How often each construct is tried.
const ROUNDS: usize = 7;

pub(super) struct Generator {
    random: Rng,
    grammar: Value,
}

impl Generator {
    pub(super) fn new(seed: u64) -> Self {
        let grammar = parse_yaml(include_str!("grammar.yaml")).unwrap();
        Self { random: Rng::with_seed(seed), grammar }
    }

    pub(super) fn templates(&mut self) -> Vec<String> {
        let mut patterns = Vec::new();
        for group in ["filters", "tests", "operators", "methods"] {
            patterns.extend(self.choices(group).iter().map(|it| format!("{{{{ {it} }}}}")));
        }
        patterns.extend(self.choices("statements"));
        let all = patterns.iter().cycle().take(patterns.len() * ROUNDS);
        all.map(|pattern| self.expand(pattern, true)).collect()
    }

    fn choices(&self, name: &str) -> Vec<String> {
        let text = self.grammar.get(name).unwrap_or_else(|| panic!("no {name}")).as_str().unwrap();
        text.lines()
            .flat_map(|line| line.split(" ¦ "))
            .map(|it| it.replace('↵', "\n").replace('∅', ""))
            .collect()
    }

    /// Fills each `$name` with one of that rule's choices. Now and then, a value of the wrong type
    /// takes the place of a capitalised one.
    fn expand(&mut self, pattern: &str, may_stray: bool) -> String {
        let mut pieces = pattern.split('$');
        let mut text = pieces.next().unwrap().to_owned();
        for piece in pieces {
            let rest = piece.trim_start_matches(|c: char| c.is_ascii_alphabetic());
            let name = piece.strip_suffix(rest).unwrap();
            let strays =
                may_stray && name.starts_with(char::is_uppercase) && self.random.u8(..6) == 0;
            let choices = self.choices(if strays { "Any" } else { name });
            let choice = self.random.choice(choices).unwrap();
            text += &self.expand(&choice, false);
            text += rest;
        }
        text
    }
}
