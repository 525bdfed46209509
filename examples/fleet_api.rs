//! A master with an HTTP service, on axum and anyhow. Its configuration names the users:
//!
//! ```yaml
//! api_keys: {ada: 9f86d0…}  # The SHA-256 of a long random key, in hexadecimal.
//! external_auth:
//!   api:
//!     ada: [test.ping, {'web*': [pkg.install]}, '@jobs']
//! ```
//!
//! | Request | Does |
//! |---|---|
//! | `POST /login` `{"username": "ada", "password": KEY}` | Gives a token for `Authorization: Bearer` |
//! | `GET /minions` | Lists the minions with their presence |
//! | `POST /jobs` `{"tgt": "web*", "fun": "test.ping"}` | Sends a job, and streams a line for each outcome |
//! | The same with `"batch": "25%", "max_failures": 1` | Rolls it out |
//! | `POST /jobs/JID/stop` | Sends no further batch |
//! | `GET /jobs/JID` | Gives an old job with its returns |

mod common;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use axum::body::Body;
use axum::extract::{FromRequestParts, Path, State};
use axum::http::{StatusCode, header, request::Parts};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use clap::Parser;
use futures_util::{StreamExt, TryStreamExt, stream};
use saltstack_sdk::access::{Authenticator, Credentials, Denied, Identity, RunnerKind, User};
use saltstack_sdk::config::MasterConfig;
use saltstack_sdk::master::{Presence, PublishError, StoredJob};
use saltstack_sdk::services::{AuthError, ExternalAuth, StandardServices};
use saltstack_sdk::{Arguments, Call, Failure, Jid, Job, Master, MinionId, Target};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// A master with every service, and an HTTP service for its users.
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    options: common::Options,
    /// Where to serve HTTP. Put a proxy with TLS in front of it
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8000")]
    listen: SocketAddr,
}

#[tokio::main]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.options.run(async { Ok(serve(&cli).await?) }).await
}

async fn serve(cli: &Cli) -> Result<()> {
    let stop = common::stop_signal()?;
    let config = MasterConfig::load(&cli.options.config_dir)?;
    let keys = ApiKeys(config.options.get("api_keys")?.unwrap_or_default());
    let auth = ExternalAuth::from_config(&config)?.authenticator("api", keys);
    let mut services = StandardServices::from_config(&config)?;
    services.tools = services.tools.external_auth(auth.clone());
    let master = Master::builder(config).service(services).start().await?;

    let routes = Router::new()
        .route("/login", post(login))
        .route("/minions", get(minions))
        .route("/jobs", post(send))
        .route("/jobs/{jid}", get(look_up))
        .route("/jobs/{jid}/stop", post(stop_batches))
        .with_state(App { master: master.clone(), auth });
    let listener = tokio::net::TcpListener::bind(cli.listen).await.context("cannot serve HTTP")?;
    tracing::info!("serving http://{}", listener.local_addr()?);
    tokio::select! {
        served = axum::serve(listener, routes).into_future() => served?,
        () = stop => master.shutdown(common::GRACE).await,
    }
    Ok(())
}

#[derive(Clone)]
struct App {
    master: Master,
    auth: ExternalAuth,
}

/// The hash of each user's key.
struct ApiKeys(BTreeMap<String, String>);

impl Authenticator for ApiKeys {
    async fn authenticate(&self, given: &Credentials) -> Result<Option<Identity>, Failure> {
        let hash = hex::encode(Sha256::digest(given.password()));
        let is_right =
            self.0.get(given.username()).is_some_and(|it| it.eq_ignore_ascii_case(&hash));
        Ok(is_right.then(|| Identity::new(given.username())))
    }
}

#[derive(serde::Deserialize)]
struct Login {
    username: String,
    password: String,
}

async fn login(State(app): State<App>, Json(login): Json<Login>) -> Reply<Json<Value>> {
    let token =
        app.auth.issue_token(&Credentials::new("api", login.username, login.password)).await?;
    Ok(Json(json!({"token": token.secret()})))
}

/// The user whose token a request carries.
struct Caller(User);

impl FromRequestParts<App> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Reply<Self> {
        let header = parts.headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
        let token = header.and_then(|it| it.strip_prefix("Bearer ")).ok_or(AuthError::Refused)?;
        let user = app.auth.user_of(token).await?;
        if app.auth.bans(&user) { Err(Denied::Blacklisted.into()) } else { Ok(Self(user)) }
    }
}

async fn minions(State(app): State<App>, _: Caller) -> Reply<Json<BTreeMap<MinionId, Presence>>> {
    let all = app.master.select(&Target::glob("*")).await?.matched;
    Ok(Json(all.into_iter().map(|id| (id.clone(), app.master.presence(&id))).collect()))
}

/// A client that hangs up stops nothing: a rollout goes on, and the returns are stored.
async fn send(
    State(app): State<App>,
    Caller(user): Caller,
    Json(job): Json<Job>,
) -> Reply<Response> {
    let job = app.auth.authorize(&user, job, &app.master).await?;
    let outcomes = app.master.publish(job).await?;
    let first =
        json!({"jid": outcomes.jid(), "minions": Vec::from_iter(outcomes.selection().expected())});
    let lines =
        stream::iter([Ok(first.to_string())]).chain(outcomes.map(|it| serde_json::to_string(&it)));
    let body = Body::from_stream(lines.map_ok(|line| line + "\n"));
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], body).into_response())
}

async fn look_up(
    State(app): State<App>,
    Caller(user): Caller,
    Path(jid): Path<Jid>,
) -> Reply<Json<Value>> {
    let job = job_of(&app, &user, &jid, "jobs.list_job").await?;
    let returns: Vec<_> = app.master.jobs().returns(&jid).try_collect().await?;
    Ok(Json(json!({"job": job, "returns": returns})))
}

async fn stop_batches(
    State(app): State<App>,
    Caller(user): Caller,
    Path(jid): Path<Jid>,
) -> Reply<()> {
    job_of(&app, &user, &jid, "batch.stop").await?;
    app.master
        .rollout(&jid)
        .ok_or(Refusal(StatusCode::CONFLICT, anyhow!("it has no batches left")))?
        .stop();
    Ok(())
}

/// A job that is the user's own, or on which a rule such as `@jobs` lets them use this runner.
async fn job_of(app: &App, user: &User, jid: &Jid, runner: &str) -> Reply<StoredJob> {
    let is_allowed =
        user.rules.allow_on_master(RunnerKind::Runner, &Call::new(runner, Arguments::default()));
    let job = app.master.jobs().job(jid).await?;
    let job = job.filter(|it| is_allowed || (!it.unprompted && it.job.user() == Some(&user.name)));
    job.ok_or(Refusal(StatusCode::NOT_FOUND, anyhow!("there is no such job of yours")))
}

type Reply<T> = Result<T, Refusal>;

struct Refusal(StatusCode, anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = match (error.downcast_ref(), error.downcast_ref()) {
            (Some(AuthError::Refused), _) => StatusCode::UNAUTHORIZED,
            (
                _,
                Some(PublishError::NoMatch | PublishError::Target(_) | PublishError::Unsendable(_)),
            ) => StatusCode::UNPROCESSABLE_ENTITY,
            _ if error.is::<Denied>() => StatusCode::FORBIDDEN,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": format!("{:#}", self.1)}))).into_response()
    }
}
