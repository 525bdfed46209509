//! From Salt's arguments to a command that is ready to start.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::{Display, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use salt_proto::{Arguments, Value};

use super::account::Account;
use crate::config::{is_set, one_or_more};
use crate::minion::Context;
use crate::minion::functions::signature::{Optional, Signature, invalid};
use crate::minion::jobs::{Verbatim, unsupported};
use crate::{Failure, Pool};

/// Set to `C`, so that output reads the same on every host.
const LOCALE: &str = "LC_CTYPE LC_NUMERIC LC_TIME LC_COLLATE LC_MONETARY LC_MESSAGES LC_PAPER LC_NAME \
    LC_ADDRESS LC_TELEPHONE LC_MEASUREMENT LC_IDENTIFICATION LANGUAGE";
const SH: &str = "/bin/sh";

type Environment = BTreeMap<OsString, OsString>;

/// What Salt calls a `CommandExecutionError`.
pub(super) fn refusal(reason: impl Display) -> Failure {
    Verbatim(format!("ERROR: {reason}")).into()
}

pub(super) struct Invocation {
    cmd: Value,
    /// The program and its arguments, if no shell is to read the command.
    words: Option<Vec<String>>,
    shell: String,
    cwd: Option<String>,
    user: Option<String>,
    group: Option<String>,
    umask: Option<u32>,
    variables: Vec<(String, String)>,
    inherits: bool,
    resets_locale: bool,
    prepend_path: Option<String>,
}

impl Invocation {
    pub(super) fn of(job: &Context, arguments: &mut Arguments) -> Result<Self, Failure> {
        let ([cmd], [uses_shell, env, clean_env, reset_locale, umask]) = arguments
            .take(["cmd"], ["python_shell", "env", "clean_env", "reset_system_locale", "umask"])?;
        let [cwd, user, group, shell, prepend_path] = arguments
            .take_keywords(["cwd", "runas", "group", "shell", "prepend_path"])
            .map(|value| value.filter(is_set).text());
        // As in Salt, only a job gets a shell without asking: code may pass on untrusted text.
        let is_unsafe = job.session().config().options.get("cmd_safe")? == Some(false);
        let uses_shell =
            uses_shell.given().or(Some((job.origin().is_job() || is_unsafe).into())).is_true();
        let text = |value: &Value| value.to_python_text().into_owned();
        let words = match &cmd {
            Value::List(_) if uses_shell => return Err(unsupported("a list of words for a shell")),
            Value::List(words) => Some(words.iter().map(text).collect()),
            _ if uses_shell => None,
            line => {
                Some(split(&text(line)).ok_or_else(|| invalid("the command has an open quote"))?)
            }
        };
        let variables = env.iter().flat_map(one_or_more).filter_map(Value::as_map).flatten();
        let variables =
            variables.map(|(name, it)| (text(name), Some(it.clone()).text().unwrap_or_default()));
        Ok(Self {
            words,
            shell: shell.or_else(|| std::env::var("SHELL").ok()).unwrap_or_else(|| SH.into()),
            umask: umask.text().map(|text| parse_umask(&text)).transpose()?,
            variables: variables.collect(),
            inherits: !clean_env.is_true(),
            resets_locale: reset_locale.is_none() || reset_locale.is_true(),
            cmd,
            cwd,
            user,
            group,
            prepend_path,
        })
    }

    /// The command as the whitelist and the blacklist see it.
    pub(super) fn line(&self) -> String {
        one_or_more(&self.cmd).iter().map(Value::to_python_text).collect::<Vec<_>>().join(" ")
    }

    /// The command as Salt's messages show it.
    pub(super) fn shown(&self) -> String {
        self.words.clone().map_or(self.cmd.clone(), Value::from).to_python_text().into_owned()
    }

    pub(super) async fn command(self, pool: &Pool) -> Result<Command, Failure> {
        let (this, (account, cwd)) =
            pool.io(move || self.look_up().map(|found| (self, found))).await?;
        let environment = this.environment(&account, account.login_environment(&this.shell).await);
        let mut words = this
            .words
            .clone()
            .unwrap_or_else(|| vec![this.shell.clone(), "-c".into(), this.line()]);
        if words.is_empty() {
            return Err(invalid("the command is empty"));
        }
        let mut script = this.umask.map(|umask| format!("umask {umask:o}; ")).unwrap_or_default();
        let environment = match account.prefix.is_empty() {
            true => environment,
            false => this.disguise(environment, &mut script)?,
        };
        if !script.is_empty() {
            words.splice(..0, [SH.into(), "-c".into(), script + r#"exec "$@""#, "sh".into()]);
        }
        let mut words = account.prefix.into_iter().chain(words.into_iter().map(OsString::from));
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).current_dir(cwd).env_clear().envs(environment);
        Ok(command)
    }

    /// The account and the working directory. Blocks.
    fn look_up(&self) -> Result<(Account, PathBuf), Failure> {
        if !Path::new(&self.shell).is_file() {
            return Err(refusal(format!("The shell {} is not available", self.shell)));
        }
        let account = Account::find(self.user.as_deref(), self.group.as_deref())?;
        let cwd = match &self.cwd {
            Some(cwd) if Path::new(cwd).is_absolute() && Path::new(cwd).is_dir() => cwd.into(),
            Some(cwd) => {
                return Err(refusal(format!(
                    "Specified cwd '{cwd}' either not absolute or does not exist"
                )));
            }
            None => {
                let home = account.home();
                home.filter(|home| home.read_dir().is_ok()).unwrap_or_else(|| "/".into())
            }
        };
        Ok((account, cwd))
    }

    fn environment(&self, account: &Account, of_login: Vec<(OsString, OsString)>) -> Environment {
        let mut all: Environment = std::env::vars_os()
            .chain(account.corrections.clone())
            .filter(|_| self.inherits)
            .collect();
        // Otherwise systemd would take the command's messages for the minion's.
        all.remove(&OsString::from("NOTIFY_SOCKET"));
        all.extend(
            LOCALE.split(' ').filter(|_| self.resets_locale).map(|name| (name.into(), "C".into())),
        );
        all.extend(of_login);
        all.extend(self.variables.iter().map(|(name, value)| (name.into(), value.into())));
        if let Some(first) = &self.prepend_path {
            let rest = all.remove(&OsString::from("PATH"));
            let parts: Vec<OsString> = [first.into()].into_iter().chain(rest).collect();
            all.insert("PATH".into(), parts.join(":".as_ref()));
        }
        all
    }

    /// `setpriv` starts as root, so a variable such as `LD_PRELOAD` from the user's login scripts
    /// must not reach it, and a command line is public. So each variable travels under another
    /// name, and `script` restores it once the user has changed.
    fn disguise(
        &self,
        environment: Environment,
        script: &mut String,
    ) -> Result<Environment, Failure> {
        let is_shell_name = |name: &str| {
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        if !self.variables.iter().all(|(name, _)| is_shell_name(name)) {
            return Err(unsupported("`runas` with a variable whose name a shell cannot set"));
        }
        let named =
            environment.into_iter().filter_map(|(name, it)| Some((name.into_string().ok()?, it)));
        let mut disguised = Environment::new();
        for (name, value) in named.filter(|(name, _)| is_shell_name(name)) {
            // `command` lets the shell go on if the variable is read-only in it.
            write!(
                script,
                r#"command export {name}="$SALT_FOR_{name}" 2>&-; unset SALT_FOR_{name}; "#
            )?;
            disguised.insert(format!("SALT_FOR_{name}").into(), value);
        }
        Ok(disguised)
    }
}

/// Splits as Python's `shlex.split` does, to which `#` begins no comment.
fn split(line: &str) -> Option<Vec<String>> {
    // No command can hold a NUL, so that stands in for it meanwhile.
    let words = shlex::split(&line.replace('#', "\0")).filter(|_| !line.contains('\0'))?;
    Some(words.iter().map(|word| word.replace('\0', "#")).collect())
}

/// The digits are octal, whether they come as text or as a number.
fn parse_umask(text: &str) -> Result<u32, Failure> {
    match u32::from_str_radix(text, 8) {
        Ok(0) => Err(refusal("Zero umask is not allowed.")),
        Ok(umask) if umask <= 0o777 => Ok(umask),
        _ => Err(refusal(format!("Invalid umask: '{text}'"))),
    }
}
