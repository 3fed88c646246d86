//! Compares jobs as three real frontends printed them, in every form, with the statements that created them.

use std::{collections::BTreeMap, sync::LazyLock};

use routineload_core::{config::rows::Dialect, sql::Syntax};

use super::*;
use crate::import::{
    self as importer, ExistingJob, Options,
    listing::{self, Row},
};

/// The recording. Its `about` field says how it was made, and how to assemble each job from its parts.
static RECORDED: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("printed-by-frontends.json")).unwrap());

#[derive(Clone, Copy, Debug, PartialEq)]
enum Server {
    StarRocks,
    Doris21,
    DorisMaster,
}

/// What the import is given for a job.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Input {
    /// A file with the statement that created the job.
    Written,
    /// A file with the output of `SHOW CREATE ROUTINE LOAD`.
    ShowCreate,
    /// `--frontend`, where SHOW CREATE is refused.
    Listing,
    /// `--frontend`.
    Frontend,
    /// `--frontend` with a file.
    FrontendAndFile,
}
use Input::*;

const INPUTS: [Input; 5] = [Written, ShowCreate, Listing, Frontend, FrontendAndFile];

/// One job on one server: the statement that created it, its listing, and its `SHOW CREATE ROUTINE LOAD`.
struct Recorded {
    server: Server,
    written: String,
    row: Row,
    create: String,
}

/// Returns every job that a server accepted.
fn recorded() -> Vec<Recorded> {
    let servers = [Server::StarRocks, Server::Doris21, Server::DorisMaster];
    let mut all = Vec::new();
    for (server, record) in servers
        .into_iter()
        .zip(RECORDED["servers"].as_array().unwrap())
    {
        let base = &record["base"];
        let whole = |text: &Value| {
            let parts = record["same"].as_object().unwrap().iter();
            parts.fold(text.as_str().unwrap().to_owned(), |text, (name, part)| {
                text.replace(&format!("<<{name}>>"), part.as_str().unwrap())
            })
        };
        let jobs = [base].into_iter().chain(record["jobs"].as_array().unwrap());
        for job in jobs.filter(|job| job.get("error").is_none()) {
            let mut show = base["show"].clone();
            let mut properties =
                serde_json::from_str(show["JobProperties"].as_str().unwrap()).unwrap();
            kit::merge(&mut show, job["show"].clone());
            if let Some(changes) = job.get("properties") {
                kit::merge(&mut properties, changes.clone());
                show["JobProperties"] = json!(properties.to_string());
            }
            let cells = show.as_object().unwrap().iter();
            all.push(Recorded {
                server,
                written: whole(&job["written"]),
                row: cells
                    .filter_map(|(name, text)| Some((name.clone(), text.as_str()?.into())))
                    .collect(),
                create: whole(&job["create"]),
            });
        }
    }
    all
}

fn recorded_job(server: Server, name: &str) -> Recorded {
    let mut all = recorded().into_iter();
    all.find(|job| job.server == server && job.name() == name)
        .unwrap()
}

impl Recorded {
    fn name(&self) -> &str {
        &self.row["Name"]
    }

    fn engine(&self) -> Dialect {
        match self.server {
            Server::StarRocks => Dialect::StarRocks,
            _ => Dialect::Doris,
        }
    }

    fn listed(&self, input: Input) -> Result<ExistingJob, importer::ImportError> {
        let mut existing = listing::read("old", &self.row, Some(&self.row))?;
        if input != Listing {
            existing.add_show_create(&self.create);
        }
        if input == FrontendAndFile {
            existing.add_original(&invariants::read(&self.written).0);
        }
        Ok(existing)
    }

    fn import(&self, input: Input) -> Import {
        let (existing, errors) = match input {
            Written => invariants::read(&self.written),
            ShowCreate => invariants::read(&self.create),
            _ => match self.listed(input) {
                Ok(existing) => (vec![existing], Vec::new()),
                Err(error) => (Vec::new(), vec![error]),
            },
        };
        let is_listed = !matches!(input, Written | ShowCreate);
        let options = Options {
            // The engine must be recognised from what the server prints.
            engine: (input == Written).then_some(self.engine()),
            database: Some("old".into()),
            release: (is_listed && self.server == Server::Doris21).then_some((2, 1)),
            ..invariants::options()
        };
        let import = importer::import(&existing, errors, &options);
        assert!(import.jobs.is_empty() || import.engine == self.engine());
        assert!(!printed(&import).contains("made-up"));
        import
    }

    fn job(&self, input: Input) -> ImportedJob {
        only_job(&self.import(input))
    }

    /// Returns part of the note that must suspend the job, or `None` if the job must not be suspended.
    fn suspension_reason(&self, input: Input) -> Option<&'static str> {
        let is_doris = self.engine() == Dialect::Doris;
        match (self.name(), input) {
            (_, Listing) if is_doris => Some("leaves out ORDER BY"),
            ("csv_job" | "csvhex_job" | "multicsv_job", ShowCreate) if is_doris => {
                Some("enclose and escape")
            }
            ("csv_job" | "csvhex_job", ShowCreate) => Some("ROWS TERMINATED BY"),
            ("csv_job", Frontend | FrontendAndFile) if is_doris => Some("keeps the double quotes"),
            ("op_job", _) => Some("load.sequenceColumn: qty"),
            ("parens_job", ShowCreate | Listing | Frontend) if !is_doris => Some("no parentheses"),
            _ => None,
        }
    }

    /// Returns the expected values of the fields that decide the rows, as read from the written statement.
    fn meaning(&self) -> Value {
        let names = |names: &str| -> Vec<Value> {
            let column = |item: &str| match item.split_once('=') {
                Some((name, expression)) => json!({"name": name, "expression": expression}),
                None => json!({"name": item}),
            };
            names.split(';').map(column).collect()
        };
        let is_doris = self.engine() == Dialect::Doris;
        let mut meaning = json!({
            "format": {"type": "Json", "numbersAsText": is_doris.then_some(false)},
            "load": {"strictMode": false},
        });
        let csv = |separator| json!({"type": "Csv", "separator": separator, "numbersAsText": null});
        let by_prefix = json!({"by": "Prefix", "routes": [{"match": "(.+)", "table": "$1"}]});
        let mut own = match self.name() {
            "plain_job" | "offsets_job" => json!({}),
            "multi_job" => json!({"routing": by_prefix}),
            "multiwhere_job" => json!({"routing": by_prefix, "where": "id > 0"}),
            "multicsv_job" => json!({"routing": by_prefix, "format": csv(",")}),
            "csv_job" | "csvhex_job" => {
                json!({"format": csv(r"\x01"), "columns": names("id;qty;note")})
            }
            "paths_job" => json!({"format": {"roots": ["$.data"]}, "columns": [
                {"name": "id", "path": "$.id"},
                {"name": "e", "path": "$.a.e"},
                {"name": "ts", "expression": "from_unixtime(e / 1000, '%Y-%m-%d %H:%i:%s')"},
            ]}),
            "paths2_job" => json!({"format": {"roots": ["$.data"]}, "columns": [
                {"name": "id", "path": "$.id"},
                {"name": "qty", "path": "$.a.e"},
            ]}),
            "parens_job" => json!({
                "columns": names("id;a;b;qty=(a + b) * 2;note=a / (b * 100)"),
                "where": "id - (qty - 1) > 0",
            }),
            "parens2_job" => json!({"columns": names("id;qty=(id + 1) * 2")}),
            "backslash_job" => {
                json!({"columns": names(r"id;a;note=concat(regexp_replace(a, '\\s+', ''), 'it''s')")})
            }
            "backslash2_job" => {
                json!({"columns": names(r"id;note=regexp_replace(id, '\\s+', '')")})
            }
            "names_job" => json!({"columns": names("id;order;user name")}),
            "partial_job" => {
                json!({"columns": names("id;qty"), "load": {"partialUpdate": "Fixed"}})
            }
            "sasl_job" => json!({"load": {"partitions": ["p1", "p2"]}}),
            "exprs_job" => json!({
                "columns": names("id;a;qty=CASE WHEN a IN ('x', 'y') THEN 1 ELSE CAST(a AS INT) END"),
                "where": "(id = 1 OR id = 2) AND note LIKE 'a%'",
            }),
            "orderby_job" => json!({
                "columns": names("id;qty;note;o;v"),
                "load": {"mergeType": "Merge", "deleteWhere": "o = 'D'", "sequenceColumn": "v"},
            }),
            "orderby2_job" => {
                json!({"columns": names("id;qty;note"), "load": {"sequenceColumn": "qty"}})
            }
            "where_job" => json!({
                "columns": names("id;qty;note"),
                "precedingFilter": "id > 1",
                "where": "id - (qty - 1) > 0",
            }),
            "where2_job" => json!({"where": "id - (qty - 1) > 0"}),
            other => panic!("{other} has no expected result"),
        };
        if self.name() == "csv_job" {
            own["format"] = csv(",");
            let quoting = json!({"enclose": "\"", "escape": "\\", "escapeProtects": is_doris.then_some("InQuotes")});
            kit::merge(
                &mut own,
                json!({"format": quoting, "load": {"strictMode": true}}),
            );
        }
        kit::merge(&mut meaning, own);
        let mut without_nulls = json!({});
        kit::merge(&mut without_nulls, meaning);
        without_nulls
    }
}

/// Returns an expression in postfix notation, which is the same for two expressions that group their operands alike.
fn in_postfix(expression: &str) -> String {
    const BY_PRECEDENCE: [&str; 6] = ["(", "OR", "AND", "= > LIKE", "+ -", "* /"];
    let mut output = Vec::new();
    let mut pending = Vec::<(usize, String)>::new();
    // One frontend adds a cast that the others leave implicit.
    for token in Syntax::SCRIPT.tokens(&expression.replace("CAST(id AS varchar(65533))", "id")) {
        let rank = BY_PRECEDENCE
            .iter()
            .position(|operators| token.is(operators));
        let ends = if token.is(") ,") {
            Some(1)
        } else {
            rank.filter(|&rank| rank > 0)
        };
        while let Some((_, operator)) =
            pending.pop_if(|(rank, _)| ends.is_some_and(|ends| *rank >= ends))
        {
            output.push(operator);
        }
        match rank {
            Some(rank) => pending.push((rank, token.value().into_owned())),
            None if token.is(")") => {
                pending.pop();
            }
            None => output.push(token.value().into_owned()),
        }
    }
    output.extend(pending.into_iter().rev().map(|(_, operator)| operator));
    output.join(" ")
}

/// Reduces a spec to the fields that decide the rows, with its expressions in postfix notation.
fn comparable(mut spec: Value) -> Value {
    for field in [
        "source",
        "target",
        "batch",
        "desiredConcurrency",
        "autoscale",
    ] {
        spec.as_object_mut().unwrap().remove(field);
    }
    spec["load"].as_object_mut().unwrap().remove("timeZone");
    let computed = (0..9).map(|at| format!("/columns/{at}/expression"));
    for pointer in
        computed.chain(["/where", "/precedingFilter", "/load/deleteWhere"].map(String::from))
    {
        if let Some(Value::String(text)) = spec.pointer_mut(&pointer) {
            *text = in_postfix(text);
        }
    }
    spec
}

#[test]
fn every_job_keeps_its_written_meaning_or_is_suspended_with_the_reason() {
    assert_ne!(in_postfix("(a + b) * 2"), in_postfix("a + b * 2"));
    let mut results = BTreeMap::<_, usize>::new();
    for recorded in recorded() {
        for input in INPUTS {
            let case = (recorded.server, recorded.name(), input);
            let import = recorded.import(input);
            let result = if let Some(suspension_reason) = recorded.suspension_reason(input) {
                assert_eq!(
                    suspends(&import.jobs[0], suspension_reason),
                    Some(true),
                    "{case:?}"
                );
                "suspended"
            } else {
                let job = &import.jobs[0];
                assert_eq!(
                    comparable(job.manifest()["spec"].clone()),
                    comparable(recorded.meaning()),
                    "{case:?}: {:?}",
                    job.notes
                );
                "as written"
            };
            *results.entry(result).or_default() += 1;
        }
    }
    let expected = [("as written", 144), ("suspended", 41)];
    assert_eq!(results, expected.into());
}

#[test]
fn each_form_gives_its_own_start_and_the_printed_ones_the_time_zone() {
    for server in [Server::StarRocks, Server::Doris21, Server::DorisMaster] {
        let recorded = recorded_job(server, "offsets_job");
        for input in INPUTS {
            let job = recorded.job(input);
            let spec = &job.manifest()["spec"];
            let is_original =
                input == Written || (input, server) == (ShowCreate, Server::StarRocks);
            let next = if is_original {
                json!({"0": 7, "1": 0})
            } else {
                json!({"0": 7, "1": 5, "2": 8})
            };
            assert_eq!(spec["source"]["startOffsets"], next, "{server:?} {input:?}");
            assert_eq!(spec["source"]["startFrom"], "Latest");
            assert_eq!(
                suspends(&job, "not how far it has loaded").is_some(),
                is_original && input != Written
            );
            let zone = (input != Written).then_some("Etc/UTC");
            assert_eq!(spec["load"]["timeZone"], json!(zone));
        }
    }
}

#[test]
fn credentials_become_the_same_secret_whether_the_password_is_printed_or_masked() {
    let credentials = |(server, input)| {
        let job = recorded_job(server, "sasl_job").job(input);
        job.manifest()["spec"]["source"]["sasl"].clone()
    };
    let expected = credentials((Server::Doris21, Written));
    assert_eq!(expected["mechanism"], "PLAIN");
    for server in [Server::StarRocks, Server::Doris21] {
        for input in [ShowCreate, Frontend] {
            assert_eq!(credentials((server, input)), expected);
        }
    }
}

#[test]
fn a_statement_beside_the_frontend_counts_only_where_it_agrees_with_the_server() {
    let mut recorded = recorded_job(Server::StarRocks, "parens_job");
    recorded.written = recorded.written.replace("(a+b)*2", "(a+b)*3");
    let job = recorded.job(FrontendAndFile);
    let columns = &job.manifest()["spec"]["columns"];
    assert_eq!(
        [&columns[3]["expression"], &columns[4]["expression"]],
        ["a + b * 2", "a/(b*100)"]
    );
    assert_eq!(
        (suspends(&job, "column qty"), suspends(&job, "column note")),
        (Some(true), None)
    );

    // Neither another job's statement nor the printed one knows more than the listing.
    for other in [
        recorded.written.replace("old.", "new."),
        recorded.create.clone(),
    ] {
        recorded.written = other;
        assert_eq!(
            suspends(&recorded.job(FrontendAndFile), "column note"),
            Some(true)
        );
    }
}

#[test]
fn a_statement_beside_the_frontend_gives_the_order_by_that_could_not_be_read() {
    let mut recorded = recorded_job(Server::Doris21, "orderby_job");
    recorded.create.clear();
    assert_eq!(suspends(&recorded.job(Frontend), "ORDER BY"), Some(true));
    let job = recorded.job(FrontendAndFile);
    assert_eq!(job.manifest()["spec"]["load"]["sequenceColumn"], "v");
    assert!(!job.is_suspended());
}

#[test]
fn doris_prints_a_backslash_before_a_quote_and_a_line_break_as_they_are() {
    let mut recorded = recorded_job(Server::Doris21, "backslash_job");
    let create = recorded.create.replace(r"'\s+', ''", "'\\', '\n'");
    let properties = recorded.row["JobProperties"].replace(r"'\\s+', ''", r"'\\', '\n'");
    recorded.row.insert("JobProperties".into(), properties);
    recorded.create.clone_from(&create);
    for input in [ShowCreate, Frontend] {
        let spec = &recorded.job(input).manifest()["spec"];
        let expected = "concat(regexp_replace(`a`, '\\\\', '\n'), 'it''s')";
        assert_eq!(
            (&spec["columns"][2]["expression"], &spec["suspend"]),
            (&json!(expected), &Value::Null)
        );
    }
    recorded.create = create.replace('\n', "\r\n");
    assert_eq!(
        suspends(&recorded.job(ShowCreate), "line break"),
        Some(true)
    );
}

#[test]
fn a_name_that_lost_its_backticks_suspends_where_it_could_be_misread() {
    let mut recorded = recorded_job(Server::DorisMaster, "names_job");
    let create = recorded.create.clone();
    recorded.create = create.replace("user name)", "a-b,price (usd),c=(a-b + 1))");
    let job = recorded.job(ShowCreate);
    assert_eq!(
        job.manifest()["spec"]["columns"][3],
        json!({"name": "price (usd)"})
    );
    assert_eq!(
        (suspends(&job, "name a-b"), suspends(&job, "name price")),
        (Some(true), None)
    );

    recorded.create = format!("CREATE TABLE kw (`id,order` INT, `user name` TEXT);\n{create}");
    assert_eq!(
        suspends(&recorded.job(ShowCreate), "name id,order"),
        Some(true)
    );
}

#[test]
fn starrocks_prints_a_separator_with_the_escapes_of_java() {
    let mut recorded = recorded_job(Server::StarRocks, "csvhex_job");
    recorded.create = recorded.create.replace(r"'\\x01'", r"'\uFF0C'");
    assert_eq!(
        recorded.job(ShowCreate).manifest()["spec"]["format"]["separator"],
        "，"
    );
}

#[test]
fn the_envelope_of_starrocks_becomes_the_jobs() {
    let envelope = |value: &str| {
        let properties = format!("format = json, envelope = '{value}'");
        import(&statement("", &properties, ""))
    };
    let format = |value| only_job(&envelope(value)).manifest()["spec"]["format"].take();
    assert_eq!(format("Debezium")["envelope"], "Debezium");
    assert_eq!(format("none").get("envelope"), None);
    assert!(envelope("canal").errors[0].why.contains("must be debezium"));
}
