//! Stands between the scheduler and the API server, to record its writes and to interfere with some.

use std::path::Path;
use std::sync::{Arc, Mutex};

use refit_testkit::{Exchange, Interceptor, Proxy, Reply};

use crate::fixture::Fixture;

type Action = Box<dyn FnOnce(&Exchange) -> Option<Reply> + Send>;

pub(crate) struct RecordingProxy {
    proxy: Proxy,
    recorder: Arc<Recorder>,
}

#[derive(Default)]
struct Recorder {
    /// Each like `POST /api/v1/...`.
    writes: Mutex<Vec<String>>,
    hooks: Mutex<Vec<(String, Action)>>,
}

impl Interceptor for Recorder {
    fn before(&self, request: &Exchange) -> Option<Reply> {
        if !request.is_write() {
            return None;
        }
        let line = format!("{} {}", request.method, request.path);
        self.writes.lock().unwrap().push(line.clone());
        let mut hooks = self.hooks.lock().unwrap();
        let index = hooks.iter().position(|(end, _)| line.ends_with(end))?;
        let (_, action) = hooks.remove(index);
        drop(hooks);
        action(request)
    }
}

pub(crate) fn refusal(status: u16) -> Reply {
    refit_testkit::refusal(status, "not today")
}

impl RecordingProxy {
    pub(crate) fn to(fixture: &Fixture) -> Self {
        let recorder = Arc::new(Recorder::default());
        Self { proxy: Proxy::start(&fixture.cluster, recorder.clone()).unwrap(), recorder }
    }

    pub(crate) fn kubeconfig(&self) -> &Path {
        self.proxy.kubeconfig()
    }

    pub(crate) fn refuse_watches(&self, path_end: Option<&'static str>) {
        self.proxy.refuse_watches(path_end);
    }

    pub(crate) fn stall_watches(&self) {
        self.proxy.stall_watches();
    }

    /// Acts before the next write whose path has this suffix. A reply takes the place of the API server's.
    pub(crate) fn once(
        &self,
        end: &str,
        action: impl FnOnce(&Exchange) -> Option<Reply> + Send + 'static,
    ) {
        self.recorder.hooks.lock().unwrap().push((end.to_owned(), Box::new(action)));
    }

    pub(crate) fn writes(&self) -> Vec<String> {
        self.recorder.writes.lock().unwrap().clone()
    }

    /// A failed bind is reported in the pod's status. If that write overtakes the second bind, the
    /// bind's precondition fails, so each such write allows one more.
    #[track_caller]
    pub(crate) fn assert_bind_retried_once(&self, pod: &str) {
        let (bind, status) = (format!("/{pod}/binding"), format!("/{pod}/status"));
        let writes = self.writes();
        let since_first = writes.iter().skip_while(|line| !line.ends_with(&bind));
        let reports = since_first.filter(|line| line.ends_with(&status)).count();
        assert!((2..=2 + reports).contains(&self.count(&bind)), "{writes:#?}");
    }

    pub(crate) fn count(&self, end: &str) -> usize {
        self.writes().iter().filter(|line| line.ends_with(end)).count()
    }
}
