//! Why a container does not start, keep running or get ready.

use refit_model::objects::{Container, ContainerStatus, Termination, WarningEvent};
use refit_model::plan::Finding;
use refit_model::{Code, Field, Kind, redact};

use super::case::Case;
use super::commands::{command, kubectl};
use super::evidence::{Cause, PATIENCE};

/// A probe's default `failureThreshold`. Fewer failures are usual while a program starts.
const PROBE_FAILURES: u64 = 3;

struct ContainerCase<'a> {
    case: &'a Case<'a>,
    spec: &'a Container,
    status: &'a ContainerStatus,
}

impl Case<'_> {
    pub(super) fn containers(&self) -> Vec<Cause> {
        self.container_cases().filter_map(|container| container.cause()).collect()
    }

    /// The OOM kills of containers that have since recovered.
    pub(super) fn past_oom_kills(&self) -> Vec<Finding> {
        let killed = self.container_cases().filter(|it| it.status.was_oom_killed());
        killed.filter(|it| it.cause().is_none()).map(|it| it.out_of_memory()).collect()
    }

    fn container_cases(&self) -> impl Iterator<Item = ContainerCase<'_>> {
        let specs = self.pod.spec.init_containers.iter().chain(&self.pod.spec.containers);
        specs.filter_map(|spec| {
            Some(ContainerCase { case: self, spec, status: self.pod.status_of(&spec.name)? })
        })
    }
}

impl ContainerCase<'_> {
    fn cause(&self) -> Option<Cause> {
        let message = self.status.waiting_message();
        let finding = match self.status.waiting_for() {
            Some("ContainerCreating" | "PodInitializing") => return None,
            Some(
                reason @ ("ErrImagePull"
                | "ImagePullBackOff"
                | "ErrImageNeverPull"
                | "InvalidImageName"
                | "ImageInspectError"
                | "RegistryUnavailable"),
            ) => self.image_pull(reason),
            Some("CrashLoopBackOff") => self.crash(self.status.latest_exit()),
            Some(reason) => self
                .case
                .missing_config(message)
                .unwrap_or_else(|| self.cannot_start(reason, message)),
            None if self.keeps_exiting() => self.crash(self.status.latest_exit()),
            None => return self.unready(),
        };
        Some(finding.into())
    }

    /// A container in a crash loop is seen running, and even ready, between its exits.
    fn keeps_exiting(&self) -> bool {
        let (status, pod) = (self.status, &self.case.pod.spec);
        let Some(exit) = status.latest_exit() else { return false };
        if status.is_terminated() {
            let may_end = pod.runs_to_completion || pod.is_plain_init(&status.name);
            let is_stopped_sidecar = self.spec.is_sidecar() && self.case.pod.is_finished();
            return !is_stopped_sidecar
                && (exit.exit_code != 0 || status.was_oom_killed() || !may_end);
        }
        let is_recent = self.case.evidence.since(exit.finished_at).map(|age| age < PATIENCE);
        status.restart_count > 1 && is_recent.unwrap_or(!status.ready)
    }

    fn image_pull(&self, reason: &str) -> Finding {
        let failure = self.event(|event| event.message.starts_with("Failed to pull image"));
        let said = failure.map_or(self.status.waiting_message(), |event| &event.message);
        let says = |words: &[&str]| words.iter().any(|word| said.to_lowercase().contains(word));
        let image = format!("{}=IMAGE", self.spec.name);
        let rename = self.case.rolled_out(kubectl("set image", &self.case.target(), &[&image]));
        let (why, fix) = if reason == "InvalidImageName" {
            ("that is not a valid name".to_owned(), rename)
        } else if reason == "ErrImageNeverPull" {
            let fix = format!("load it there, or {rename}");
            ("it is not on the node, and imagePullPolicy is Never".to_owned(), fix)
        } else if says(&["toomanyrequests", "too many requests"]) {
            let fix = format!("add imagePullSecrets for a higher limit, or use a mirror: {rename}");
            ("the registry limits the rate of pulls".to_owned(), fix)
        } else if says(&["unauthorized", "denied", "forbidden", "authoriz", "no basic auth"]) {
            let secret =
                self.case.edit("name a Secret with the registry's login in imagePullSecrets");
            let fix = format!("if the name is wrong, {rename}; otherwise {secret}");
            ("the registry denies access, or has no such repository".to_owned(), fix)
        } else if says(&["no match for platform"]) {
            ("it is not built for the node's architecture".to_owned(), rename)
        } else if says(&["not found", "manifest unknown"]) {
            ("the registry has no such image or tag".to_owned(), format!("push it, or {rename}"))
        } else {
            // The last link of the runtime's chain of errors is the one that tells.
            let said = self.case.quote(said);
            let why = said.rsplit(": ").next().filter(|why| !why.is_empty()).unwrap_or(reason);
            (why.to_owned(), format!("let the nodes reach that registry, or {rename}"))
        };
        let image = redact::message(&self.spec.image);
        self.finding(Code::ImagePull, &format!("cannot pull {image}: {why}")).fix(fix)
    }

    fn cannot_start(&self, reason: &str, message: &str) -> Finding {
        let what = if message.contains("runAsNonRoot") {
            "set securityContext.runAsUser to a number other than 0"
        } else if reason.starts_with("PostStartHook") {
            "correct its postStart hook"
        } else if message.contains("exec: ")
            || message.contains("executable file")
            || message.is_empty()
        {
            "correct its command or its image"
        } else {
            "correct that"
        };
        // A failed hook's message is the hook's own output.
        let is_quoted = !message.is_empty() && !reason.contains("Hook");
        let why = if is_quoted { self.case.quote(message) } else { reason.to_owned() };
        self.finding(Code::CannotStart, &format!("cannot start: {why}")).fix(self.case.edit(what))
    }

    fn crash(&self, exit: Option<&Termination>) -> Finding {
        let logs = self.logs();
        let Some(Termination { reason, exit_code, .. }) = exit else {
            return self
                .finding(Code::CrashLoop, "keeps exiting")
                .fix(format!("see why with {logs}"));
        };
        if self.status.was_oom_killed() {
            return self.out_of_memory();
        } else if reason == "StartError" || reason == "ContainerCannotRun" {
            let failure = self.event(|event| event.reason == "Failed");
            return self.cannot_start(reason, failure.map_or("", |event| &event.message));
        }
        // The kubelet stops it with a signal, which a program may also catch and exit cleanly on.
        let probe = self.failed_probe("Liveness").or_else(|| self.failed_probe("Startup"));
        if let Some(probe) = probe.filter(|_| [0, 137, 143].contains(exit_code)) {
            let message = format!("is restarted: {}", self.case.quote(&probe.message));
            let edit = self.case.edit("correct the probe, or give it more time,");
            return self
                .finding(Code::LivenessProbe, &message)
                .fix(format!("see {logs}; or {edit}"));
        }
        let (meaning, fix) = match exit_code {
            0 => (", but must keep running", self.case.edit("give it a command that stays")),
            126 | 127 => (", as its command cannot be run", self.case.edit("correct its command")),
            137 => (", killed by SIGKILL", format!("see why with {logs}")),
            139 => (", a segmentation fault", format!("see why with {logs}")),
            _ => ("", format!("see why with {logs}")),
        };
        self.finding(Code::CrashLoop, &format!("exits with code {exit_code}{meaning}")).fix(fix)
    }

    fn out_of_memory(&self) -> Finding {
        let (resources, target) = (&self.spec.resources, self.case.target());
        let Some(limit) = resources.get(Field::MemoryLimit) else {
            let message = "was OOM-killed with no limit of its own, so its pod or node ran out";
            let fix = self.case.edit("request the memory that it needs");
            return self.finding(Code::OutOfMemory, message).fix(fix);
        };
        let (name, doubled) = (target.to_string(), format!("memory={}", limit.scaled(2, 1)));
        let mut words = vec![&*name, "-c", &self.spec.name, "--limits", &doubled];
        // An equal request follows, or the QoS class could change.
        if resources.get(Field::MemoryRequest).is_none_or(|request| request == limit) {
            words.extend(["--requests", &doubled]);
        }
        words.push("--allow-restart");
        let is_fixed_size =
            self.case.pod.is_finished() || self.case.pod.spec.is_plain_init(&self.spec.name);
        let fix = if is_fixed_size && target.kind == Kind::Pod.name() {
            self.case.edit("raise the limit")
        } else {
            command("refit resize", &words, &target.namespace)
        };
        self.finding(Code::OutOfMemory, &format!("was OOM-killed at its limit of {limit}")).fix(fix)
    }

    fn unready(&self) -> Option<Cause> {
        if !self.status.is_running() || self.status.ready {
            return None;
        }
        let fix = format!("see what it waits for with {}", self.logs());
        if self.case.pod.spec.is_plain_init(&self.spec.name) {
            let finding = self.finding(Code::Initializing, "has not finished").fix(fix);
            return Some(self.case.once_overdue(finding));
        }
        // A hand-written status may leave `ready` out.
        if self.case.pod.is_ready() {
            return None;
        }
        let readiness = self.failed_probe("Readiness");
        let probe = readiness.or_else(|| self.failed_probe("Startup"));
        let why =
            probe.map_or("its probe has not passed".to_owned(), |it| self.case.quote(&it.message));
        let finding = self.finding(Code::Unready, &format!("runs, but is not ready: {why}"));
        let mut cause = self.case.once_overdue(
            finding.fix(format!("{fix}; or {}", self.case.edit("correct the probe"))),
        );
        cause.is_lasting |= readiness.is_some_and(|event| event.count >= PROBE_FAILURES);
        Some(cause)
    }

    fn failed_probe(&self, kind: &str) -> Option<&WarningEvent> {
        self.event(|event| event.reason == "Unhealthy" && event.message.starts_with(kind))
    }

    fn event(&self, is_wanted: impl Fn(&WarningEvent) -> bool) -> Option<&WarningEvent> {
        let is_own = |event: &WarningEvent| ["", &*self.spec.name].contains(&&*event.container);
        self.case.events.iter().copied().find(|event| is_own(event) && is_wanted(event))
    }

    fn logs(&self) -> String {
        // The kubelet serves the last run of a container that is down, and the current one otherwise.
        let has_restarted = self.status.is_running() && self.keeps_exiting();
        let words = ["-c", &self.spec.name, "--previous"];
        kubectl("logs", &self.case.pod.object(), &words[..2 + usize::from(has_restarted)])
    }

    fn finding(&self, code: Code, predicate: &str) -> Finding {
        let name = &self.spec.name;
        let role =
            if self.case.pod.spec.is_plain_init(name) { "init container" } else { "container" };
        Finding::new(code, self.case.target(), format!("{role} {name} {predicate}"))
    }
}
