//! Our loader, as `routineload run`.

use std::{
    io::{BufRead, BufReader, Write},
    process::Command,
};

use kit::{Broker, Manifest, Process, Topic};
use serde_json::{Value, json};
use standin::FakeWarehouse;
use tempfile::NamedTempFile;

use crate::{
    measure::{Run, until_exit},
    shapes::{Encoding, Feed},
    sinks::{counting_warehouse, serve},
};

/// A job with default settings, and a stand-in that only counts.
pub struct Job {
    pub warehouse: FakeWarehouse,
    pub manifest: Manifest,
    /// The program to run.
    pub binary: String,
    file: NamedTempFile,
}

impl Job {
    pub fn new(feed: Feed, topic: &Topic) -> Self {
        let warehouse = counting_warehouse(feed);
        let mut manifest = Manifest::new(
            &kit::unique("cost"),
            Broker::shared().address(),
            topic.name(),
            &warehouse.frontend_urls(),
        );
        let format = match feed.encoding {
            Encoding::Csv => json!({"type": "Csv"}),
            Encoding::Json => json!({"type": "Json"}),
            Encoding::Debezium => json!({"type": "Json", "envelope": "Debezium"}),
            Encoding::Avro => {
                let url = registry("AVRO", &feed.shape.avro_schema().to_string());
                json!({"type": "Avro", "registry": {"url": url}})
            }
            Encoding::Protobuf => {
                let url = registry("PROTOBUF", &feed.shape.protobuf_schema());
                json!({"type": "Protobuf", "registry": {"url": url}})
            }
        };
        manifest.edit(json!({"format": format}));
        Self {
            warehouse,
            manifest,
            binary: std::env::var("ROUTINELOAD_TEST_BINARY")
                .unwrap_or_else(|_| env!("CARGO_BIN_EXE_routineload").into()),
            file: NamedTempFile::with_suffix(".yaml").unwrap(),
        }
    }

    pub fn with(mut self, spec: Value) -> Self {
        self.manifest.edit(spec);
        self
    }

    pub fn start(&self, flags: &[&str]) -> Process {
        std::fs::write(&self.file, self.manifest.text()).unwrap();
        let mut command = Command::new(&self.binary);
        Process::spawn(
            "routineload",
            command
                .arg("run")
                .args(flags)
                .arg("-f")
                .arg(self.file.path()),
        )
    }

    pub fn catch_up(&self, rows: u64, flags: &[&str]) -> Run {
        let run = until_exit(&mut self.start(&[&["--until-caught-up"], flags].concat()));
        self.warehouse.publish();
        assert_eq!(self.warehouse.loaded_rows(), rows);
        run
    }
}

/// A schema registry that gives one schema for any request.
fn registry(kind: &str, schema: &str) -> String {
    let body = json!({"schemaType": kind, "schema": schema}).to_string();
    let address = serve(move |mut stream| {
        BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .find(String::is_empty);
        let head = format!(
            "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}",
            body.len()
        );
        drop(write!(stream, "{head}\r\n\r\n{body}"));
    });
    format!("http://{address}")
}
