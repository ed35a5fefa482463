//! The admission webhook, which holds a rollout in the very write that would start it.
//!
//! It writes no object and denies no request: at worst a change becomes an ordinary rollout.

mod certificate;
mod claim_growth;
pub(crate) mod decision;
mod registration;

pub use registration::Endpoint;
pub(crate) use registration::unregister;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use refit_client::{Api, FIELD_MANAGER};
use refit_executor::rollout_under_way;
use refit_model::objects::{Workload, parse};
use refit_server::{Request, Response, accept, reply};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use self::certificate::Certificate;
use self::claim_growth::ClaimGrowth;
use self::decision::{AdmissionDecision, Write};
use crate::in_place::{lasting_obstacle, plan_growth};
use crate::{Error, Replica, WebhookSettings};

/// A review holds two objects, of at most 3 MiB each.
const MAX_REVIEW_BYTES: usize = 7 << 20;

/// Well within the registration's `timeoutSeconds` of 5.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// How long API servers take to follow a change of the registration or of the Service's endpoints.
const PROPAGATION: Duration = Duration::from_secs(2);

const CHECK_REGISTRATION_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct Webhook<'a> {
    api: Api,
    replica: &'a Replica,
    settings: &'a WebhookSettings,
    listener: TcpListener,
    certificate: RefCell<Certificate>,
    trusted_since: Cell<Option<Instant>>,
}

impl<'a> Webhook<'a> {
    pub(crate) fn new(
        api: &Api,
        replica: &'a Replica,
        settings: &'a WebhookSettings,
        listener: TcpListener,
    ) -> Result<Self, Error> {
        let certificate = RefCell::new(issue(settings)?);
        // Its reads must not queue behind those of a large resize.
        Ok(Self {
            api: api.with_own_queue(),
            replica,
            settings,
            listener,
            certificate,
            trusted_since: Cell::new(None),
        })
    }

    pub(crate) fn is_trusted(&self) -> bool {
        self.trusted_since.get().is_some_and(|since| since.elapsed() > PROPAGATION)
    }

    /// It never returns.
    pub(crate) async fn serve(&self) {
        let connections = accept(&self.listener, async |stream| {
            let tls = self.certificate.borrow().tls.clone();
            tls.serve_connection(stream, async |request| self.answer(request).await).await;
        });
        tokio::join!(connections, self.keep_registered());
    }

    /// Waits, at shutdown, until API servers have stopped sending to this replica.
    pub(crate) async fn linger(&self) {
        if matches!(self.settings.endpoint, Endpoint::Service { .. }) {
            sleep(PROPAGATION).await;
        }
    }

    async fn keep_registered(&self) {
        loop {
            if let Err(error) = self.renew().await {
                warn!(%error, "cannot register the webhook's certificate");
            }
            sleep(CHECK_REGISTRATION_EVERY).await;
        }
    }

    /// A new certificate is served only once the API servers trust it.
    async fn renew(&self) -> Result<(), Error> {
        let publish = async |certificate: &Certificate| {
            let is_leading = self.replica.is_leading.get();
            registration::publish(&self.api, &self.settings.endpoint, certificate, is_leading).await
        };
        let current = self.certificate.borrow().clone();
        if Timestamp::now() + self.settings.certificate_lifetime / 2 < current.expires {
            publish(&current).await?;
        } else {
            let next = issue(self.settings)?;
            publish(&next).await?;
            sleep(PROPAGATION).await;
            info!(expires = %next.expires, "serving a new certificate");
            self.certificate.replace(next);
        }
        self.trusted_since.update(|since| since.or(Some(Instant::now())));
        Ok(())
    }

    async fn answer(&self, request: Request) -> Response {
        let body =
            timeout(REQUEST_TIMEOUT, Limited::new(request.into_body(), MAX_REVIEW_BYTES).collect())
                .await;
        let review = body
            .ok()
            .and_then(Result::ok)
            .and_then(|body| serde_json::from_slice::<Value>(&body.to_bytes()).ok());
        let Some(request) = review.as_ref().and_then(|review| review.get("request")) else {
            return reply(StatusCode::BAD_REQUEST, "text/plain", "send an AdmissionReview\n");
        };
        let mut response = json!({"uid": request["uid"], "allowed": true});
        let (decided, growth) = tokio::join!(self.decide(request), self.claim_growth(request));
        if let Some((decision, mut new)) = decided {
            self.replica.metrics.count_review(decision.name());
            let rolls = decision.rollout_reason();
            let rolls = rolls.map(|why| format!("refit: this is an ordinary rollout, as {why}"));
            let grows = growth.as_ref().map(|growth| match growth {
                Ok(growth) => format!("refit: the operator now grows claims: {}", growth.sizes),
                Err(why) => format!("refit: its claims cannot grow: {why}"),
            });
            response["warnings"] = rolls.into_iter().chain(grows).collect();
            let mut patch =
                growth.and_then(Result::ok).map(|it| it.defer(&mut new)).unwrap_or_default();
            patch.extend(decision.patch(&new));
            if !patch.is_empty() {
                response["patchType"] = "JSONPatch".into();
                response["patch"] = BASE64_STANDARD.encode(json!(patch).to_string()).into();
            }
        }
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
        reply(StatusCode::OK, "application/json", review.to_string())
    }

    /// With an error the write stays as it is, so that the API server refuses it.
    async fn claim_growth(&self, request: &Value) -> Option<Result<ClaimGrowth, String>> {
        let [old, new] = ["oldObject", "object"].map(|key| parse::<Workload>(&request[key]).ok());
        let old = old?;
        let growth = ClaimGrowth::between(&old, &new?)?;
        if !self.replica.settings.grows_claim_templates {
            let why = "the operator's feature claim-templates is off; set the chart's \
                       inPlace.claimTemplates, or use `refit expand`";
            return Some(Err(why.to_owned()));
        }
        let planning = Box::pin(plan_growth(&self.api, &old, &growth.sizes));
        Some(match timeout(REQUEST_TIMEOUT, planning).await {
            Ok(Ok(plan)) => lasting_obstacle(&plan).map_or(Ok(growth), Err),
            Ok(Err(error)) => Err(error.to_string()),
            // The leader plans it again in any case, and has more time.
            Err(_) => Ok(growth),
        })
    }

    async fn decide(&self, request: &Value) -> Option<(AdmissionDecision, Workload)> {
        // refit's own writes pass. Anyone who borrows its field manager only gets an ordinary rollout.
        let manager = request["options"]["fieldManager"].as_str().unwrap_or_default();
        if manager == FIELD_MANAGER {
            return None;
        }
        let new: Workload = parse(&request["object"]).ok()?;
        let Ok(old) = parse::<Workload>(&request["oldObject"]) else {
            return Some((AdmissionDecision::Pass, new));
        };
        let managed_fields = &request["object"]["metadata"]["managedFields"];
        let decision = match (Write { old: &old, new: &new, manager, managed_fields }).decide() {
            AdmissionDecision::Begin(mut held) => {
                held.user = request["userInfo"]["username"].as_str().map(str::to_owned);
                match timeout(REQUEST_TIMEOUT, rollout_under_way(&self.api, &old)).await {
                    Ok(Ok(false)) => AdmissionDecision::Begin(held),
                    Ok(Ok(true)) => AdmissionDecision::Roll(decision::UNFINISHED_ROLLOUT),
                    _ => {
                        AdmissionDecision::Roll("it could not be told whether another is under way")
                    }
                }
            }
            other => other,
        };
        Some((decision, new))
    }
}

fn issue(settings: &WebhookSettings) -> Result<Certificate, Error> {
    let host = settings.endpoint.host();
    Certificate::new(&host, settings.certificate_lifetime)
        .map_err(|cause| Error::Certificate { host, cause })
}
