//! The floor: a loop that does only the work that every loader must do. It runs as its own
//! process.

use std::{
    collections::BTreeMap,
    io::{BufWriter, Read, Write},
    net::TcpStream,
    process::Command,
    time::Duration,
};

use routineload_core::{
    OffsetRange,
    topic::{Flow, Polled},
};
use routineload_fetch::{Reader, Settings};

use crate::{
    measure::{Run, until_exit},
    shapes::PARTITIONS,
    sinks::serve,
};

/// The first argument of the process that runs [`relay`].
pub const MODE: &str = "floor";

pub fn run(topic: &kit::Topic, rows: u64) -> Run {
    let sink = serve(|mut stream| {
        let mut buffer = vec![0; 128 << 10];
        while let Ok(1..) = stream.read(&mut buffer) {}
    });
    let broker = kit::Broker::shared().address();
    let rows = rows.to_string();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([MODE, broker, topic.name(), &rows, &sink.to_string()]);
    let mut process = kit::Process::spawn(MODE, &command);
    let run = until_exit(&mut process);
    assert_eq!(process.stdout().trim(), rows);
    run
}

/// The direct reader without its CRC check, writing each value and a line end to a socket.
pub fn relay(broker: &str, topic: &str, rows: u64, sink: &str) -> u64 {
    let mut socket = BufWriter::with_capacity(256 << 10, TcpStream::connect(sink).unwrap());
    let settings = Settings {
        check_crcs: false,
        ..Settings::new(vec![broker.into()])
    };
    // The producer writes to each partition in turn.
    let range = |partition: i32| OffsetRange {
        partition: partition.into(),
        start: 0,
        end: (rows - partition as u64).div_ceil(PARTITIONS as u64) as i64,
    };
    let ranges: Vec<_> = (0..PARTITIONS).map(range).collect();
    let mut reader = Reader::new(settings).unwrap();
    let mut scan = reader.scan(topic, &ranges, &BTreeMap::new());
    let mut count = 0;
    while Polled::Done
        != scan.poll(Duration::from_millis(20), |record| {
            socket.write_all(record.value.unwrap_or_default()).unwrap();
            socket.write_all(b"\n").unwrap();
            count += 1;
            Flow::Take
        })
    {}
    socket.flush().unwrap();
    count
}
