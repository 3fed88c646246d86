//! A real MySQL or PostgreSQL server, run by `hack/cdc.sh`.

use std::{
    io::{Seek, Write},
    net::Ipv4Addr,
    process::Command,
    time::Duration,
};

use kit::{Port, Process, eventually};
use tempfile::TempDir;

use super::{Table, compare::Row};

/// The first start on a machine also downloads the server.
pub const START_DEADLINE: Duration = Duration::from_mins(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    MySql,
    Postgres,
}

impl Engine {
    pub fn name(self) -> &'static str {
        match self {
            Self::MySql => "mysql",
            Self::Postgres => "postgres",
        }
    }

    pub fn quote(self, name: &str) -> String {
        match self {
            Self::MySql => format!("`{name}`"),
            Self::Postgres => format!("\"{name}\""),
        }
    }
}

pub fn script() -> Command {
    Command::new(kit::root().join("hack/cdc.sh"))
}

/// Fields drop in this order.
pub struct Server {
    pub engine: Engine,
    pub port: u16,
    _process: Process,
    _data: TempDir,
    _reserved: Port,
}

impl Server {
    /// Its tables are in MySQL's database `shop`, or in PostgreSQL's schema `shop`.
    pub fn start(engine: Engine) -> Self {
        let data = tempfile::tempdir().unwrap();
        let reserved = Port::reserve(Ipv4Addr::LOCALHOST.into());
        let port = reserved.address.port();
        let mut command = script();
        command
            .arg(engine.name())
            .arg(data.path())
            .arg(port.to_string());
        let mut process = Process::spawn(engine.name(), &command);
        let ready = match engine {
            Engine::MySql => "ready for connections",
            Engine::Postgres => "ready to accept connections",
        };
        process.wait_for_stderr(ready, START_DEADLINE);
        let server = Self {
            engine,
            port,
            _process: process,
            _data: data,
            _reserved: reserved,
        };
        eventually("a login", kit::PATIENCE, || {
            server.try_run("CREATE SCHEMA shop;")
        });
        if engine == Engine::Postgres {
            server.run("CREATE EXTENSION hstore; CREATE TYPE mood AS ENUM ('sad', 'happy');");
        }
        server
    }

    /// Returns the rows that the statements select, one on each line.
    #[track_caller]
    pub fn run(&self, sql: &str) -> String {
        let session = match self.engine {
            Engine::MySql => {
                "USE shop; SET time_zone = '+00:00', sql_mode = CONCAT(@@sql_mode, ',NO_BACKSLASH_ESCAPES');"
            }
            Engine::Postgres => "SET search_path = shop;",
        };
        self.try_run(&format!("{session}\n{sql}")).unwrap()
    }

    fn try_run(&self, sql: &str) -> Result<String, String> {
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(sql.as_bytes()).unwrap();
        input.rewind().unwrap();
        let client = [
            format!("{}-client", self.engine.name()),
            self.port.to_string(),
        ];
        let output = script().args(client).stdin(input).output().unwrap();
        if output.status.success() {
            Ok(String::from_utf8(output.stdout).unwrap())
        } else {
            Err(format!("{:.1000}", String::from_utf8_lossy(&output.stderr)))
        }
    }

    /// What the warehouse should hold of the table.
    pub fn rows(&self, table: &Table) -> Vec<Row> {
        let (array, text) = match self.engine {
            Engine::MySql => ("JSON_ARRAY", "CHAR"),
            Engine::Postgres => ("json_build_array", "text"),
        };
        let values = table.list(table.columns.len(), |column| {
            let value = column.read.replace("{}", &self.engine.quote(column.name));
            format!("CAST({value} AS {text})")
        });
        let printed = self.run(&format!("SELECT {array}({values}) FROM {};", table.name));
        printed
            .lines()
            .map(|row| serde_json::from_str(row).unwrap())
            .collect()
    }
}
