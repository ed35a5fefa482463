//! The lease that lets one process at a time run an operation, or lead the operator or the scheduler.
//!
//! Every write to it is a compare-and-swap. Expiry is judged by watching the lease stand still on
//! our own monotonic clock, never by comparing clocks. A holder stops writing well before anyone
//! else may take over.

use std::time::Duration;

use jiff::Timestamp;
use refit_model::Kind;
use refit_model::objects::Meta;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};

use crate::api::{Address, Api, ApiError, Patch, absent_as_none, decode};
use crate::fence::{Fence, SAFE_TO_WRITE_FOR, State};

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
    /// How long the lease must stand still before it is free.
    fn term(&self) -> Duration {
        if self.identity.is_empty() {
            Duration::ZERO
        } else {
            LEASE_DURATION.max(Duration::from_secs(self.seconds.into()))
        }
    }
}

#[derive(Deserialize)]
struct Stored {
    metadata: Meta,
    #[serde(default)]
    spec: Holder,
}

pub(crate) struct Lease {
    api: Api,
    address: Address,
    identity: String,
    state: watch::Receiver<State>,
    renewer: JoinHandle<()>,
}

/// Which lease is wanted, and by whom.
pub(crate) struct Seat {
    namespace: String,
    name: String,
    owners: Vec<Value>,
    identity: String,
}

pub(crate) enum Attempt {
    Acquired(Lease),
    /// It was renewed while we watched.
    Alive(Holder),
}

pub(crate) async fn holder(api: &Api, seat: &Seat) -> Result<Option<Holder>, ApiError> {
    Ok(api.get_if_exists::<Stored>(&seat.address()).await?.map(|stored| stored.spec))
}

/// Asks whoever runs the operation to roll it back.
pub(crate) async fn request_abort(api: &Api, seat: &Seat) -> Result<(), ApiError> {
    let patch = json!({"metadata": {"annotations": {ABORT_ANNOTATION: "true"}}});
    absent_as_none(api.patch(seat.address(), Patch::Merge, &patch).await).map(drop)
}

impl Seat {
    pub(crate) fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            owners: Vec::new(),
            identity: identity(),
        }
    }

    pub(crate) fn owned_by(self, owner: Value) -> Self {
        Self { owners: vec![owner], ..self }
    }

    fn address(&self) -> Address {
        Address::one(Kind::Lease, &self.namespace, &self.name)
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
    /// Takes the lease, first waiting out a holder that may be dead.
    pub(crate) async fn acquire(
        api: &Api,
        seat: &Seat,
        on_wait: impl Fn(&Holder),
    ) -> Result<Attempt, ApiError> {
        let Seat { namespace, identity, .. } = seat;
        let (api, address) = (api.with_own_queue(), seat.address());
        let mut first_seen: Option<(Holder, Instant)> = None;
        loop {
            let asked = Instant::now();
            let taken = match (api.get_if_exists::<Stored>(&address).await?, &first_seen) {
                (None, _) => {
                    api.create(Address::all(Kind::Lease, Some(namespace)), &seat.new_lease()).await
                }
                (Some(stored), _) if stored.spec.identity == *identity => {
                    renew(&api, &address, &stored, identity).await
                }
                (Some(stored), None) => {
                    on_wait(&stored.spec);
                    first_seen = Some((stored.spec, Instant::now()));
                    continue;
                }
                (Some(stored), Some((seen, _))) if stored.spec != *seen => {
                    return Ok(Attempt::Alive(stored.spec));
                }
                (Some(stored), Some((_, since))) if asked > *since + stored.spec.term() => {
                    renew(&api, &address, &stored, identity).await
                }
                (Some(_), Some(_)) => {
                    sleep(Duration::from_millis(500)).await;
                    continue;
                }
            };
            match taken {
                Err(error) if error.is_conflict() => {}
                taken => {
                    return Ok(Attempt::Acquired(Self::hold(
                        api,
                        address,
                        decode(&taken?)?,
                        asked,
                    )));
                }
            }
        }
    }

    fn hold(api: Api, address: Address, stored: Stored, renewed: Instant) -> Self {
        let (sender, state) =
            watch::channel(State { renewed, is_lost: false, abort_requested: false });
        let identity = stored.spec.identity.clone();
        let renewer =
            tokio::spawn(keep_renewing(api.clone(), address.clone(), stored.spec.identity, sender));
        Self { api, address, identity, state, renewer }
    }

    pub(crate) fn fence(&self) -> Fence {
        Fence(self.state.clone())
    }

    pub(crate) async fn abort_requested(&self) {
        if self.state.clone().wait_for(|state| state.abort_requested).await.is_err() {
            std::future::pending().await
        }
    }

    /// Returns once it is no longer safe to write, which is before anyone else may take over.
    pub(crate) async fn lapse(&self) {
        let mut changes = self.state.clone();
        loop {
            let state = *changes.borrow_and_update();
            let renewal = timeout_at(state.renewed + SAFE_TO_WRITE_FOR, changes.changed());
            if state.is_lost || !matches!(renewal.await, Ok(Ok(()))) {
                return;
            }
        }
    }

    /// Lets the next process in at once. If this fails, the lease expires by itself.
    pub(crate) async fn release(&self) {
        self.renewer.abort();
        let state = *self.state.borrow();
        while !state.is_lost
            && state.renewed.elapsed() < SAFE_TO_WRITE_FOR
            && let Ok(stored) = self.api.get::<Stored>(&self.address).await
            && stored.spec.identity == self.identity
        {
            let options =
                json!({"preconditions": {"resourceVersion": stored.metadata.resource_version}});
            match self.api.delete_with(self.address.clone(), &options).await {
                // A renewal that was on its way has landed since.
                Err(error) if error.is_conflict() => {}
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

async fn keep_renewing(api: Api, address: Address, identity: String, state: watch::Sender<State>) {
    loop {
        sleep(RENEW_EVERY).await;
        let asked = Instant::now();
        match api.get_if_exists::<Stored>(&address).await {
            Ok(Some(stored)) if stored.spec.identity == identity => {
                let renewed = renew(&api, &address, &stored, &identity).await;
                state.send_modify(|state| {
                    state.abort_requested = stored.metadata.annotation(ABORT_ANNOTATION).is_some();
                    state.renewed = renewed.map_or(state.renewed, |_| asked);
                });
            }
            Ok(_) => return state.send_modify(|state| state.is_lost = true),
            Err(_) => {}
        }
    }
}

async fn renew(
    api: &Api,
    address: &Address,
    stored: &Stored,
    identity: &str,
) -> Result<Value, ApiError> {
    let patch = json!({"metadata": {"resourceVersion": stored.metadata.resource_version}, "spec": spec(identity)});
    api.patch(address.clone(), Patch::Merge, &patch).await
}

fn spec(identity: &str) -> Value {
    json!({
        "holderIdentity": identity,
        "leaseDurationSeconds": LEASE_DURATION.as_secs(),
        "renewTime": format!("{:.6}", Timestamp::now()),
    })
}

fn identity() -> String {
    let user =
        ["USER", "USERNAME", "HOSTNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    format!(
        "{} (pid {}, {:08x})",
        user.as_deref().unwrap_or("refit"),
        std::process::id(),
        fastrand::u32(..)
    )
}
