//! Stands between the scheduler and the API server, to record its writes and to interfere with some.

use std::path::Path;
use std::sync::{Arc, Mutex};

use refit_testkit::{Exchange, Interceptor, Proxy, Reply};

use crate::site::Site;

type Action = Box<dyn FnOnce(&Exchange) -> Option<Reply> + Send>;

pub(crate) struct Wire {
    proxy: Proxy,
    tap: Arc<Tap>,
}

#[derive(Default)]
struct Tap {
    /// Each like `POST /api/v1/...`.
    writes: Mutex<Vec<String>>,
    traps: Mutex<Vec<(String, Action)>>,
}

impl Interceptor for Tap {
    fn before(&self, request: &Exchange) -> Option<Reply> {
        if !request.is_write() {
            return None;
        }
        let line = format!("{} {}", request.method, request.path);
        self.writes.lock().unwrap().push(line.clone());
        let mut traps = self.traps.lock().unwrap();
        let sprung = traps.iter().position(|(end, _)| line.ends_with(end))?;
        let (_, action) = traps.remove(sprung);
        drop(traps);
        action(request)
    }
}

pub(crate) fn refusal(status: u16) -> Reply {
    refit_testkit::refusal(status, "not today")
}

impl Wire {
    pub(crate) fn to(site: &Site) -> Self {
        let tap = Arc::new(Tap::default());
        Self { proxy: Proxy::start(&site.cluster, tap.clone()).unwrap(), tap }
    }

    pub(crate) fn kubeconfig(&self) -> &Path {
        self.proxy.kubeconfig()
    }

    pub(crate) fn refuse_watches(&self, path_end: Option<&'static str>) {
        self.proxy.refuse_watches(path_end);
    }

    /// Acts before the next write whose path ends so. A reply takes the place of the API server's.
    pub(crate) fn once(
        &self,
        end: &str,
        action: impl FnOnce(&Exchange) -> Option<Reply> + Send + 'static,
    ) {
        self.tap.traps.lock().unwrap().push((end.to_owned(), Box::new(action)));
    }

    pub(crate) fn writes(&self) -> Vec<String> {
        self.tap.writes.lock().unwrap().clone()
    }

    pub(crate) fn count(&self, end: &str) -> usize {
        self.writes().iter().filter(|line| line.ends_with(end)).count()
    }
}
