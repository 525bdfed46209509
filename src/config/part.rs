/// A part of a master or minion, whose options are checked when it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Part {
    /// Every master.
    Master,
    /// A master that keeps its keys in `pki_dir`.
    MasterKeys,
    /// A master whose application supplies no pillar source, even if it then serves empty pillar.
    Pillar,
    /// A service that renders `pillar_roots`.
    PillarFiles,
    /// A service that serves `file_roots`.
    Files,
    /// The mine, peers, syndics and the caches.
    Services,
    /// Every minion.
    Minion,
    /// The service for Salt's own commands.
    Tools,
    /// An `Operator`, beside a master of any kind.
    Operator,
    /// A master without the service `SaltModules`, which runs Salt's Python plug-ins.
    Modules,
}

impl Part {
    /// When this part is in use, worded to follow "if" in a message.
    pub(super) fn condition(self) -> &'static str {
        match self {
            Self::Master => "a master runs",
            Self::MasterKeys => "keys are kept in `pki_dir`",
            Self::Pillar => "pillar is not supplied in code",
            Self::PillarFiles => "pillar comes from `pillar_roots`",
            Self::Files => "files come from `file_roots`",
            Self::Services => "the mine, peers or caches are served",
            Self::Minion => "a minion runs",
            Self::Tools => "Salt's commands are served",
            Self::Operator => "an operator connects",
            Self::Modules => "the master lacks the service `SaltModules`",
        }
    }
}
