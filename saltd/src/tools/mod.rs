//! The commands for operators.

pub(crate) mod check;
pub(crate) mod events;
pub(crate) mod keys;
mod render;
pub(crate) mod run;

use std::fmt::Display;
use std::io::{self, Write};

use saltstack_sdk::{Map, Value};

use crate::cli::Common;
use crate::exit::{Code, Exit};

pub(crate) fn block_on(
    common: &Common,
    tool: impl Future<Output = Result<(), Exit>>,
) -> Result<(), Exit> {
    let _log = tracing::subscriber::set_default(crate::service::console(common.log_level));
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(tool)
}

pub(crate) fn print(line: impl Display) -> Result<(), Exit> {
    writeln!(io::stdout(), "{line}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Code::ClosedOutput.because(error),
        _ => error.into(),
    })
}

fn print_json(object: Map) -> Result<(), Exit> {
    print(Value::from(object).to_json())
}
