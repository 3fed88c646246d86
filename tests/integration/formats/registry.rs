//! Mocks of a Confluent-compatible schema registry and of Apicurio's, and messages framed for them.

use std::{
    collections::BTreeMap,
    net::Ipv4Addr,
    sync::{Arc, Mutex, MutexGuard},
};

use apache_avro::{Schema, types::Value as Avro, writer::datum::GenericDatumWriter};
use axum::{
    Json, Router,
    extract::State,
    http::{HeaderMap, StatusCode, Uri, header::AUTHORIZATION},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use kit::WebServer;
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime};

#[derive(Default)]
pub struct Content {
    /// By path, or by path and query, which comes first.
    pub entries: BTreeMap<String, Value>,
    /// Whether `?subject=` hides an entry that does not name it.
    pub filters_by_subject: bool,
    /// Answers every request, while it is set.
    pub outage: Option<StatusCode>,
    /// `user:password`, which every request must then bring.
    pub login: Option<String>,
    /// The `Authorization` header of each request.
    pub requests: Vec<Option<String>>,
}

pub struct Registry {
    pub url: String,
    content: Arc<Mutex<Content>>,
    _server: Runtime,
}

impl Registry {
    pub fn start() -> Self {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let server = builder.worker_threads(1).enable_all().build().unwrap();
        let bound = server.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let listener = bound.unwrap();
        let content = Arc::default();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new()
            .fallback(answer)
            .with_state(Arc::clone(&content));
        server.spawn(axum::serve(listener, routes).into_future());
        Self {
            url,
            content,
            _server: server,
        }
    }

    pub fn content(&self) -> MutexGuard<'_, Content> {
        self.content.lock().unwrap()
    }

    /// Registers a record of these fields, each a name and a type, and frames their values for it.
    pub fn message(&self, id: u32, fields: &[(&str, Value, Avro)]) -> Vec<u8> {
        let types = fields
            .iter()
            .map(|(name, kind, _)| json!({"name": name, "type": kind}));
        let schema = json!({"type": "record", "name": "Row", "fields": types.collect::<Value>()});
        let entry = json!({"schema": schema.to_string()});
        self.content()
            .entries
            .insert(format!("/schemas/ids/{id}"), entry);

        let values = fields
            .iter()
            .map(|(name, _, value)| (name.to_string(), value.clone()));
        let schema = Schema::parse(schema).unwrap();
        let writer = GenericDatumWriter::builder(&schema).build().unwrap();
        let data = writer.write_value_to_vec(Avro::Record(values.collect()));
        framed(id, &data.unwrap())
    }
}

/// Serves these bodies by their paths under a version of Apicurio's API. Returns that API's URL too.
pub fn apicurio(version: u8, bodies: &[(&str, &str)]) -> (WebServer, String) {
    let base = format!("/apis/registry/v{version}");
    let entry = |&(path, body): &(&str, &str)| (format!("{base}/{path}"), body.to_owned());
    let bodies: BTreeMap<_, _> = bodies.iter().map(entry).collect();
    let server = WebServer::start(move |request| match bodies.get(&request.path) {
        Some(body) => (200, body.clone()),
        None => (404, json!({"name": "ContentNotFoundException"}).to_string()),
    });
    let url = format!("http://{}{base}", server.address());
    (server, url)
}

pub fn framed(id: u32, data: &[u8]) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), data].concat()
}

async fn answer(
    State(content): State<Arc<Mutex<Content>>>,
    uri: Uri,
    headers: HeaderMap,
) -> (StatusCode, Json<Value>) {
    let mut content = content.lock().unwrap();
    let given = headers
        .get(AUTHORIZATION)
        .map(|value| value.to_str().unwrap().to_owned());
    let wanted = content
        .login
        .as_ref()
        .map(|l| format!("Basic {}", BASE64_STANDARD.encode(l)));
    content.requests.push(given.clone());
    let refusal = |status, code: u32| (status, Json(json!({"error_code": code, "message": "no"})));
    let is_hidden =
        content.filters_by_subject && uri.query().is_some_and(|q| q.starts_with("subject="));
    let entry = content
        .entries
        .get(&uri.to_string())
        .or(content.entries.get(uri.path()).filter(|_| !is_hidden));
    // Confluent's web framework answers for an id that is no Java int.
    let id = uri.path().strip_prefix("/schemas/ids/");
    let is_no_int = id.is_some_and(|id| id.parse::<i32>().is_err());
    match (content.outage, entry) {
        (Some(status), _) => (status, Json(json!("not from the registry itself"))),
        _ if wanted.is_some() && given != wanted => refusal(StatusCode::UNAUTHORIZED, 401),
        _ if is_no_int => refusal(StatusCode::NOT_FOUND, 404),
        (_, Some(entry)) => (StatusCode::OK, Json(entry.clone())),
        (_, None) => refusal(StatusCode::NOT_FOUND, 40403),
    }
}
