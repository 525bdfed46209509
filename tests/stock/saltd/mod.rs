//! `saltd minion` under stock masters, and `saltd check` on a site that stock Salt has run.

mod answers;
mod background;
mod check;
mod on_demand;

use saltstack_sdk::commands::JobReturn;
use saltstack_sdk::config::{MasterConfig, parse_arguments};
use saltstack_sdk::master::Outcome;
use saltstack_sdk::operator::{BusEvent, Operator, OperatorEvent};
use saltstack_sdk::{Call, Calls, Events, Job, Target};
use testkit::{
    MasterDir, MinionDir, Process, StockMaster, Transport, Value, Version, json, within,
};

struct Site {
    master: StockMaster,
    operator: Operator,
    version: Version,
}

impl Site {
    async fn start(version: Version, prepare: impl FnOnce(&MasterDir)) -> Self {
        testkit::saltd_program();
        let dir = MasterDir::new(Transport::ZeroMq);
        prepare(&dir);
        let master = StockMaster::start(version, dir).await;
        let operator =
            Operator::connect(MasterConfig::load(master.dir().path()).unwrap()).await.unwrap();
        Self { master, operator, version }
    }

    /// Starts `saltd minion` with this release of Salt on its `PATH`.
    async fn saltd(&self, dir: &MinionDir) -> Process {
        let mut command = self.version.beside(testkit::saltd_program());
        let process = Process::spawn(command.args(["minion", "-linfo", "-c"]).arg(dir.path()));
        process.wait_for_line("connected").await;
        self.master.wait_for_minion(dir.get("id").as_str().unwrap()).await;
        process
    }

    async fn run_calls(&self, minion: &str, calls: Calls) -> JobReturn {
        let job = Job::from_calls(Target::list([minion]), calls).timeout(testkit::DEADLINE);
        match within("a return", self.operator.publish(job).await.unwrap().next()).await.unwrap() {
            Outcome::Returned(returned) => returned.result.unpack(),
            silent => panic!("{silent:?}"),
        }
    }

    async fn run(&self, minion: &str, line: &str) -> JobReturn {
        self.run_calls(minion, Calls::One(call(line))).await
    }

    /// The value of a job that must succeed.
    async fn value(&self, minion: &str, line: &str) -> Value {
        let returned = self.run(minion, line).await;
        assert!(returned.is_success(), "{line}: {returned:?}");
        json!(returned.value)
    }
}

/// A function and its arguments as they are typed, with ` ¦ ` between the words.
fn call(line: &str) -> Call {
    let mut words = line.split(" ¦ ");
    Call::new(words.next().unwrap(), parse_arguments(words, &[]))
}

/// The data of the next event that is wanted.
async fn next_event(
    events: &mut Events<OperatorEvent>,
    is_wanted: impl Fn(&BusEvent) -> bool,
) -> Value {
    let next = async {
        loop {
            match events.next().await.unwrap() {
                OperatorEvent::Bus(event) if is_wanted(&event) => return json!(event.data),
                _ => {}
            }
        }
    };
    within("an event", next).await
}

fn is_scheduled(event: &BusEvent, name: &str) -> bool {
    event.tag.contains("/ret/") && event.data.get("schedule") == Some(&name.into())
}
