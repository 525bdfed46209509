use std::collections::HashSet;

use super::compound::Tree;
use super::data::{DataPattern, Style};
use super::limits::{SizeBudget, StepBudget, Verdict};
use super::network::Network;
use super::regex::Anchor;
use super::wanted::Wanted;
use super::{DEFAULT_DELIMITER, Expression, Glob, Kind, Nodegroups, Regex, Target, TargetError};
use crate::{Excerpt, Map};

/// A compiled [`Target`].
#[derive(Clone, Debug)]
pub struct Matcher {
    tree: Tree<Term>,
    is_compound: bool,
    /// Whether the whole target is a glob with a wildcard, which picks resources by their minion.
    is_wildcard: bool,
    networks: Vec<Network>,
    grains: Wanted,
    pillar: Wanted,
    weight: usize,
}

/// About the memory of an operand or of a list's id, besides its text.
const TERM_BYTES: usize = 64;

impl Target {
    /// Checks the target and prepares it for matching. A target that fails here selects nobody.
    pub fn compile(&self, nodegroups: &Nodegroups) -> Result<Matcher, TargetError> {
        Matcher::new(self, nodegroups)
    }
}

/// What is known of one minion. Grains and pillar are empty until given.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    id: &'a str,
    grains: &'a Map,
    pillar: &'a Map,
}

impl<'a> Subject<'a> {
    /// A minion with this id.
    pub fn new(id: &'a str) -> Self {
        static EMPTY: Map = Map::new();
        Self { id, grains: &EMPTY, pillar: &EMPTY }
    }

    /// Adds its grains.
    #[must_use]
    pub fn grains(self, grains: &'a Map) -> Self {
        Self { grains, ..self }
    }

    /// Adds its pillar.
    #[must_use]
    pub fn pillar(self, pillar: &'a Map) -> Self {
        Self { pillar, ..self }
    }
}

/// Shows the id alone, because pillar holds secrets.
impl std::fmt::Debug for Subject<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Subject").field("id", &self.id).finish_non_exhaustive()
    }
}

impl Matcher {
    /// Whether the target selects this minion. It does not if matching exceeds its limit on work.
    pub fn matches(&self, subject: &Subject<'_>) -> bool {
        self.try_matches(subject).unwrap_or(false)
    }

    /// As [`matches`](Self::matches), but `None` if matching exceeds its limit on work.
    pub fn try_matches(&self, subject: &Subject<'_>) -> Option<bool> {
        let mut budget = StepBudget::new();
        let verdict = self.tree.test(&mut |term| term.test(subject, &mut budget));
        // Salt tries every operand, and a malformed address grain fails the whole target.
        let mut budget = StepBudget::new();
        let is_sound = self.networks.iter().all(|it| it.test(subject.grains, &mut budget).is_ok());
        if is_sound { verdict.ok() } else { Some(false) }
    }

    /// As [`matches`](Self::matches), for grains and pillar that were packed from a [`Map`]. Only
    /// the keys that the target reads are unpacked. Bytes that are not such a map count as an empty
    /// one.
    pub fn matches_packed(&self, id: &str, grains: &[u8], pillar: &[u8]) -> bool {
        let grains = self.grains.unpack(grains).unwrap_or_default();
        let pillar = self.pillar.unpack(pillar).unwrap_or_default();
        self.matches(&Subject::new(id).grains(&grains).pillar(&pillar))
    }

    /// Whether any grains and pillar could make the target select the minion with this id.
    pub fn may_match(&self, id: &str) -> bool {
        let (subject, mut budget) = (Subject::new(id), StepBudget::new());
        let by_id = &mut |term: &Term| match term {
            Term::Grain(_) | Term::Pillar(_) | Term::Network(_) => None,
            _ => term.test(&subject, &mut budget).ok(),
        };
        self.tree.decide(by_id) != Some(false)
    }

    /// Whether the target selects one of Salt 3008's resources: `resource`, of the type `kind`,
    /// which the minion `host` manages.
    pub fn matches_resource(&self, host: &str, kind: &str, resource: &Subject<'_>) -> bool {
        if self.is_wildcard {
            return self.matches(&Subject::new(host));
        }
        let (mut budget, mut is_named) = (StepBudget::new(), false);
        let verdict = self.tree.test(&mut |term| {
            let fits = match (term, self.is_compound) {
                (Term::Resource { kind: wanted, id }, _) => {
                    wanted == kind && (id.is_empty() || id == resource.id)
                }
                (Term::List { .. } | Term::Grain(_), _)
                | (Term::Glob(_), false)
                | (Term::Regex(_), true) => term.test(resource, &mut budget)?,
                _ => false,
            };
            is_named |= fits;
            Ok(fits)
        });
        // A master does not expect resources that a target only fails to rule out, as in `not db1`.
        verdict.unwrap_or(false) && is_named
    }

    /// The ids that the target's lists ask for, which leaves out the lists under a `not`.
    pub fn listed(&self) -> impl Iterator<Item = &str> {
        let lists = self.tree.positive_leaves().into_iter().filter_map(|term| match term {
            Term::List { ids, .. } => Some(ids),
            _ => None,
        });
        lists.flatten().map(String::as_str).filter(|id| !id.is_empty())
    }

    /// Whether the answer can depend on grains.
    pub fn needs_grains(&self) -> bool {
        !self.grains.is_empty()
    }

    /// Whether the answer can depend on pillar.
    pub fn needs_pillar(&self) -> bool {
        !self.pillar.is_empty()
    }

    /// About how many bytes of memory it takes.
    pub fn weight(&self) -> usize {
        self.weight
    }

    fn new(target: &Target, nodegroups: &Nodegroups) -> Result<Self, TargetError> {
        let mut compiler = Compiler {
            budget: SizeBudget::new(),
            networks: vec![],
            grains: Wanted::default(),
            pillar: Wanted::default(),
        };
        let mut weight = size_of::<Self>();
        let mut weigh =
            |text: &str| weight += 2 * text.len() + TERM_BYTES * text.split(',').count();
        match &target.expression {
            Expression::Text(text) => weigh(text),
            Expression::Items(ids) | Expression::Joined(ids) => ids.iter().for_each(|id| weigh(id)),
        }
        let tree = match (target.kind, &target.expression) {
            (Kind::Nodegroup | Kind::Compound | Kind::CompoundPillarExact, _) => {
                let exact_pillar = target.kind == Kind::CompoundPillarExact;
                let words = target.words(nodegroups)?;
                words.iter().for_each(|word| weigh(word));
                Tree::parse(&words, |word| compiler.word(word, exact_pillar))?
            }
            (_, Expression::Items(ids)) => {
                Tree::Leaf(Term::List { ids: ids.iter().cloned().collect(), joined: None })
            }
            (_, Expression::Joined(ids)) => Tree::Leaf(Term::joined_list(&ids.join(","))),
            (kind, Expression::Text(text)) => {
                let honoured = matches!(kind, Kind::Grain | Kind::GrainPcre | Kind::Pillar);
                let delimiter = target.delimiter().filter(|_| honoured);
                let term = compiler.term(kind, text, delimiter)?;
                if let Term::Grain(pattern) | Term::Pillar(pattern) = &term {
                    pattern.check()?;
                }
                Tree::Leaf(term)
            }
        };
        let Compiler { budget, networks, grains, pillar } = compiler;
        let weight = weight + budget.bytes_taken();
        let is_compound =
            matches!(target.kind, Kind::Nodegroup | Kind::Compound | Kind::CompoundPillarExact);
        let is_wildcard = matches!(
            (target.kind, &target.expression),
            (Kind::Glob, Expression::Text(text)) if text.contains(['*', '?', '['])
        );
        Ok(Self { tree, is_compound, is_wildcard, networks, grains, pillar, weight })
    }
}

#[derive(Clone, Debug)]
enum Term {
    Nobody,
    Glob(Glob),
    /// `joined` has a comma at each end. It finds the ids that contain commas themselves.
    List {
        ids: HashSet<String>,
        joined: Option<String>,
    },
    Regex(Box<Regex>),
    Grain(DataPattern),
    Pillar(DataPattern),
    Network(Network),
    /// The minion that `M@` names.
    Host(String),
    /// With an empty `id`, every resource of the type.
    Resource {
        kind: String,
        id: String,
    },
}

impl Term {
    fn joined_list(text: &str) -> Self {
        let ids = text.split(',').map(str::to_owned).collect();
        Self::List { ids, joined: Some(format!(",{text},")) }
    }

    fn test(&self, subject: &Subject<'_>, budget: &mut StepBudget) -> Verdict {
        let Subject { id, grains, pillar } = *subject;
        match self {
            Self::Nobody | Self::Resource { .. } => Ok(false),
            Self::Host(host) => Ok(host == id),
            Self::Glob(glob) => glob.test(id, budget),
            Self::List { joined: Some(joined), .. } if id.contains(',') => {
                Ok(joined.contains(&format!(",{id},")))
            }
            Self::List { ids, .. } => Ok(ids.contains(id)),
            Self::Regex(regex) => regex.test(id, budget),
            Self::Grain(pattern) => pattern.test(grains, budget),
            Self::Pillar(pattern) => pattern.test(pillar, budget),
            Self::Network(network) => network.test(grains, budget),
        }
    }
}

struct Compiler {
    budget: SizeBudget,
    networks: Vec<Network>,
    grains: Wanted,
    pillar: Wanted,
}

impl Compiler {
    /// One operand of a compound expression.
    fn word(&mut self, word: &str, exact_pillar: bool) -> Result<Term, TargetError> {
        let Some((prefix, delimiter, text)) = split_prefix(word) else {
            return self.term(Kind::Glob, word, None);
        };
        let kind = match prefix {
            "I" | "J" if exact_pillar => Kind::PillarExact,
            "G" => Kind::Grain,
            "P" => Kind::GrainPcre,
            "I" => Kind::Pillar,
            "J" => Kind::PillarPcre,
            "L" => Kind::List,
            "S" => Kind::Ipcidr,
            "E" => Kind::Pcre,
            // Salt 3008's resources: the minion that manages them, and the resources themselves.
            "M" => return Ok(Term::Host(text.into())),
            "T" => {
                let (kind, id) = text.split_once(':').unwrap_or((text, ""));
                return Ok(Term::Resource { kind: kind.into(), id: id.into() });
            }
            "R" => {
                let reason = "it needs a range server".to_owned();
                return Err(TargetError::Unsupported(Excerpt::of(word), reason));
            }
            _ => return self.term(Kind::Glob, word, None),
        };
        match self.term(kind, text, delimiter) {
            // Salt takes this operand as false, and goes on with the others.
            Err(TargetError::InvalidNetwork(..)) => Ok(Term::Nobody),
            term => term,
        }
    }

    fn term(
        &mut self,
        kind: Kind,
        text: &str,
        delimiter: Option<&str>,
    ) -> Result<Term, TargetError> {
        let budget = &mut self.budget;
        let delimiter = delimiter.unwrap_or(DEFAULT_DELIMITER);
        let mut data = |style| DataPattern::new(text, delimiter, style, budget);
        let term = match kind {
            Kind::Grain => Term::Grain(data(Style::Glob)?),
            Kind::GrainPcre => Term::Grain(data(Style::Regex)?),
            Kind::Pillar => Term::Pillar(data(Style::Glob)?),
            Kind::PillarPcre => Term::Pillar(data(Style::Regex)?),
            Kind::PillarExact => Term::Pillar(data(Style::Exact)?),
            Kind::List => Term::joined_list(text),
            Kind::Pcre => Term::Regex(Box::new(Regex::new(text, Anchor::Start, budget)?)),
            Kind::Ipcidr => {
                budget.take(text.len())?;
                let network = Network::new(text)?;
                self.networks.push(network.clone());
                Term::Network(network)
            }
            Kind::Glob | Kind::Nodegroup | Kind::Compound | Kind::CompoundPillarExact => {
                budget.take(text.len())?;
                Term::Glob(Glob::new(text))
            }
        };
        match &term {
            Term::Grain(pattern) => self.grains.add(pattern.first_step()),
            Term::Network(network) => self.grains.add(network.grain()),
            Term::Pillar(pattern) => self.pillar.add(pattern.first_step()),
            _ => {}
        }
        Ok(term)
    }
}

/// Splits `G@text`, or `G|@text` with a delimiter of one character.
fn split_prefix(word: &str) -> Option<(&str, Option<&str>, &str)> {
    let (prefix, rest) = word.split_at_checked(1)?;
    let (delimiter, after) = rest.split_at(rest.chars().next()?.len_utf8());
    let readings = [
        matches!(prefix, "G" | "P" | "I" | "J").then_some((Some(delimiter), after)),
        Some((None, rest)),
    ];
    readings.into_iter().flatten().find_map(|(delimiter, rest)| {
        let text = rest.strip_prefix('@').filter(|text| !text.is_empty())?;
        Some((prefix, delimiter, text))
    })
}
