//! refit's binary against real Kubernetes, with real kubelets.

#[macro_use]
mod fixture;

mod abandonment;
mod advise_apply;
mod applying;
mod client;
mod commit;
mod crashes;
mod drain;
mod exclusion;
mod expand;
mod fault_run;
mod faults;
mod gates;
mod gitops;
mod history;
mod in_place;
mod intercept;
mod interference;
mod kill;
mod kubelet;
mod managed;
mod manual;
mod operated;
mod operator;
mod outage;
mod parallel;
mod pipeline;
mod policies;
mod pools;
mod progress;
mod resizing;
mod restarts;
mod rights;
mod run;
mod scheduling;
mod stuck;
mod usage_sources;
mod versions;
