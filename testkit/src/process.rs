use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Mutex, PoisonError};

use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process};
use serde_json::Value;

use crate::{eventually, eventually_some};

/// Leads the process group, and kills it when its input closes, as it does if the test process dies.
const WATCHDOG: &str = "trap '' HUP INT TERM; read -r _; kill -s KILL 0";

/// How much of each stream a failing test prints.
const SHOWN_LINES: usize = 150;

/// A running program, with its output captured.
///
/// It and its children are killed when this is dropped or the test process dies. If the test is
/// panicking, its output is printed.
#[derive(Debug)]
pub struct Process {
    name: String,
    child: Mutex<Child>,
    /// Reaped only on drop, so that until then no other group can have its id.
    watchdog: Child,
    stdout: File,
    stderr: File,
}

impl Process {
    /// Starts a program in a process group of its own, with no input.
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with_input(command, b"")
    }

    /// Starts a program that reads these bytes as its input.
    pub fn spawn_with_input(command: &mut Command, input: &[u8]) -> Self {
        let program = Path::new(command.get_program()).file_name().unwrap_or_default();
        let words = std::iter::once(program).chain(command.get_args());
        let name = words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ");

        let [stdin, stdout, stderr] =
            [(); 3].map(|()| tempfile::tempfile().expect("a scratch file"));
        stdin.write_all_at(input, 0).expect("writing the input");
        let share = |file: &File| file.try_clone().expect("sharing a scratch file");

        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG]).process_group(0);
        watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let mut watchdog = watchdog.spawn().expect("starting /bin/sh");

        command.process_group(Pid::from_child(&watchdog).as_raw_pid());
        match command.stdin(stdin).stdout(share(&stdout)).stderr(share(&stderr)).spawn() {
            Ok(child) => Self { name, child: Mutex::new(child), watchdog, stdout, stderr },
            Err(error) => {
                let _ = watchdog.wait();
                panic!("cannot start `{name}`: {error}");
            }
        }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.with_child(|child| child.id())
    }

    /// What it has written to standard output so far.
    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    /// What it has written to standard error so far.
    pub fn stderr(&self) -> String {
        contents(&self.stderr)
    }

    /// The finished lines that contain the text, from standard output and then standard error.
    pub fn lines_with(&self, text: &str) -> Vec<String> {
        let streams = [self.stdout(), self.stderr()];
        let lines = streams.iter().flat_map(|stream| stream.split_inclusive('\n'));
        let finished = lines.filter_map(|line| line.strip_suffix('\n'));
        finished.filter(|line| line.contains(text)).map(str::to_owned).collect()
    }

    /// Waits for a line that contains the text, in either stream. An earlier line counts.
    pub async fn wait_for_line(&self, text: &str) -> String {
        self.wait_for_lines(text, 1).await.swap_remove(0)
    }

    /// Waits until at least this many lines, since the start, contain the text.
    pub async fn wait_for_lines(&self, text: &str, count: usize) -> Vec<String> {
        let description = format!("{count} line(s) with {text:?}");
        self.wait_until(&description, || self.lines_with(text).len() >= count).await;
        self.lines_with(text)
    }

    /// Waits for a condition, and panics at once if the program exits without it.
    pub async fn wait_until(&self, description: &str, mut condition: impl FnMut() -> bool) {
        let description = format!("{description}, from `{}`", self.name);
        eventually(&description, async || {
            // Read first, because the condition may come true just before the exit.
            let status = self.status();
            match (condition(), status) {
                (false, Some(status)) => panic!("ended ({status}) while awaited: {description}"),
                (holds, _) => holds,
            }
        })
        .await;
    }

    /// How it ended, if it has.
    pub fn status(&self) -> Option<ExitStatus> {
        self.with_child(|child| child.try_wait().expect("checking on a child"))
    }

    /// Waits for it to end.
    pub async fn wait(&self) -> ExitStatus {
        eventually_some(&format!("`{}` to end", self.name), async || self.status()).await
    }

    /// Waits for it to end, and gives what it wrote.
    pub async fn output(self) -> Output {
        let status = self.wait().await;
        Output { command: self.name.clone(), status, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Sends SIGTERM to the program alone, as a service manager would, and waits for it to end.
    pub async fn terminate(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait().await
    }

    /// Sends SIGINT to the program alone, and waits for it to end.
    pub async fn interrupt(&self) -> ExitStatus {
        self.signal(Signal::INT);
        self.wait().await
    }

    /// Sends SIGKILL to the program alone, and waits for it to end.
    pub async fn crash(&self) -> ExitStatus {
        self.signal(Signal::KILL);
        self.wait().await
    }

    /// Kills it and its children, with no chance to clean up, and waits for it to end.
    pub async fn kill(&self) -> ExitStatus {
        self.kill_group();
        self.wait().await
    }

    /// Sends a signal, unless the process has ended.
    pub fn signal(&self, signal: Signal) {
        self.with_child(|child| {
            // Once reaped, its id may be someone else's.
            if matches!(child.try_wait(), Ok(None)) {
                kill_process(Pid::from_child(child), signal).expect("signalling a child");
            }
        });
    }

    fn kill_group(&self) {
        let _ = kill_process_group(Pid::from_child(&self.watchdog), Signal::KILL);
        // It may have left the group.
        let _ = self.with_child(Child::kill);
    }

    fn with_child<T>(&self, action: impl FnOnce(&mut Child) -> T) -> T {
        action(&mut self.child.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill_group();
        let _ = self.with_child(Child::wait);
        let _ = self.watchdog.wait();
        if std::thread::panicking() {
            for (stream, text) in [("stdout", self.stdout()), ("stderr", self.stderr())] {
                let left_out = text.lines().count().saturating_sub(SHOWN_LINES);
                eprintln!("---- {stream} of `{}`, from line {} ----", self.name, left_out + 1);
                text.lines().skip(left_out).for_each(|line| eprintln!("{line}"));
            }
        }
    }
}

/// Reads without moving the offset, which the writer shares.
fn contents(file: &File) -> String {
    let length = file.metadata().expect("measuring captured output").len();
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, 0).expect("reading captured output");
    String::from_utf8_lossy(&bytes).into_owned()
}

/// What a finished program left.
#[derive(Clone, Debug)]
pub struct Output {
    /// The command line.
    pub command: String,
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Panics unless it succeeded.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "{self}");
        self
    }

    /// Its standard output as JSON, or null if there was none.
    ///
    /// Several objects in a row are merged, since `salt` prints one for each minion.
    #[track_caller]
    pub fn json(&self) -> Value {
        let mut merged = Value::Null;
        for document in serde_json::Deserializer::from_str(&self.stdout).into_iter() {
            match (&mut merged, document) {
                (Value::Object(all), Ok(Value::Object(more))) => all.extend(more),
                (Value::Null, Ok(first)) => merged = first,
                _ => panic!("expected one JSON value, or objects: {self}"),
            }
        }
        merged
    }
}

impl std::fmt::Display for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { command, status, stdout, stderr } = self;
        write!(f, "`{command}` ended ({status})\n-- stdout\n{stdout}\n-- stderr\n{stderr}")
    }
}

/// Whether any process has this id. One that has ended and awaits its parent does not count.
pub fn is_running(id: i32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
    Pid::from_raw(id).is_some_and(|id| test_kill_process(id).is_ok()) && !stat.contains(") Z ")
}
