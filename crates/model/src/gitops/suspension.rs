//! The writes that suspend a sync and lift the suspension again.
//!
//! Argo CD gets a sync window on the project, which ends by itself and lets the Application go on
//! comparing. Flux gets `spec.suspend`. Each operation leaves an annotation of its own beside
//! either, so that several can overlap and none needs its journal to be lifted.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ResourceKind, ResourceRef, items, text};

/// On every resource that has a [`Mark`], so that a list finds them.
pub const SUSPENDED_LABEL: &str = "refit.dev/suspended";

/// An operation's ID follows it.
const MARK_PREFIX: &str = "suspension.refit.dev/";

/// A window opens this long ago, in case Argo CD's clock is behind the caller's.
const CLOCK_SKEW: Duration = Duration::from_mins(10);

/// One operation's suspension, as an annotation. This is a stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    /// Where the operation's journal is.
    pub namespace: String,
    /// On a project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<SyncWindow>,
    /// On a resource of Flux's, which has no timer: when the operator may lift it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SyncWindow {
    pub applications: Vec<String>,
    pub until: Timestamp,
    schedule: String,
    duration: String,
}

/// Why a sync cannot be suspended.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("{0} cannot be read; it may be in another cluster")]
    Unreadable(String),
    #[error("{0} does not say that it deploys to this namespace")]
    Unconfirmed(ResourceRef),
    #[error("the manifest of {0} has `suspend: false`, which would be applied again")]
    Pinned(ResourceRef),
    #[error("its window would also stop the application of that name in namespace {0}")]
    Namesake(String),
}

impl SyncWindow {
    /// Argo CD knows only schedules, so it is one that comes once a year.
    fn new(applications: Vec<String>, now: Timestamp, length: Duration) -> Self {
        let start = Timestamp::from_second((now - CLOCK_SKEW).as_second() / 60 * 60).unwrap_or(now);
        let minutes = (now.duration_since(start).unsigned_abs() + length).as_secs().div_ceil(60);
        Self {
            applications,
            until: start + Duration::from_mins(minutes),
            schedule: start.strftime("%-M %-H %-d %-m *").to_string(),
            duration: format!("{minutes}m"),
        }
    }

    fn entry(&self, id: &str, namespace: &str) -> Value {
        json!({
            "kind": "deny",
            "schedule": self.schedule,
            "duration": self.duration,
            "timeZone": "UTC",
            "applications": self.applications,
            "manualSync": true,
            "description": format!("Until a change is committed. See: refit status {id} -n {namespace}"),
        })
    }

    /// Not by its description, which older releases of Argo CD drop.
    fn is(&self, entry: &Value) -> bool {
        entry["kind"] == "deny"
            && entry["schedule"] == self.schedule
            && entry["duration"] == self.duration
            && entry["applications"] == json!(self.applications)
    }
}

impl Mark {
    pub fn for_flux(namespace: &str, now: Timestamp, length: Duration) -> Self {
        let until = Timestamp::from_second((now + length).as_second()).ok();
        Self { namespace: namespace.to_owned(), window: None, until }
    }

    pub fn for_argo_cd(
        namespace: &str,
        applications: Vec<String>,
        now: Timestamp,
        length: Duration,
    ) -> Self {
        let window = Some(SyncWindow::new(applications, now, length));
        Self { namespace: namespace.to_owned(), window, until: None }
    }

    /// Whether it is on a resource of Flux's, and its time is up.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    /// By operation ID.
    pub fn all_on(resource: &Value) -> BTreeMap<&str, Self> {
        let annotations = resource["metadata"]["annotations"].as_object().into_iter().flatten();
        annotations
            .filter_map(|(key, value)| {
                Some((key.strip_prefix(MARK_PREFIX)?, serde_json::from_str(text(value)).ok()?))
            })
            .collect()
    }

    pub fn of(resource: &Value, id: &str, namespace: &str) -> Option<Self> {
        Self::all_on(resource).remove(id).filter(|mark| mark.namespace == namespace)
    }

    pub fn covers(&self, reconciler: &ResourceRef) -> bool {
        self.window.as_ref().is_none_or(|window| window.applications.contains(&reconciler.name))
    }

    /// The merge patch that suspends, in place of any earlier mark of the operation `id`. `None` if
    /// it is there already, or someone else has since resumed the resource, or has suspended it and so
    /// must resume it.
    pub fn suspend(&self, resource: &Value, id: &str) -> Option<Value> {
        let marks = Self::all_on(resource);
        let is_suspended = resource["spec"]["suspend"] == true;
        let is_others = marks.is_empty() && is_suspended;
        let was_resumed = self.window.is_none() && marks.contains_key(id) && !is_suspended;
        if is_others || was_resumed || marks.get(id) == Some(self) {
            return None;
        }
        let spec = match &self.window {
            Some(window) => {
                let mut windows = windows_without(resource, marks.get(id));
                windows.push(window.entry(id, &self.namespace));
                json!({"syncWindows": windows})
            }
            None => json!({"suspend": true}),
        };
        Some(patch(resource, id, Some(self), true, &spec))
    }

    /// The merge patch that ends this mark of the operation `id`, and leaves every other.
    pub fn lift(&self, resource: &Value, id: &str) -> Value {
        let has_others = Self::all_on(resource).keys().any(|other| *other != id);
        let spec = match &self.window {
            Some(_) => {
                let windows = windows_without(resource, Some(self));
                json!({"syncWindows": (!windows.is_empty()).then_some(windows)})
            }
            None if has_others => json!({}),
            None => json!({"suspend": null}),
        };
        patch(resource, id, None, has_others, &spec)
    }
}

fn windows_without(project: &Value, mark: Option<&Mark>) -> Vec<Value> {
    let mut windows: Vec<Value> = items(&project["spec"]["syncWindows"]).cloned().collect();
    let own = mark.and_then(|mark| mark.window.as_ref());
    if let Some(index) = own.and_then(|own| windows.iter().position(|entry| own.is(entry))) {
        windows.remove(index);
    }
    windows
}

fn patch(resource: &Value, id: &str, mark: Option<&Mark>, is_marked: bool, spec: &Value) -> Value {
    let metadata = json!({
        "resourceVersion": resource["metadata"]["resourceVersion"],
        "labels": {SUSPENDED_LABEL: is_marked.then_some("true")},
        "annotations": {format!("{MARK_PREFIX}{id}"): mark.map(|mark| json!(mark).to_string())},
    });
    json!({"metadata": metadata, "spec": spec})
}

/// Whether the resource's manifest sets the field that a suspension writes. Argo CD and Flux leave
/// alone a field that it does not.
pub fn is_set_by_source(kind: ResourceKind, resource: &Value) -> bool {
    if kind.is_argo_cd() {
        let marks = Mark::all_on(resource);
        let is_refits = |entry| marks.values().flat_map(|it| &it.window).any(|it| it.is(entry));
        return !items(&resource["spec"]["syncWindows"]).all(is_refits);
    }
    items(&resource["metadata"]["managedFields"]).any(|entry| {
        text(&entry["manager"]).ends_with("-controller")
            && entry["fieldsV1"]["f:spec"].get("f:suspend").is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(resource: &Value, patch: &Value) -> Value {
        let Some(changes) = patch.as_object() else { return patch.clone() };
        let mut fields = resource.as_object().cloned().unwrap_or_default();
        for (key, change) in changes {
            let value = merged(&resource[key], change);
            let is_empty = value.is_null() || value == json!({});
            _ = if is_empty { fields.remove(key) } else { fields.insert(key.clone(), value) };
        }
        fields.into()
    }

    fn suspended(resource: &Value, id: &str, mark: &Mark) -> Value {
        merged(resource, &mark.suspend(resource, id).unwrap())
    }

    fn lifted(resource: &Value, id: &str) -> Value {
        merged(resource, &Mark::of(resource, id, "shop").unwrap().lift(resource, id))
    }

    fn window(now: &str) -> Mark {
        Mark::for_argo_cd(
            "shop",
            vec!["shop".into()],
            now.parse().unwrap(),
            Duration::from_hours(2),
        )
    }

    #[test]
    fn a_window_is_open_from_before_now_until_its_length_has_passed() {
        let window = window("2027-01-01T00:03:30Z").window.unwrap();
        assert_eq!((&*window.schedule, &*window.duration), ("53 23 31 12 *", "131m"));
        assert_eq!(window.until.to_string(), "2027-01-01T02:04:00Z");
    }

    #[test]
    fn a_project_gets_its_own_windows_back_after_overlapping_and_renewed_suspensions() {
        let freeze = json!({"kind": "deny", "schedule": "0 22 * * 5", "duration": "48h"});
        for spec in [json!({"sourceRepos": ["*"]}), json!({"syncWindows": [freeze]})] {
            let project = json!({"metadata": {"resourceVersion": "1"}, "spec": spec});
            let first = suspended(&project, "a", &window("2027-03-01T10:00:00Z"));
            let both = suspended(&first, "b", &window("2027-03-01T10:00:00Z"));
            let renewed = suspended(&both, "a", &window("2027-03-01T11:00:00Z"));
            assert_eq!(lifted(&lifted(&renewed, "b"), "a"), project);
            let has_own = !spec["syncWindows"].is_null();
            assert_eq!(is_set_by_source(ResourceKind::AppProject, &renewed), has_own);
        }
    }

    #[test]
    fn a_renewal_gives_flux_more_time_unless_someone_has_resumed_it() {
        let hour = |count: u64| Timestamp::UNIX_EPOCH + Duration::from_hours(count);
        let mark = |start: u64| Mark::for_flux("shop", hour(start), Duration::from_hours(2));
        let is_overdue = |it: &Value| Mark::of(it, "a", "shop").unwrap().is_overdue(hour(2));
        let mut first = suspended(&json!({"spec": {"path": "."}}), "a", &mark(0));
        assert!(is_overdue(&first));
        assert!(!is_overdue(&suspended(&first, "a", &mark(1))));
        first["spec"]["suspend"] = false.into();
        assert_eq!(mark(1).suspend(&first, "a"), None);
    }

    #[test]
    fn flux_stays_suspended_until_the_last_operation_ends() {
        let resource = json!({"metadata": {"resourceVersion": "1"}, "spec": {"path": "."}});
        let mark = Mark::for_flux("shop", Timestamp::UNIX_EPOCH, Duration::from_hours(2));
        let one_left = lifted(&suspended(&suspended(&resource, "a", &mark), "b", &mark), "a");
        assert_eq!(one_left["spec"]["suspend"], true);
        assert_eq!(Mark::of(&one_left, "b", "another-namespace"), None);
        assert_eq!(lifted(&one_left, "b"), resource);
        assert_eq!(mark.suspend(&json!({"spec": {"suspend": true}}), "a"), None);
    }
}
