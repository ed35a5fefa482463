//! A stand-in for GitHub and GitLab, with as much of their APIs as the real `gh` and `glab` need to
//! list, open and edit one repository's pull requests. They reach it as their HTTP proxy.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::task::{JoinHandle, JoinSet};

use crate::runtime::RUNTIME;

type PullRequests = Arc<Mutex<Vec<PullRequest>>>;

#[derive(Clone, Debug)]
pub struct PullRequest {
    pub branch: String,
    pub base: String,
    pub title: String,
    pub description: String,
}

/// Serves `shop/deploy` on `github.localhost` and `gitlab.localhost`.
pub struct Forge {
    origin: String,
    open: PullRequests,
    server: JoinHandle<Result<()>>,
}

impl Forge {
    pub fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (origin, open) =
            (format!("http://{}", listener.local_addr()?), PullRequests::default());
        Ok(Self { origin, server: RUNTIME.spawn(serve(listener, open.clone())), open })
    }

    /// Signs both programs in, and stops their calls to anywhere else.
    pub fn env(&self) -> Vec<(String, String)> {
        let variables = [
            ("HTTP_PROXY", self.origin.as_str()),
            ("DO_NOT_TRACK", "1"),
            ("GH_HOST", "github.localhost"),
            ("GH_NO_UPDATE_NOTIFIER", "1"),
            ("GH_TELEMETRY", "0"),
            ("GH_TOKEN", "token"),
            ("API_PROTOCOL", "http"),
            ("GITLAB_HOST", "gitlab.localhost"),
            ("GITLAB_TOKEN", "token"),
            ("GLAB_CHECK_UPDATE", "false"),
            ("GLAB_SEND_TELEMETRY", "false"),
        ];
        variables.map(|(name, value)| (name.into(), value.into())).into()
    }

    pub fn pull_requests(&self) -> Vec<PullRequest> {
        self.open.lock().expect("no holder panics").clone()
    }
}

impl Drop for Forge {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(listener: TcpListener, open: PullRequests) -> Result<()> {
    let (listener, mut connections) =
        (tokio::net::TcpListener::from_std(listener)?, JoinSet::new());
    loop {
        let ((stream, _), open) = (listener.accept().await?, open.clone());
        let service = service_fn(move |request| answer(request, open.clone()));
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn answer(request: Request<Incoming>, open: PullRequests) -> Result<Response<String>> {
    let (head, body) = request.into_parts();
    let body: Value = serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
    let open = &mut open.lock().expect("no holder panics");
    let reply = if head.uri.path() == "/graphql" {
        json!({"data": github(&body, open)})
    } else {
        gitlab(&head.method, head.uri.path(), &body, open)
    };
    Ok(Response::builder().header("content-type", "application/json").body(reply.to_string())?)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn github(body: &Value, open: &mut Vec<PullRequest>) -> Value {
    let (query, input) = (text(&body["query"]), &body["variables"]["input"]);
    let (title, description) = (text(&input["title"]), text(&input["body"]));
    let first =
        json!({"id": "1", "number": 1, "url": "http://github.localhost/shop/deploy/pull/1"});
    if query.contains("createPullRequest") {
        let (branch, base) = (text(&input["headRefName"]), text(&input["baseRefName"]));
        open.push(PullRequest { branch, base, title, description });
        json!({"createPullRequest": {"pullRequest": first}})
    } else if query.contains("updatePullRequest") {
        (open[0].title, open[0].description) = (title, description);
        json!({})
    } else if query.contains("pullRequests(") {
        json!({"repository": {"pullRequests": {"nodes": vec![first; open.len()]}}})
    } else if query.contains("PullRequestByNumber") {
        json!({"repository": {"pullRequest": first}})
    } else if query.contains("RepositoryInfo") {
        json!({"repository": {"id": "1", "name": "deploy", "owner": {"login": "shop"}}})
    } else {
        json!({})
    }
}

fn gitlab(method: &Method, path: &str, body: &Value, open: &mut Vec<PullRequest>) -> Value {
    let (title, description) = (text(&body["title"]), text(&body["description"]));
    let page = "http://gitlab.localhost/shop/deploy";
    let first = json!({"id": 1, "iid": 1, "state": "opened", "web_url": format!("{page}/-/merge_requests/1")});
    match (method, path.split_once("/merge_requests")) {
        (&Method::POST, Some(_)) => {
            let (branch, base) = (text(&body["source_branch"]), text(&body["target_branch"]));
            open.push(PullRequest { branch, base, title, description });
            first
        }
        (&Method::PUT, Some(_)) => {
            (open[0].title, open[0].description) = (title, description);
            first
        }
        (_, Some((_, ""))) => json!(vec![first; open.len()]),
        (_, Some(_)) => first,
        (_, None) => json!({
            "id": 1,
            "path_with_namespace": "shop/deploy",
            "default_branch": "main",
            "http_url_to_repo": format!("{page}.git"),
            "web_url": page,
            "merge_requests_access_level": "enabled",
            "merge_requests_enabled": true,
        }),
    }
}
