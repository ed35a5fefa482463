//! Puts the questions of a transcript to one engine, which follows kube-scheduler's placements.

use std::collections::BTreeMap;

use refit_engine::{Config, CycleStatus, Engine, Explanation, NodeReport, Outcome, PodId};
use refit_model::objects::parse;
use refit_model::snapshot::Snapshot;

use crate::decision::{Decision, Preemption};
use crate::transcript::Transcript;

/// The engine's decision for each answer whose index `is_wanted`.
pub(crate) fn predict(
    transcript: &Transcript,
    is_wanted: impl Fn(usize) -> bool,
) -> Vec<Option<Decision>> {
    let mut snapshot = Snapshot::default();
    for object in &transcript.objects {
        snapshot.add(object).unwrap();
    }
    let config = Config::from_object(&transcript.config).unwrap();
    let mut engine = Engine::new(&snapshot, transcript.setting.features(), &config).unwrap();

    let mut decisions = vec![None; transcript.answers.len()];
    for (index, answer) in transcript.answers.iter().enumerate() {
        if !is_wanted(index) && answer.stays_on.is_none() {
            continue;
        }
        // The rollback also drops the pod's nomination, as its deletion did.
        let checkpoint = engine.checkpoint();
        let pod = engine.add_pod(&parse(&answer.pod).unwrap()).unwrap();
        let nominated = answer.pod["status"]["nominatedNodeName"].as_str();
        decisions[index] = is_wanted(index).then(|| decide(&mut engine, pod, nominated));
        engine.rollback(checkpoint);
        if let Some(node) = &answer.stays_on {
            engine.place(pod, engine.find_node(node).unwrap());
        }
    }
    decisions
}

fn decide(engine: &mut Engine, pod: PodId, nominated: Option<&str>) -> Decision {
    let explanation = engine.explain(pod);
    assert_consistent(&explanation, engine.schedule(pod));

    let Explanation { message, status, nodes, chosen, preemption, .. } = explanation;
    let Some(chosen) = chosen else {
        let message = message.unwrap_or_else(|| format!("{status:?}"));
        if matches!(status, Some(CycleStatus::Gated(_))) {
            return Decision::Held(message);
        }
        let preemption = preemption.map(|preemption| Preemption {
            node: engine.node(preemption.node).metadata.name.clone(),
            victims: preemption
                .victims
                .iter()
                .map(|&victim| engine.pod_name(victim).to_owned())
                .collect(),
        });
        return Decision::refused(message, preemption);
    };
    let chosen = &engine.node(chosen).metadata.name;
    let scored = |report: NodeReport| {
        let scores =
            report.scores.into_iter().map(|(plugin, score)| (plugin.to_owned(), score.into()));
        Some((report.name, (scores.collect(), report.total?.into())))
    };
    let ranking: BTreeMap<_, _> = nodes.into_iter().filter_map(scored).collect();
    if ranking.len() == 1 || nominated.is_some_and(|node| ranking.contains_key(node)) {
        Decision::Unopposed(chosen.clone())
    } else {
        Decision::Ranked(ranking)
    }
}

/// `schedule` takes a faster path than `explain`, and must end in the same place.
fn assert_consistent(explanation: &Explanation, outcome: Outcome) {
    match outcome {
        Outcome::Placed { node, victims, .. } => {
            let preempting =
                explanation.preemption.as_ref().map(|found| (found.node, found.victims.clone()));
            let explained = explanation.chosen.map(|node| (node, Vec::new())).or(preempting);
            assert_eq!(Some((node, victims)), explained);
        }
        Outcome::Pending(message) => assert_eq!(Some(message), explanation.message),
        Outcome::Unknown(reason) => {
            assert_eq!(Some(CycleStatus::Unknown(reason)), explanation.status)
        }
    }
}
