//! Handing `saltd minion` over to the executable that has only the minion.
//!
//! Most of an idle minion's resident memory is its executable, which the system maps in large
//! pieces. The two roles' code is interleaved, so a minion in `saltd` itself maps most of a master.

use std::os::unix::process::CommandExt;
use std::process::Command;

use clap::{CommandFactory, ValueEnum};

use crate::cli::{Common, MinionCli, SMALL_EXECUTABLE, ServiceFlags};

/// Returns only if there is no such executable of this very version beside this one.
pub(crate) fn to_small_executable(common: &Common, flags: &ServiceFlags) {
    let Ok(program) = std::env::current_exe().map(|own| own.with_file_name(SMALL_EXECUTABLE))
    else {
        return;
    };
    let version = Command::new(&program).arg("--version").output();
    if !version.is_ok_and(|it| it.stdout == MinionCli::command().render_version().as_bytes()) {
        return;
    }
    let mut command = Command::new(program);
    command.arg("--config-dir").arg(&common.config_dir);
    let level = common.log_level.and_then(|level| level.to_possible_value());
    command.args(level.map(|level| format!("--log-level={}", level.get_name())));
    let _ = command.args(flags.prometheus.map(|address| format!("--prometheus={address}"))).exec();
}
