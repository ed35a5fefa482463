//! Preemption, and the room that a nomination keeps.

use super::*;

fn urgent() -> Value {
    pod("urgent", 1).priority(100)
}

/// `urgent` is preempting the lower of the two pods that fill the only node.
fn preempting() -> Harness {
    let running = [pod("low", 1).on("a"), pod("medium", 1).priority(10).on("a")];
    let mut harness = Harness::new(&[&[node("a", 2), urgent()], &running[..]].concat());
    assert_eq!(harness.run(), ["preempt low"]);
    harness
}

fn terminating_victim() -> Value {
    let condition =
        json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"});
    let victim = pod("low", 1).on("a").with("status.conditions", json!([condition]));
    victim.with("metadata.deletionTimestamp", "2026-01-01T00:00:00Z")
}

#[test]
fn a_preemptor_takes_one_victim_and_its_room_is_kept() {
    let mut harness = preempting();
    harness.finish_preemption(None);
    assert_eq!(harness.status("urgent")["nominatedNodeName"], "a");
    assert_eq!(harness.run_after(Duration::from_mins(10)), NONE);
    assert_eq!(harness.events[..2], ["urgent: FailedScheduling", "low: Preempted"]);

    // The preemptor is backing off, so the new pod is tried first.
    harness.delete(Kind::Pod, "low");
    harness.update(&pod("rival", 1));
    assert_eq!(harness.run(), ["bind urgent to a"]);
}

#[test]
fn a_victim_may_be_gone_before_its_deletion_is_answered() {
    let mut harness = preempting();
    harness.delete(Kind::Pod, "low");
    assert_eq!(harness.run(), ["preempt low"]);
    harness.finish_preemption(None);
    assert_eq!(harness.run(), ["bind urgent to a"]);
}

#[test]
fn a_new_leader_honours_a_nomination_and_takes_no_second_victim() {
    let nominated = urgent().with("status.nominatedNodeName", "a");
    let other = pod("lowest", 1).priority(-10).on("b");
    let mut harness =
        Harness::new(&[node("a", 1), node("b", 1), terminating_victim(), other, nominated]);
    assert_eq!(harness.run(), NONE);

    harness.delete(Kind::Pod, "low");
    harness.update(&pod("rival", 1).priority(-10));
    assert_eq!(harness.run(), ["bind urgent to a"]);
}

#[test]
fn a_victim_that_could_not_be_deleted_is_preempted_again() {
    for code in [403, 500] {
        let mut harness = preempting();
        harness.finish_preemption(Some(refusal(code)));
        assert_eq!(harness.run(), NONE);
        assert_eq!(
            harness.condition("urgent"),
            "SchedulerError: cannot preempt pod shop/low: refused"
        );
        assert_eq!(harness.run_after(SECOND), ["preempt low"]);
    }
}

#[test]
fn a_preemptor_keeps_its_room_only_through_a_bind_error_that_may_pass() {
    for (code, expected) in [(409, &NONE[..]), (500, &NONE), (403, &["bind rival to a"])] {
        let mut harness = preempting();
        harness.finish_preemption(None);
        harness.delete(Kind::Pod, "low");
        harness.update(&pod("rival", 1));
        assert_eq!(harness.run(), ["bind urgent to a"]);
        harness.finish_bind(BindResult::Failed(refusal(code)));
        assert_eq!(harness.run(), expected, "after a {code}");
    }
}

#[test]
fn a_nominee_that_is_outranked_preempts_elsewhere() {
    let other = pod("medium", 1).priority(10).on("b");
    let mut harness =
        Harness::new(&[node("a", 1), node("b", 1), pod("low", 1).on("a"), other, urgent()]);
    assert_eq!(harness.run(), ["preempt low"]);
    harness.finish_preemption(None);

    // Its victim is already leaving, so this preemption deletes nothing.
    harness.update(&pod("critical", 1).priority(1000));
    assert_eq!(harness.run(), ["preempt ", "preempt medium"]);
    harness.finish_preemption(None);
    harness.finish_preemption(None);
    assert_eq!(harness.status("critical")["nominatedNodeName"], "a");
    assert_eq!(harness.status("urgent")["nominatedNodeName"], "b");
}

#[test]
fn a_nomination_that_cannot_help_is_cleared_and_frees_its_room() {
    let mut harness = preempting();
    harness.finish_preemption(None);
    let tolerations = json!([{"key": "gpu", "operator": "Exists"}]);
    harness.update(&pod("rival", 1).with("spec.tolerations", tolerations));
    harness.run();

    harness
        .update(&node("a", 2).with("spec.taints", json!([{"key": "gpu", "effect": "NoSchedule"}])));
    harness.delete(Kind::Pod, "low");
    assert_eq!(harness.run(), ["bind rival to a"]);
    assert_eq!(harness.status("urgent")["nominatedNodeName"], Value::Null);
}

#[test]
fn a_nominee_whose_node_is_deleted_is_scheduled_again() {
    let mut harness = preempting();
    harness.finish_preemption(None);
    harness.delete(Kind::Node, "a");
    harness.update(&node("b", 1));
    assert_eq!(harness.run(), ["bind urgent to b"]);
}

#[test]
fn a_nominee_whose_room_is_taken_stops_holding_back_other_pods() {
    let nominee = pod("nominee", 6).priority(10);
    let mut harness = Harness::new(&[node("a", 8), pod("slow", 4).on("a"), nominee]);
    assert_eq!(harness.run(), ["preempt slow"]);
    harness.finish_preemption(None);
    harness.update(&pod("small", 1));
    assert_eq!(harness.run(), NONE);

    harness.update(&pod("top", 3).priority(100));
    assert_eq!(harness.run(), ["bind top to a", "bind small to a"]);
    assert_eq!(harness.status("nominee")["nominatedNodeName"], Value::Null);
}
