//! When to try again, and how long to wait first. Every wait is logged at debug level, for `-v`.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder, Retryable};
use tokio::time::{Instant, sleep};
use tracing::debug;

use crate::api::ApiError;
use crate::fence::Fence;

const BRIEF_RETRIES: Duration = Duration::from_secs(3);
/// Once an operation has begun, giving up leaves a workload held, so it outlasts a server restart.
pub(crate) const OUTAGE_TIMEOUT: Duration = Duration::from_mins(2);
pub(crate) const CONFLICT_DELAY: Duration = Duration::from_millis(100);
pub(crate) const MAX_CONFLICTS: usize = 20;
/// As in client-go.
const MAX_RETRY_AFTERS: usize = 10;

/// Sleeps, and logs what for. `awaited` completes "waiting for", and must hold no secret.
pub async fn wait(delay: Duration, awaited: &str) {
    log_wait(delay, awaited);
    sleep(delay).await;
}

fn log_wait(delay: Duration, awaited: &str) {
    debug!(delay = %format_args!("{delay:.0?}"), "waiting for {awaited}");
}

/// The delays of one loop, which grow up to a limit.
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new(first: Duration, factor: f32, longest: Duration) -> Self {
        let delays = ExponentialBuilder::new().without_max_times();
        Self(delays.with_min_delay(first).with_factor(factor).with_max_delay(longest).build())
    }

    pub fn next_delay(&mut self) -> Duration {
        // The sequence has no end.
        self.0.next().unwrap_or_default()
    }

    pub async fn wait(&mut self, awaited: &str) {
        wait(self.next_delay(), awaited).await;
    }
}

/// Repeats a write that has no precondition, or reads its own, a limited number of times.
pub async fn retry_on_conflict<T, F>(write: impl Fn() -> F) -> Result<T, ApiError>
where
    F: Future<Output = Result<T, ApiError>>,
{
    write
        .retry(std::iter::repeat_n(CONFLICT_DELAY, MAX_CONFLICTS))
        .when(|error| error.is_conflict() && !error.is_name_taken())
        .notify(|_, delay| log_wait(delay, "a retry after a conflict"))
        .await
}

/// An error of a server other than the API server.
pub trait Transient: From<ApiError> {
    /// The same request may well succeed later.
    fn is_transient(&self) -> bool;

    fn retry_after(&self) -> Option<Duration>;
}

/// Repeats a request to another server as one to the API server would be.
pub async fn retry_for<T, E: Transient, F>(
    timeout: Duration,
    attempt: impl Fn() -> F,
) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
{
    let policy = RetryPolicy { timeout, ..RetryPolicy::BRIEF };
    policy.repeat(attempt, |error, _| error.is_transient(), E::retry_after).await
}

/// How long a request is repeated after a transient error.
///
/// Every write that refit makes is idempotent or has a precondition, so all may be repeated.
#[derive(Clone)]
pub(crate) struct RetryPolicy {
    pub timeout: Duration,
    /// A shorter timeout for 5xx replies.
    pub unavailable_timeout: Duration,
    /// Set for the holder of a lease. While the lease is not being renewed, its timeout applies.
    pub fence: Option<Fence>,
}

impl RetryPolicy {
    pub(crate) const BRIEF: Self =
        Self { timeout: BRIEF_RETRIES, unavailable_timeout: Duration::MAX, fence: None };

    pub(crate) async fn run<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, ApiError>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let is_retryable = |error: &ApiError, elapsed| self.is_retryable(error, elapsed);
        self.repeat(attempt, is_retryable, ApiError::retry_after).await
    }

    async fn repeat<T, E: From<ApiError>, F>(
        &self,
        attempt: impl Fn() -> F,
        is_retryable: impl Fn(&E, Duration) -> bool,
        retry_after: fn(&E) -> Option<Duration>,
    ) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        let started = Instant::now();
        let mut deadline = started + self.timeout;
        let mut backoff = Backoff::new(Duration::from_millis(100), 3.0, Duration::from_secs(2));
        let mut failures = 0;
        loop {
            let error = match attempt().await {
                Err(error) if is_retryable(&error, started.elapsed()) => error,
                result => return result,
            };
            failures += 1;
            if let Some(fence) = self.fence.as_ref().filter(|fence| !fence.is_open()) {
                fence.opened().await?;
                deadline = Instant::now() + self.timeout;
            }
            let retry_after = retry_after(&error);
            let outlasts_deadline = retry_after.is_some() && failures <= MAX_RETRY_AFTERS;
            if !outlasts_deadline && Instant::now() >= deadline {
                return Err(error);
            }
            let delay = backoff.next_delay().max(retry_after.unwrap_or_default());
            wait(delay, "a retry of the request").await;
        }
    }

    fn is_retryable(&self, error: &ApiError, elapsed: Duration) -> bool {
        match error {
            // Only the holder of a lease has reason to wait for a new credential.
            ApiError::Unauthenticated(_) => self.fence.is_some(),
            _ if error.is_unavailable() && elapsed >= self.unavailable_timeout => false,
            _ => error.is_transient(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use serde_json::json;
    use tokio::sync::watch;

    use super::*;
    use crate::fence::{Moment, Renewal};

    fn refusal(code: u16, reason: &str, retry_after: u32) -> ApiError {
        let details = json!({"retryAfterSeconds": retry_after});
        let status = json!({"code": code, "reason": reason, "details": details});
        ApiError::Refused(serde_json::from_value(status).unwrap())
    }

    /// When each attempt is made, in tenths of a second, if all fail in the same way.
    async fn attempts(policy: &RetryPolicy, error: ApiError) -> Vec<u128> {
        let (started, times) = (Instant::now(), RefCell::new(Vec::new()));
        let attempt = || async {
            times.borrow_mut().push(started.elapsed().as_millis() / 100);
            Err::<(), _>(error.clone())
        };
        policy.run(attempt).await.unwrap_err();
        times.into_inner()
    }

    #[tokio::test(start_paused = true)]
    async fn a_transient_error_is_retried_with_growing_delays_until_the_timeout() {
        assert_eq!(attempts(&RetryPolicy::BRIEF, refusal(503, "", 0)).await, [0, 1, 4, 13, 33]);
        let optional = RetryPolicy { unavailable_timeout: Duration::ZERO, ..RetryPolicy::BRIEF };
        assert_eq!(attempts(&optional, refusal(503, "", 0)).await, [0]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_final_error_is_not_retried() {
        let logged_out = ApiError::Unauthenticated(String::new());
        for error in [refusal(403, "", 0), refusal(409, "", 0), logged_out] {
            assert_eq!(attempts(&RetryPolicy::BRIEF, error).await, [0]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_is_obeyed_ten_times_even_past_the_timeout() {
        let every_five_seconds: Vec<_> = (0..=10).map(|count| count * 50).collect();
        assert_eq!(attempts(&RetryPolicy::BRIEF, refusal(429, "", 5)).await, every_five_seconds);
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_holder_waits_for_a_credential_until_its_fence_times_out() {
        let renewal = Renewal { renewed: Moment::now(), failure: None, abort_requested: false };
        let (_renewer, renewal) = watch::channel(renewal);
        let fence = Some(Fence { renewal, timeout: Duration::from_mins(10) });
        let policy = RetryPolicy { timeout: OUTAGE_TIMEOUT, fence, ..RetryPolicy::BRIEF };
        let started = Instant::now();
        // The fence closes after six seconds without a renewal.
        let times = attempts(&policy, ApiError::Unauthenticated(String::new())).await;
        assert_eq!(times, [0, 1, 4, 13, 33, 53, 73]);
        assert_eq!(started.elapsed().as_secs(), 607);
    }

    #[tokio::test(start_paused = true)]
    async fn conflicts_are_retried_a_limited_number_of_times_unless_the_name_is_taken() {
        for (reason, expected) in [("Conflict", MAX_CONFLICTS + 1), ("AlreadyExists", 1)] {
            let writes = RefCell::new(0);
            let write = || async {
                *writes.borrow_mut() += 1;
                Err::<(), _>(refusal(409, reason, 0))
            };
            assert!(retry_on_conflict(write).await.unwrap_err().is_conflict());
            assert_eq!(writes.into_inner(), expected);
        }
    }
}
