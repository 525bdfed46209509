//! Seeded minions and targets. Targets are built from the minions' own data, so that many match.

use fastrand::Rng;
use salt_proto::{Map, Target, Value};

#[rustfmt::skip]
const IDS: &[&str] = &[
    "web1", "web2", "web10", "Web1", "db-1.example.com", "a", "aa", "ab", "b]", "a,b", "žluť",
    "कि1", "a-b", "[a", "a b", "^a!", "a{2}", "ab\n",
];
const KEYS: &[&str] = &["os", "Os", "roles", "a", "b", "0", "1", "a:b", "*", "ž", "true"];
#[rustfmt::skip]
const TEXTS: &[&str] = &[
    "Debian", "debian", "web", "a", "b", "a:b", "a|b", "", "1", "ŽLUŤ", "it's", "x\ny", "*", "ΟΔΟΣ",
    "fe80::1", "a\"'\\", "\u{a0}\u{200b}",
];
#[rustfmt::skip]
const ODD_STEPS: &[&str] = &[
    "*", "-1", "-9", "01", "+1", "1_0", "0x1", "1.0", "True", "yes", "off", "None", "~", "'a'", "",
];
#[rustfmt::skip]
const ADDRESSES: &[&str] = &[
    "10.0.0.5", "10.0.0.50", "10.1.2.3", "192.168.1.1", "0.0.0.0", "10.0.0.0", "::1", "::",
    "fe80::1", "fe80::", "FE80:0::1", "2001:db8::", "2001:db8::7", "::ffff:a00:5", "010.0.0.5",
    "10.0.0", "host",
];
#[rustfmt::skip]
const MASKS: &[&str] = &[
    "", "", "", "/0", "/8", "/08", "/24", "/32", "/33", "/64", "/128", "/255.0.0.0", "/0.0.0.255",
    "/255.0.255.0", "/0.0.0.0", "/", "/+8",
];
#[rustfmt::skip]
const GLOB_PARTS: &[&str] = &[
    "*", "*", "?", "[a-z]", "[!a]", "[^a]", "[", "]", "[]]", "[!]]", "[z-a]", "[a-]", "[-a]",
    "[--a]", "[a-c-e]", "[0-9]", "{1,2}", "\\", "[\\]", "[a&&b]", "[[:alpha:]]", "[!]", "-", "!",
];
#[rustfmt::skip]
const REGEX_PARTS: &[&str] = &[
    ".", ".*", ".+", "*", "+", "?", "*?", "++", "{2}", "{,2}", "{1,}", "{2,1}", "{,}", "{}", "{",
    "}", "|", "(", ")", "^", "$", "\\Z", "\\z", "\\A", "\\b", "\\B", "\\d", "\\D", "\\w", "\\W",
    "\\w+", "\\s", "\\S", "\\1", "\\.", "\\-", "\\<", "\\x61", "\\141", "\\u017e", "\\0", "\\h",
    "\\p{L}", "\\n", "\\", "[a-z]", "[^a]", "[]a]", "[^]]", "[a-]", "[z-a]", "[\\w-]", "[\\d-z]",
    "[^\\W\\d]", "[[:alpha:]]", "[a&&b]", "[a~~b]", "[\\b]", "[", "]", "(?i)", "(?#c)", "(?P=n)",
    "(?(1)a|b)", "(?(1)b)", " ", "#", "()", "(a|)", "(.)",
];
#[rustfmt::skip]
const REGEX_GROUPS: &[&str] = &[
    "(", "(", "(?:", "(?=", "(?!", "(?<=", "(?<!", "(?>", "(?P<n>", "(?<n>", "(?i:", "(?-i:", "(?s:",
    "(?a:", "(?x:",
];
const REGEX_FLAGS: &[&str] = &["(?i)", "(?x)", "(?s)", "(?m)", "(?a)", "(?is)"];

pub(super) const GROUPS: usize = 24;

pub(super) struct Generator {
    rng: Rng,
    pub(super) minions: Vec<Map>,
}

impl Generator {
    pub(super) fn new(seed: u64) -> Self {
        let mut this = Self { rng: Rng::with_seed(seed), minions: Vec::new() };
        for id in IDS {
            let (ipv4, ipv6) = (this.addresses(0..6), this.addresses(6..14));
            let grains = this.map(3).with("ipv4", ipv4).with("ipv6", ipv6);
            let minion =
                Map::new().with("id", *id).with("grains", grains).with("pillar", this.map(3));
            this.minions.push(minion);
        }
        this
    }

    /// Each names only earlier ones, since we refuse cycles where Salt drops the word.
    pub(super) fn nodegroups(&mut self) -> Map {
        let group = |index| {
            let words = match self.rng.u8(..4) {
                0 => self.several(0..4, |this| this.pick(&IDS[..14]).to_owned()),
                _ => self.expression(1, index),
            };
            let definition =
                if self.rng.bool() { words.join(" ").into() } else { Value::from(words) };
            (format!("g{index}"), definition)
        };
        (0..GROUPS).map(group).collect()
    }

    pub(super) fn target(&mut self) -> Target {
        let delimiter = self.pick(&[":", ":", ":", "|", "::"]);
        let wire = |tgt: Value, kind| Target::from_wire(&tgt, kind, None).unwrap();
        match self.rng.u8(..18) {
            0 | 1 => Target::glob(self.on_id(Self::glob)),
            2..=5 => Target::pcre(self.on_id(Self::regex)),
            6 if self.rng.bool() => Target::list(self.ids()),
            6 => wire(self.ids().join(",").into(), "list"),
            7 | 8 => Target::grain(self.path("grains", delimiter, Self::glob)),
            9 => Target::grain_pcre(self.path("grains", delimiter, Self::regex)),
            10 => Target::pillar(self.path("pillar", delimiter, Self::glob)),
            11 => Target::pillar_pcre(self.path("pillar", ":", Self::regex)),
            12 => Target::pillar(self.path("pillar", ":", Self::glob)).with_exact_pillar(),
            13 => Target::ipcidr(self.network()),
            14 => Target::nodegroup(format!("g{}", self.rng.usize(..GROUPS))),
            15 => wire(self.compound().into(), "compound"),
            _ => Target::compound(self.compound().join(self.pick(&[" ", " \t", "\x1f"]))),
        }
        .with_delimiter(delimiter)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    fn several<T>(
        &mut self,
        count: std::ops::Range<usize>,
        make: impl Fn(&mut Self) -> T,
    ) -> Vec<T> {
        (0..self.rng.usize(count)).map(|_| make(self)).collect()
    }

    fn addresses(&mut self, family: std::ops::Range<usize>) -> Value {
        let pool = if self.one_in(8) { ADDRESSES } else { &ADDRESSES[family] };
        if self.one_in(6) {
            self.pick(pool).into()
        } else {
            self.several(0..4, |this| this.pick(pool)).into()
        }
    }

    fn map(&mut self, depth: usize) -> Map {
        let mut map = Map::new();
        for _ in 0..self.rng.usize(depth..depth + 4) {
            // No two of these are one key to Python.
            let odd = [Value::Int(1), Value::Int(10), false.into(), Value::Nil];
            let key = if self.one_in(6) {
                odd[self.rng.usize(..4)].clone()
            } else {
                self.pick(KEYS).into()
            };
            map.insert(key, self.value(depth));
        }
        map
    }

    fn value(&mut self, depth: usize) -> Value {
        match self.rng.u8(..if depth == 0 { 7 } else { 13 }) {
            0 => self.pick(&[None, Some(true), Some(false)]).into(),
            1 => self.rng.i64(-1..12).into(),
            2 => self.pick(&[1.0, 0.5, 1e15, 1e16, 1e-4, 1.5e-5, f64::INFINITY]).into(),
            3..7 => self.pick(TEXTS).into(),
            7..10 => self.several(0..4, |this| this.value(depth - 1)).into(),
            _ => self.map(depth - 1).into(),
        }
    }

    fn ids(&mut self) -> Vec<&'static str> {
        self.several(0..5, |this| this.pick(IDS))
    }

    fn network(&mut self) -> String {
        format!("{}{}", self.pick(ADDRESSES), self.pick(MASKS))
    }

    fn on_id(&mut self, pattern: fn(&mut Self, &str) -> String) -> String {
        let id = self.pick(IDS);
        pattern(self, id)
    }

    /// The text's characters, with a few replaced by or joined with special parts.
    fn mutate(&mut self, text: &str, specials: &[&str]) -> Vec<String> {
        let mut parts: Vec<String> = text.chars().map(String::from).collect();
        for _ in 0..self.rng.u8(..4) {
            let start = self.rng.usize(..=parts.len());
            let end = parts.len().min(start + self.pick(&[0, 0, 1, 1, 9]));
            parts.splice(start..end, [self.pick(specials).to_owned()]);
        }
        parts
    }

    fn glob(&mut self, text: &str) -> String {
        self.mutate(text, GLOB_PARTS).concat()
    }

    fn regex(&mut self, text: &str) -> String {
        let mut parts = self.mutate(text, REGEX_PARTS);
        while self.one_in(3) {
            let start = self.rng.usize(..=parts.len());
            let end = self.rng.usize(start..=parts.len());
            parts.insert(end, self.pick(&[")", ")", ")", ")?", ")*", ")+", "){2}"]).into());
            parts.insert(start, self.pick(REGEX_GROUPS).into());
        }
        let flags = if self.one_in(6) { self.pick(REGEX_FLAGS) } else { "" };
        flags.to_owned() + &parts.concat()
    }

    /// A walk into some minion's data, and a pattern for what is there.
    fn path(
        &mut self,
        root: &str,
        delimiter: &str,
        pattern: fn(&mut Self, &str) -> String,
    ) -> String {
        // Near enough to Python's spelling to hit it often.
        let spell = |value: &Value| match value {
            Value::String(text) => text.clone(),
            other => {
                other.to_string().replace('"', "'").replace("null", "None").replace("e1", "e+1")
            }
        };
        let mut place = self.minions[self.rng.usize(..IDS.len())].get(root).unwrap().clone();
        let mut steps = Vec::new();
        loop {
            let children: Vec<(Value, Value)> = match &place {
                Value::Map(map) => map.clone().into_iter().collect(),
                Value::List(items) => (0usize..).map(Value::from).zip(items.clone()).collect(),
                _ => Vec::new(),
            };
            let in_list = place.as_list().is_some();
            let Some((key, child)) = self.rng.choice(children) else { break };
            if self.one_in(6) {
                steps.push(self.pick(ODD_STEPS).to_owned());
            } else if self.one_in(8) {
                steps.push("*".into());
            } else if !in_list || self.rng.bool() {
                steps.push(spell(&key));
            }
            if self.one_in(6) {
                place = if self.rng.bool() { steps.pop().into() } else { child };
                break;
            }
            place = child;
        }
        let last = spell(&place);
        steps.push(if self.rng.bool() { pattern(self, &last) } else { last });
        steps.join(delimiter)
    }

    fn compound(&mut self) -> Vec<String> {
        let mut words = self.expression(2, GROUPS);
        if self.one_in(5) {
            let start = self.rng.usize(..words.len());
            let stray = self.pick(&["and", "or", "not", "(", ")", "AND", "*"]).to_owned();
            words.splice(start..start + self.rng.usize(..2), self.rng.bool().then_some(stray));
        }
        words
    }

    fn expression(&mut self, depth: usize, groups: usize) -> Vec<String> {
        let mut words: Vec<String> = Vec::new();
        for index in 0..self.rng.u8(1..4) {
            let joints: &[&str] = match index {
                0 => &["", "", "not"],
                _ => &["and", "or", "or", "not", "and not", "or not"],
            };
            words.extend(self.pick(joints).split_whitespace().map(String::from));
            if depth > 0 && self.one_in(4) {
                words.extend(
                    [vec!["(".into()], self.expression(depth - 1, groups), vec![")".into()]]
                        .concat(),
                );
            } else {
                words.push(self.operand(groups));
            }
        }
        words
    }

    fn operand(&mut self, groups: usize) -> String {
        let (mark, delimiter) =
            self.pick(&[("", ":"), ("", ":"), ("|", "|"), ("@", "@"), ("ž", "ž")]);
        let word = match self.rng.u8(..11) {
            0 => format!("G{mark}@{}", self.path("grains", delimiter, Self::glob)),
            1 => format!("P{mark}@{}", self.path("grains", delimiter, Self::regex)),
            2 => format!("I{mark}@{}", self.path("pillar", delimiter, Self::glob)),
            3 => format!("J{mark}@{}", self.path("pillar", delimiter, Self::regex)),
            4 => format!("L@{}", self.ids().join(",")),
            5 => format!("S@{}", self.network()),
            6 => format!("E@{}", self.pick(&["web", "a+$", ".*1", r"\w\w$", "(?!a)"])),
            7 if groups > 0 => format!("N@g{}", self.rng.usize(..groups)),
            8 => self.pick(&["*", "w*", "a*", "*1", "X@*", "G@", "G@@", "L|@a", "T@a"]).into(),
            _ => self.on_id(Self::glob),
        };
        word.replace(char::is_whitespace, "?")
    }
}
