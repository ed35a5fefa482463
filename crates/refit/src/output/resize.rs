//! The predicted outcome of a resize, as text.

use refit_model::Quantity;
use refit_model::resize::{Change, Method, PodOutcome};

use super::{HEADING, Page, Render};

impl Render for Change {
    fn render(&self, page: &mut Page) {
        let method = match self.method {
            Method::Rollout => "by an ordinary rollout",
            _ if self.is_pods_only => "the pods in place, and leave the template to Git",
            Method::InPlace | Method::Unchanged => "in place",
        };
        page.heading(
            HEADING,
            &self.object,
            format!(" in {}: resize {method}", self.object.namespace),
        );
        let amount = |amount: Option<Quantity>| {
            amount.map_or("none".to_owned(), |amount| amount.to_string())
        };
        let fields = self.fields.iter().map(|field| {
            vec![
                field.container.clone(),
                field.field.to_string(),
                amount(field.from),
                format!("-> {}", amount(field.to)),
            ]
        });
        page.table("  ", &fields.collect::<Vec<_>>());

        let mut pods: Vec<_> = self.pods.iter().collect();
        pods.sort_by_key(|pod| pod.outcome);
        let rows = pods.into_iter().map(|pod| {
            let node =
                pod.node.as_ref().map_or("not scheduled".to_owned(), |node| format!("on {node}"));
            vec![format!("pod/{}", pod.name), node, outcome(pod.outcome).to_owned()]
        });
        page.outcomes(rows.collect());
    }
}

fn outcome(outcome: PodOutcome) -> &'static str {
    match outcome {
        PodOutcome::Blocked => "blocked",
        PodOutcome::Replaced => "is replaced",
        PodOutcome::ContainerRestarts => "a container restarts",
        PodOutcome::InPlace => "keeps running",
        PodOutcome::Unchanged => "already that size",
    }
}
