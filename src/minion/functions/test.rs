//! The module `test`, and the lists of `sys` that only Salt itself can fill.

use std::time::Duration;

use salt_proto::{Arguments, Map, Value};
use tokio::time::sleep_until;

use super::signature::{Answer, Signature, invalid, with_job_details, without_job_details};
use crate::minion::Context;
use crate::minion::jobs::unsupported;
use crate::runtime::tasks::after;

functions! {
    "test.echo" "TEXT: Returns its argument." => echo;
    "test.sleep" "LENGTH: Waits for this many seconds." => sleep;
    "test.arg" "Returns the arguments that it got, with the details of the job." => arg;
    "test.arg_clean" "Returns the arguments that it got." => arg_clean;
    "test.true" "Returns true." => |_, arguments| constant(arguments, true);
    "test.false" "Returns false." => |_, arguments| constant(arguments, false);
    "sys.list_state_modules" "Lists Salt's state modules." => python_modules;
    "sys.list_state_functions" "Lists Salt's state functions." => python_modules;
    "sys.list_runners" "Lists Salt's runners." => python_modules;
    "sys.list_runner_functions" "Lists the functions of Salt's runners." => python_modules;
    "sys.list_returners" "Lists Salt's returners." => python_modules;
    "sys.list_returner_functions" "Lists the functions of Salt's returners." => python_modules;
    "sys.list_renderers" "Lists Salt's renderers." => python_modules;
}

async fn echo(_: Context, arguments: Arguments) -> Answer {
    arguments.bind(["text"], []).map(|([text], [])| text)
}

async fn sleep(_: Context, arguments: Arguments) -> Answer {
    let ([length], []) = arguments.bind(["length"], [])?;
    let seconds = length.as_f64().or_else(|| length.as_str()?.trim().parse().ok());
    let length = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.trunc()).ok());
    sleep_until(after(length.ok_or_else(|| invalid("`length` must be a number of seconds"))?))
        .await;
    Ok(true.into())
}

async fn arg(job: Context, Arguments { positional, keywords }: Arguments) -> Answer {
    Ok(Map::new().with("args", positional).with("kwargs", with_job_details(&job, keywords)).into())
}

async fn arg_clean(_: Context, Arguments { positional, keywords }: Arguments) -> Answer {
    Ok(Map::new().with("args", positional).with("kwargs", without_job_details(keywords)).into())
}

async fn constant(arguments: Arguments, value: bool) -> Answer {
    arguments.bind([], []).map(|_| value.into())
}

async fn python_modules(job: Context, _: Arguments) -> Answer {
    if job.has_salt() { Err(unsupported("this list")) } else { Ok(Value::List(Vec::new())) }
}
