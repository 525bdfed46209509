//! Failures, and the exit codes that tell them apart.

use std::io::{self, Write};
use std::process::ExitCode;

use saltstack_sdk::config::ConfigError;
use saltstack_sdk::keys::KeyError;
use saltstack_sdk::master::PublishError;
use saltstack_sdk::operator::ConnectError;
use saltstack_sdk::proxy::{BrokerError, SyndicError};
use saltstack_sdk::{Failure, master, minion};

pub(crate) const CODES: &str = "\
Exit codes:
    0  Success
    1  A minion's function failed, the site cannot switch, or any other failure
    2  The command line is wrong
    3  A minion gave no answer
    4  No minion matches the target
   69  The master cannot be reached
   78  The configuration cannot be used
  130  A signal ended the wait
  141  The program that read the output has ended";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Code {
    Failed = 1,
    Usage = 2,
    NoAnswer = 3,
    NoMatch = 4,
    // These two are as in sysexits.h.
    Unreachable = 69,
    Config = 78,
    Interrupted = 130,
    /// Whatever read the output has gone, as `head` does. A shell gives this code for SIGPIPE.
    ClosedOutput = 141,
}

pub(crate) struct Exit {
    code: Code,
    cause: Failure,
}

impl Code {
    pub(crate) fn because(self, cause: impl Into<Failure>) -> Exit {
        Exit { code: self, cause: cause.into() }
    }
}

/// Gives each type of error its code, by the first pattern that it matches.
macro_rules! codes {
    ($($error:ty { $($pattern:pat => $code:ident,)* })*) => {$(
        impl From<$error> for Exit {
            fn from(error: $error) -> Self {
                let code = match &error { $($pattern => Code::$code,)* };
                code.because(error)
            }
        }
    )*};
}

codes! {
    Failure { _ => Failed, }
    String { _ => Failed, }
    io::Error { _ => Failed, }
    ConfigError { _ => Config, }
    KeyError { KeyError::Config(_) => Config, _ => Failed, }
    master::StartError { master::StartError::Config(_) => Config, _ => Failed, }
    minion::StartError { minion::StartError::Config(_) => Config, _ => Failed, }
    BrokerError { BrokerError::Config(_) => Config, _ => Failed, }
    SyndicError {
        SyndicError::Master(master::StartError::Config(_)) => Config,
        SyndicError::Minion(minion::StartError::Config(_)) => Config,
        _ => Failed,
    }
    ConnectError { ConnectError::Config(_) => Config, _ => Unreachable, }
    PublishError {
        PublishError::NoMatch => NoMatch,
        PublishError::Target(_) => Usage,
        PublishError::Unavailable(_) | PublishError::MasterStopped => Unreachable,
        _ => Failed,
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.cause.fmt(f)
    }
}

pub(crate) fn report(outcome: Result<(), Exit>) -> ExitCode {
    let Err(Exit { code, cause }) = outcome else { return ExitCode::SUCCESS };
    if code != Code::ClosedOutput {
        let _ = writeln!(io::stderr(), "error: {cause}");
    }
    ExitCode::from(code as u8)
}
