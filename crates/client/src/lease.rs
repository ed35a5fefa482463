//! The lease that lets one process at a time run an operation, or lead the operator or the scheduler.
//!
//! Every write to it is a compare-and-swap. Expiry is judged by timing how long it stays unchanged on
//! our own monotonic clock, never by comparing clocks. A holder stops writing well before anyone
//! else may take over.

use std::convert::Infallible;
use std::time::Duration;

use jiff::Timestamp;
use refit_model::Kind;
use refit_model::objects::Meta;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};

use crate::api::{Api, ApiError, Patch, ResourcePath, absent_as_none, decode};
use crate::fence::{Fence, Moment, Renewal, SAFE_TO_WRITE_FOR};
use crate::retry::{CONFLICT_DELAY, MAX_CONFLICTS, OUTAGE_TIMEOUT, wait};

pub const LEASE_DURATION: Duration = Duration::from_secs(10);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const ABORT_ANNOTATION: &str = "refit.dev/abort";

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Holder {
    #[serde(rename = "holderIdentity")]
    pub identity: String,
    #[serde(rename = "renewTime")]
    pub renewed: Option<Timestamp>,
    /// Another program, such as kube-scheduler, may hold a lease for longer than refit would.
    #[serde(rename = "leaseDurationSeconds")]
    seconds: u32,
}

impl Holder {
    /// How long the lease must go unrenewed before another may take it.
    fn duration(&self) -> Duration {
        if self.identity.is_empty() {
            Duration::ZERO
        } else {
            LEASE_DURATION.max(Duration::from_secs(self.seconds.into()))
        }
    }
}

#[derive(Deserialize)]
struct LeaseObject {
    metadata: Meta,
    #[serde(default)]
    spec: Holder,
}

pub struct Lease {
    api: Api,
    path: ResourcePath,
    identity: String,
    fence: Fence,
    renewer: JoinHandle<()>,
}

/// Which lease is wanted, and by whom.
pub struct LeaseLockConfig {
    pub(crate) namespace: String,
    pub(crate) name: String,
    owners: Vec<Value>,
    identity: String,
}

pub enum Attempt {
    Acquired(Lease),
    /// Its holder renewed it while we waited.
    Alive(Holder),
}

pub async fn holder(api: &Api, lock: &LeaseLockConfig) -> Result<Option<Holder>, ApiError> {
    Ok(api.get_if_exists::<LeaseObject>(&lock.path()).await?.map(|stored| stored.spec))
}

/// Asks whoever runs the operation to roll it back. The request ends when the lease changes hands.
pub async fn request_abort(api: &Api, lock: &LeaseLockConfig) -> Result<(), ApiError> {
    let patch = json!({"metadata": {"annotations": {ABORT_ANNOTATION: "true"}}});
    absent_as_none(api.patch(lock.path(), Patch::Merge, &patch).await).map(drop)
}

impl LeaseLockConfig {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            owners: Vec::new(),
            identity: identity(),
        }
    }

    pub fn owned_by(self, owner: Value) -> Self {
        Self { owners: vec![owner], ..self }
    }

    fn path(&self) -> ResourcePath {
        ResourcePath::one(Kind::Lease, &self.namespace, &self.name)
    }

    fn new_lease(&self) -> Value {
        json!({
            "apiVersion": Kind::Lease.api_version(),
            "kind": "Lease",
            "metadata": {"name": self.name, "ownerReferences": self.owners},
            "spec": spec(&self.identity),
        })
    }
}

impl Lease {
    /// Takes the lease. If another holds it, waits until it expires or is renewed.
    pub async fn acquire(
        api: &Api,
        lock: &LeaseLockConfig,
        on_wait: impl Fn(&Holder),
    ) -> Result<Attempt, ApiError> {
        let LeaseLockConfig { namespace, identity, .. } = lock;
        let (api, path) = (api.with_own_queue(), lock.path());
        let mut first_seen: Option<(Holder, Instant)> = None;
        let mut conflicts = 0;
        loop {
            let asked = Moment::now();
            let taken = match (api.get_if_exists::<LeaseObject>(&path).await?, &first_seen) {
                (None, _) => {
                    api.create(ResourcePath::all(Kind::Lease, Some(namespace)), &lock.new_lease())
                        .await
                }
                (Some(stored), _) if stored.spec.identity == *identity => {
                    renew(&api, &path, &stored, identity).await
                }
                (Some(stored), None) => {
                    on_wait(&stored.spec);
                    first_seen = Some((stored.spec, Instant::now()));
                    continue;
                }
                (Some(stored), Some((seen, _))) if stored.spec != *seen => {
                    return Ok(Attempt::Alive(stored.spec));
                }
                (Some(stored), Some((_, since)))
                    if asked.monotonic > *since + stored.spec.duration() =>
                {
                    renew(&api, &path, &stored, identity).await
                }
                (Some(_), Some(_)) => {
                    wait(Duration::from_millis(500), "the lease to expire").await;
                    continue;
                }
            };
            match taken {
                Err(error) if error.is_conflict() && conflicts < MAX_CONFLICTS => {
                    conflicts += 1;
                    wait(CONFLICT_DELAY, "a retry after a conflict").await;
                }
                taken => {
                    return Ok(Attempt::Acquired(Self::hold(api, path, decode(&taken?)?, asked)));
                }
            }
        }
    }

    fn hold(api: Api, path: ResourcePath, stored: LeaseObject, renewed: Moment) -> Self {
        let (sender, renewal) =
            watch::channel(Renewal { renewed, failure: None, abort_requested: false });
        let identity = stored.spec.identity.clone();
        let renewer =
            tokio::spawn(keep_renewing(api.clone(), path.clone(), stored.spec.identity, sender));
        Self { api, path, identity, fence: Fence { renewal, timeout: OUTAGE_TIMEOUT }, renewer }
    }

    /// Lets writes wait that long for a renewal, if it is longer than usual.
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.fence.timeout = timeout.max(OUTAGE_TIMEOUT);
        self
    }

    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    pub async fn abort_requested(&self) {
        if self.fence().renewal.wait_for(|state| state.abort_requested).await.is_err() {
            std::future::pending().await
        }
    }

    /// Gives `report` the error when renewals begin to fail, and `None` when they succeed again.
    pub async fn report_outages(&self, report: impl Fn(Option<&ApiError>)) -> Infallible {
        let (mut changes, mut was_failing) = (self.fence().renewal, false);
        while changes.changed().await.is_ok() {
            let error = changes.borrow().failure.clone().map(|(_, error)| error);
            if std::mem::replace(&mut was_failing, error.is_some()) != was_failing {
                report(error.as_ref());
            }
        }
        std::future::pending().await
    }

    /// Asks the API server whether the lease is still ours.
    pub async fn confirm(&self) -> Result<(), ApiError> {
        let ask = async {
            loop {
                match self.api.get_if_exists::<LeaseObject>(&self.path).await {
                    Ok(Some(stored)) if stored.spec.identity == self.identity => return Ok(()),
                    Ok(_) => return Err(ApiError::LeaseLost),
                    Err(error @ ApiError::Unauthenticated(_)) => return Err(error),
                    Err(error) if error.is_transient() => wait(RENEW_EVERY, "the API server").await,
                    Err(error) => return Err(error),
                }
            }
        };
        let failing_since = self.fence.renewal.borrow().failure.as_ref().map(|(since, _)| *since);
        let deadline = failing_since.unwrap_or_else(Instant::now) + OUTAGE_TIMEOUT;
        timeout_at(deadline, ask).await.unwrap_or_else(|_| {
            let failure = self.fence.renewal.borrow().failure.clone();
            Err(failure.map_or(ApiError::LeaseLost, |(_, error)| error))
        })
    }

    /// Returns once it is no longer safe to write, which is before anyone else may take over.
    pub async fn lease_lost(&self) {
        let mut changes = self.fence().renewal;
        loop {
            let deadline = changes.borrow_and_update().renewed.monotonic + SAFE_TO_WRITE_FOR;
            if !matches!(timeout_at(deadline, changes.changed()).await, Ok(Ok(()))) {
                return;
            }
        }
    }

    /// Every write that is waiting for a renewal then fails.
    pub fn stop_renewing(&self) {
        self.renewer.abort();
    }

    /// Deletes the lease, so that the next process need not wait. If this fails, the lease expires by itself.
    pub async fn release(&self) {
        self.stop_renewing();
        let renewed = self.fence.renewal.borrow().renewed;
        while renewed.elapsed() < SAFE_TO_WRITE_FOR
            && let Ok(stored) = self.api.get::<LeaseObject>(&self.path).await
            && stored.spec.identity == self.identity
        {
            let options =
                json!({"preconditions": {"resourceVersion": stored.metadata.resource_version}});
            match self.api.delete_with(self.path.clone(), &options).await {
                // A renewal that was on its way has landed since.
                Err(error) if error.is_conflict() => {
                    wait(CONFLICT_DELAY, "a retry after a conflict").await
                }
                _ => return,
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.renewer.abort();
    }
}

/// Returns when the lease is lost, which closes `state`.
async fn keep_renewing(
    api: Api,
    path: ResourcePath,
    identity: String,
    state: watch::Sender<Renewal>,
) {
    loop {
        sleep(RENEW_EVERY).await;
        let asked = Moment::now();
        let renewed = match api.get_if_exists::<LeaseObject>(&path).await {
            Ok(Some(stored)) if stored.spec.identity == identity => {
                let is_requested = stored.metadata.annotation(ABORT_ANNOTATION).is_some();
                state.send_modify(|state| state.abort_requested = is_requested);
                renew(&api, &path, &stored, &identity).await
            }
            Ok(_) => return,
            Err(error) => Err(error),
        };
        state.send_modify(|state| match renewed {
            Ok(_) => (state.renewed, state.failure) = (asked, None),
            // An abort request or a late renewal came between the read and the write.
            Err(error) if error.is_conflict() => {}
            Err(error) => {
                let since = state.failure.as_ref().map_or(asked.monotonic, |(since, _)| *since);
                state.failure = Some((since, error));
            }
        });
    }
}

async fn renew(
    api: &Api,
    path: &ResourcePath,
    stored: &LeaseObject,
    identity: &str,
) -> Result<Value, ApiError> {
    let mut patch = json!({"metadata": {"resourceVersion": stored.metadata.resource_version}, "spec": spec(identity)});
    if stored.spec.identity != identity {
        patch["metadata"]["annotations"] = json!({ABORT_ANNOTATION: null});
    }
    api.patch(path.clone(), Patch::Merge, &patch).await
}

fn spec(identity: &str) -> Value {
    json!({
        "holderIdentity": identity,
        "leaseDurationSeconds": LEASE_DURATION.as_secs(),
        "renewTime": format!("{:.6}", Timestamp::now()),
    })
}

/// In a pod, the host name is the pod's name.
fn identity() -> String {
    let host = hostname::get().unwrap_or_default();
    let user = std::env::var("USER").map(|user| user + "@").unwrap_or_default();
    format!("{user}{} (pid {}, {:08x})", host.display(), std::process::id(), fastrand::u32(..))
}
