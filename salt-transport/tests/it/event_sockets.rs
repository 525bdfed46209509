//! Salt's event sockets, with readers that lag.

use salt_transport::{Error, EventReader, EventServer};
use testkit::{Log, scratch, within};

const LIMIT: usize = 1 << 20;
const EVENTS: u8 = 100;

async fn fire_all(server: &EventServer) {
    server.admit_readers();
    for number in 0..EVENTS {
        within("capacity", server.fire(&vec![number; 280_000])).await;
    }
}

/// Counts the events until the connection closes, and checks that they have no gap.
async fn count(mut reader: EventReader) -> u8 {
    let mut count = 0;
    loop {
        match within("an event", reader.next()).await {
            Ok(body) => assert!(body == vec![count; 280_000]),
            Err(Error::Closed) => return count,
            Err(error) => panic!("{error}"),
        }
        count += 1;
    }
}

#[tokio::test]
async fn without_disk_space_a_stalled_reader_is_disconnected_and_the_others_miss_nothing() {
    let (log, folder) = (Log::capture(), scratch());
    let folder = folder.path();
    let server = EventServer::bind(folder, &folder.join("missing"), false, LIMIT).unwrap();
    let stalled = EventReader::connect(folder, LIMIT).await.unwrap();
    let quick = tokio::spawn(count(EventReader::connect(folder, LIMIT).await.unwrap()));
    fire_all(&server).await;
    assert!(count(stalled).await < EVENTS);
    assert!(log.has("cannot keep events on disk") && log.has("disconnected a reader"));
    server.flush().await;
    assert_eq!(quick.await.unwrap(), EVENTS);
}

#[tokio::test]
async fn a_gap_closes_the_connection_after_the_events_before_it() {
    let folder = scratch();
    let folder = folder.path();
    let server = EventServer::bind(folder, folder, true, LIMIT).unwrap();
    let reader = EventReader::connect(folder, LIMIT).await.unwrap();
    fire_all(&server).await;
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), 2, "the temporary file has no name");
    server.report_gap();
    server.fire(b"after the gap").await;
    assert_eq!(count(reader).await, EVENTS);
}
