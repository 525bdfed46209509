//! `cmd.run`, `cmd.run_all` and `cmd.retcode`.

mod account;
mod capture;
mod invocation;

use std::time::Duration;

use encoding_rs::{Encoding, UTF_8};
use salt_proto::target::Glob;
use salt_proto::{Arguments, Map, Value};

use self::capture::{Captured, Ending, Streams};
use self::invocation::{Invocation, refusal};
use super::signature::{Answer, Optional, Signature, invalid, name_positional};
use crate::Failure;
use crate::config::{is_set, one_or_more};
use crate::minion::Context;
use crate::minion::jobs::{COMMAND_BLACKLIST, COMMAND_WHITELIST, Origin, unsupported};

functions! {
    "cmd.run" "CMD [cwd] [stdin] [runas] [env=] [timeout=] ...: Runs a command, and gives its output." => run;
    "cmd.run_all" "CMD [cwd] [stdin] [runas] [env=] [timeout=] ...: Runs a command, and gives its pid, retcode, stdout and stderr." => run_all;
    "cmd.retcode" "CMD [cwd] [stdin] [runas] [env=] [timeout=] ...: Runs a command, and gives its exit code." => retcode;
}

// Salt's parameters, in the order in which each function takes them.
const FIRST: &str = "cmd cwd stdin runas group shell python_shell env clean_env template";
const OF_RUN: &str = "rstrip umask output_encoding output_loglevel log_callback hide_output timeout \
    reset_system_locale ignore_retcode saltenv use_vt redirect_stderr";
const OF_RETCODE: &str = "umask output_encoding output_loglevel log_callback timeout \
    reset_system_locale ignore_retcode saltenv use_vt";

struct Report {
    pid: i32,
    /// `None` for a command in the background.
    retcode: Option<i64>,
    stdout: String,
    stderr: String,
}

async fn run(job: Context, arguments: Arguments) -> Answer {
    let mut arguments = named(arguments, OF_RUN)?;
    let [redirect, raises] = arguments.take_keywords(["redirect_stderr", "raise_err"]);
    let report = execute(&job, arguments, redirect.is_none() || redirect.is_true(), true).await?;
    match raises.is_true() && job.retcode() != 0 {
        true => Err(refusal(report.stdout)),
        false => Ok(report.stdout.into()),
    }
}

async fn run_all(job: Context, arguments: Arguments) -> Answer {
    let mut arguments = named(arguments, OF_RUN)?;
    let [redirect] = arguments.take_keywords(["redirect_stderr"]);
    let Report { pid, retcode, stdout, stderr } =
        execute(&job, arguments, redirect.is_true(), true).await?;
    let report = Map::new().with("pid", pid).with("retcode", retcode);
    Ok(report.with("stdout", stdout).with("stderr", stderr).into())
}

async fn retcode(job: Context, arguments: Arguments) -> Answer {
    Ok(execute(&job, named(arguments, OF_RETCODE)?, true, false).await?.retcode.into())
}

fn named(mut arguments: Arguments, later: &str) -> Result<Arguments, Failure> {
    name_positional(&mut arguments, FIRST.split(' ').chain(later.split(' ')))?;
    match arguments.positional.is_empty() {
        true => Ok(arguments),
        false => Err(invalid("give the last of them by name")),
    }
}

/// As in Salt, keywords that mean nothing here are ignored.
async fn execute(
    job: &Context,
    mut arguments: Arguments,
    merges_stderr: bool,
    returns_output: bool,
) -> Result<Report, Failure> {
    for name in ["template", "use_vt"] {
        if arguments.keywords.get(name).is_some_and(is_set) {
            return Err(unsupported(format!("`{name}`")));
        }
    }
    let invocation = Invocation::of(job, &mut arguments)?;
    let reading = Reading::of(&mut arguments)?;
    let [stdin, raw_newlines, timeout, background, ignore_retcode] =
        arguments.take_keywords(["stdin", "stdin_raw_newlines", "timeout", "bg", "ignore_retcode"]);
    check_lists(job, &invocation.line())?;
    let timeout = timeout.filter(is_set);
    let seconds = |it: &Value| it.as_f64().and_then(|it| Duration::try_from_secs_f64(it).ok());
    let not_seconds = || invalid("`timeout` must be a number of seconds");
    let streams = Streams {
        stdin: stdin
            .text()
            .map(|it| if raw_newlines.is_true() { it } else { it.replace("\\n", "\n") }),
        merges_stderr,
        max_bytes: job.profile().settings.cmd_max_output,
        timeout: timeout.as_ref().map(|it| seconds(it).ok_or_else(not_seconds)).transpose()?,
    };
    let (shown, command) = (invocation.shown(), invocation.command(job.profile().pool()).await?);
    let cannot_run = |error| refusal(format!("Unable to run command '{shown}', reason: {error}"));
    if background.is_true() {
        let pid = capture::detach(command).await.map_err(cannot_run)?;
        return Ok(Report { pid, retcode: None, stdout: String::new(), stderr: String::new() });
    }
    let (pid, ending) = capture::run(command, streams).await.map_err(cannot_run)?;
    let (report, is_incomplete) = match ending {
        Ending::TimedOut => {
            let stdout =
                format!("{shown} : Timed out after {} seconds", timeout.text().unwrap_or_default());
            (Report { pid, retcode: Some(1), stdout, stderr: String::new() }, false)
        }
        Ending::Exited { code, stdout, stderr } => {
            let is_incomplete = returns_output && stdout.dropped + stderr.dropped > 0;
            let size = stdout.kept.len() + stderr.kept.len();
            let read = move || reading.report(pid, code, [stdout, stderr]);
            (job.profile().pool().sized(size, read).await, is_incomplete)
        }
    };
    let code = report.retcode.filter(|code| *code != 0 && !ignore_retcode.is_true());
    job.set_retcode(code.unwrap_or(is_incomplete.into()));
    Ok(report)
}

/// As in Salt, the two lists apply to what a job asks for, and may also be in the grains or pillar.
fn check_lists(job: &Context, line: &str) -> Result<(), Failure> {
    if matches!(job.origin(), Origin::Mine | Origin::Code) {
        return Ok(());
    }
    let (grains, pillar) = (job.grains(), job.pillar());
    let matches = |name: &str| {
        let written = job.session().config().options.get::<Value>(name)?;
        let of_master = pillar.get("master").and_then(|options| options.get(name));
        let globs = written.as_ref().or(grains.get(name)).or(pillar.get(name)).or(of_master);
        let fits = |glob: &Value| Glob::new(&glob.to_python_text()).matches(line);
        Ok::<_, Failure>(globs.filter(|it| is_set(it)).map(|it| one_or_more(it).iter().any(fits)))
    };
    match matches(COMMAND_BLACKLIST)? == Some(true) || matches(COMMAND_WHITELIST)? == Some(false) {
        true => Err(refusal(format!("The shell command \"{line}\" is not permitted"))),
        false => Ok(()),
    }
}

/// The arguments that say what to make of a command's output.
struct Reading {
    encoding: &'static Encoding,
    strips: bool,
    hides: bool,
    success_codes: Vec<i64>,
    success_texts: [Vec<String>; 2],
}

impl Reading {
    fn of(arguments: &mut Arguments) -> Result<Self, Failure> {
        let [encoding, rstrip, hide, codes] = arguments.take_keywords([
            "output_encoding",
            "rstrip",
            "hide_output",
            "success_retcodes",
        ]);
        let encoding = encoding
            .text()
            .map_or(Some(UTF_8), |name| Encoding::for_label_no_replacement(name.as_bytes()));
        let codes: Result<_, _> = listed(codes).iter().map(|code| code.parse()).collect();
        Ok(Self {
            encoding: encoding.ok_or_else(|| unsupported("this `output_encoding`"))?,
            strips: rstrip.is_none() || rstrip.is_true(),
            hides: hide.is_true(),
            success_codes: codes
                .map_err(|_| invalid("`success_retcodes` must be whole numbers"))?,
            success_texts: arguments
                .take_keywords(["success_stdout", "success_stderr"])
                .map(listed),
        })
    }

    fn report(&self, pid: i32, code: i64, output: [Captured; 2]) -> Report {
        let output = output.map(|captured| self.text(&captured));
        let mut texts = output.iter().zip(&self.success_texts);
        let is_success = self.success_codes.contains(&code)
            || texts.any(|(text, wanted)| wanted.iter().any(|wanted| text.contains(wanted)));
        let [stdout, stderr] = if self.hides { Default::default() } else { output };
        Report { pid, retcode: Some(if is_success { 0 } else { code }), stdout, stderr }
    }

    fn text(&self, Captured { kept, dropped }: &Captured) -> String {
        let mut text = self.encoding.decode_without_bom_handling(kept).0.into_owned();
        if self.strips {
            text.truncate(text.trim_end_matches(salt_proto::python::is_space).len());
        }
        if *dropped > 0 {
            text +=
                &format!("\n[{dropped} more bytes were dropped: see the option cmd_max_output]");
        }
        text
    }
}

/// The items of a list, or of a text with commas.
fn listed(value: Option<Value>) -> Vec<String> {
    match value.given() {
        Some(Value::List(items)) => {
            items.iter().map(|it| it.to_python_text().into_owned()).collect()
        }
        other => {
            other.text().iter().flat_map(|it| it.split(',')).map(|it| it.trim().into()).collect()
        }
    }
}
