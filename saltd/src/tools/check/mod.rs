//! `saltd check`: whether a host can switch from Salt's own daemons.

mod findings;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use futures_util::{StreamExt, stream};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat};
use saltstack_sdk::config::{ConfigError, MinionConfig};
use saltstack_sdk::minion::SaltCall;
use saltstack_sdk::services::{PillarVerdict, SiteCheck};
use tracing_subscriber::layer::SubscriberExt;

use self::findings::{Findings, Kind, Warnings};
use super::{print, print_json, render};
use crate::cli::{CheckFlags, CheckedRole, Common};
use crate::exit::{Code, Exit};
use crate::service::roles::{MasterRole, MinionRole, Role, minion_builder};
use crate::service::{Account, Settings, Trial};

/// How many pillars are compiled at once.
const CONCURRENCY: usize = 8;

pub(crate) fn run(common: &Common, flags: &CheckFlags) -> Result<(), Exit> {
    let warnings = Warnings::default();
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(warnings.clone()))
        .map_err(|error| error.to_string())?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (dir, mut findings) = (&common.config_dir, Findings::default());
    for (role, name) in [(CheckedRole::Master, "master"), (CheckedRole::Minion, "minion")] {
        let has_included =
            dir.join(format!("{name}.d")).read_dir().is_ok_and(|mut files| files.next().is_some());
        let has_files = dir.join(name).exists() || has_included;
        if !flags.role.map_or(has_files, |only| only == role) {
            continue;
        }
        findings.begin(name);
        if !has_files {
            let text =
                format!("{} has no file of a {name}, so this checks the defaults", dir.display());
            findings.add(Kind::Warning, text);
        }
        let checked = match role {
            CheckedRole::Master => runtime.block_on(master(dir, flags.run_python, &mut findings)),
            CheckedRole::Minion => minion(dir, &mut findings),
        };
        checked
            .err()
            .iter()
            .flat_map(ConfigError::faults)
            .for_each(|fault| findings.add(Kind::Refused, fault));
        warnings.take().into_iter().for_each(|warning| findings.add(Kind::Warning, warning));
    }
    if findings.is_unused() {
        return Err(
            Code::Config.because(format!("{} has no file of a master or a minion", dir.display()))
        );
    }
    if flags.json { print_json(findings.to_json()) } else { print(findings.to_text()) }?;
    match findings.obstacles() {
        0 => Ok(()),
        1 => Err(Code::Failed.because("this host cannot switch until 1 fault is fixed")),
        count => {
            Err(Code::Failed
                .because(format!("this host cannot switch until {count} faults are fixed")))
        }
    }
}

/// Checks what saltd itself reads, and takes the rights of the service's user until the guard is
/// dropped.
fn process<R: Role>(config: &mut R, findings: &mut Findings) -> Option<Trial> {
    let mut begin = || {
        let Some(user) = Settings::take_from(config.options_mut(), R::NAME)?.user else {
            return Ok(None);
        };
        Ok::<_, Exit>(Account::find(&user)?.try_out()?)
    };
    let trial =
        begin().inspect_err(|error| findings.add(Kind::Refused, error.to_string())).ok()??;
    let needs = AccessFlags::R_OK | AccessFlags::W_OK | AccessFlags::X_OK;
    for (folder, _) in config.folders() {
        match faccessat(AT_FDCWD, &folder, needs, AtFlags::AT_EACCESS) {
            Ok(()) | Err(Errno::ENOENT) => {}
            Err(error) => findings.add(
                Kind::Refused,
                format!(
                    "option `user`: that user cannot write in {}: {}",
                    folder.display(),
                    error.desc()
                ),
            ),
        }
    }
    Some(trial)
}

async fn master(dir: &Path, runs_python: bool, findings: &mut Findings) -> Result<(), ConfigError> {
    let mut check = SiteCheck::load(dir)?;
    let mut role = MasterRole(check.config_mut().clone());
    let _trial = process(&mut role, findings);
    *check.config_mut() = role.0;
    let check = &if runs_python { check.run_python() } else { check };
    check.obstacles().await.into_iter().for_each(|obstacle| findings.add(Kind::Refused, obstacle));
    check
        .needed_by()
        .iter()
        .for_each(|name| findings.add(Kind::Python, format!("option `{name}`")));
    for fault in check.file_faults() {
        findings.add(Kind::Failed, format!("files cannot be listed in {fault}"));
    }

    let minions = check.minions();
    let total = minions.len();
    let bar = render::progress(total, "pillars");
    let compile = |minion| async move { Some((check.pillar(&minion).await?, minion)) };
    let mut verdicts =
        stream::iter(minions).map(compile).buffered(CONCURRENCY).inspect(|_| bar.inc(1));
    let mut by_cause = BTreeMap::<_, Vec<_>>::new();
    let mut untried = 0;
    while let Some(verdict) = verdicts.next().await {
        let Some((verdict, minion)) = verdict else { continue };
        let (kind, causes) = match verdict {
            PillarVerdict::Python(reasons) => {
                untried += usize::from(!runs_python);
                let what =
                    if runs_python { "pillar compiles in Python" } else { "pillar needs Python" };
                (Kind::Python, reasons.iter().map(|reason| format!("{what}: {reason}")).collect())
            }
            PillarVerdict::Failed(errors) => {
                (Kind::Failed, errors.iter().map(|error| format!("pillar: {error}")).collect())
            }
            _ => (Kind::Ok, vec!["pillar compiles without Python".into()]),
        };
        causes
            .into_iter()
            .for_each(|cause| by_cause.entry((kind, cause)).or_default().push(minion.clone()));
    }
    if untried > 0 {
        let text =
            format!("add --run-python to try the pillars that need Python ({untried} of {total})");
        findings.add(Kind::Warning, text);
    }
    if by_cause.is_empty() {
        findings
            .add(Kind::Warning, "no pillar was tried, since no minion's grains are cached".into());
    }
    by_cause
        .into_iter()
        .for_each(|((kind, cause), minions)| findings.add_for(kind, cause, minions));
    Ok(())
}

fn minion(dir: &Path, findings: &mut Findings) -> Result<(), ConfigError> {
    let mut role = MinionRole(MinionConfig::load_read_only(dir)?);
    let (_trial, MinionRole(config)) = (process(&mut role, findings), role);
    let key = config.pki_dir.as_ref().map(|folder| folder.join("minion.pem"));
    if let Some((key, Err(error))) = key.map(|key| (key.clone(), File::open(key)))
        && error.kind() != ErrorKind::NotFound
    {
        findings.add(Kind::Refused, format!("cannot read {}: {error}", key.display()));
    }
    let salt = SaltCall::from_config(&config)?;
    for function in minion_builder(config).check()? {
        match salt {
            Some(_) => findings.add(Kind::Python, format!("the options call `{function}`")),
            None => findings.add(
                Kind::Failed,
                format!("the options call `{function}`, which needs Salt on demand"),
            ),
        }
    }
    match salt {
        Some(salt) => findings.add(
            Kind::Ok,
            format!("states and other modules run through {}", salt.program().display()),
        ),
        None => findings.add(
            Kind::Warning,
            "there is no Salt on demand, so the minion cannot run states".into(),
        ),
    }
    Ok(())
}
