//! What a simulated outage needs: nodes that are tainted for a while, and pods that never finish
//! terminating.

use refit_model::objects::{Taint, Toleration};

use crate::engine::Engine;
use crate::node_set::NodeId;
use crate::pod_rules::PodMeta;
use crate::pods::{PodId, PodInfo, Shape};

impl Engine {
    /// Returns the taints that it had. No checkpoint takes this back, so the caller restores them.
    pub fn replace_taints(&mut self, node: NodeId, taints: Vec<Taint>) -> Vec<Taint> {
        let mut object = self.node(node).clone();
        let previous = std::mem::replace(&mut object.spec.taints, taints);
        self.state.nodes.replace(node, object);
        self.caches.forget_nodes();
        self.forget_failures();
        previous
    }

    pub fn tolerations_of(&self, pod: PodId) -> &[Toleration] {
        &self.state.pods.tolerations[self.state.pods.shape(pod).tolerations]
    }

    /// Takes the pod off its node, and returns the terminating copy that it leaves there. Topology
    /// spread no longer counts the copy, but affinity and `ReadWriteOncePod` claims still do.
    pub fn leave_terminating(&mut self, pod: PodId) -> Option<PodId> {
        let (node, pods) = (self.node_of(pod)?, &mut self.state.pods);
        let meta = PodMeta { is_terminating: true, ..pods.meta(pod).clone() };
        let shape = Shape { meta: pods.metas.insert_full(meta).0, ..pods.shape(pod).clone() };
        let (shape, record) = (pods.shapes.insert_full(shape).0, pods.record(pod));
        let copy = PodInfo {
            extended_uid: None,
            key: format!("{} (terminating)", record.key).into(),
            shape,
            effective_requests: record.effective_requests,
            node_name: String::new(),
            nominated_node_name: String::new(),
            since: String::new(),
            is_victim: false,
            claims: record.claims.clone(),
        };
        let copy = pods.add(copy);
        self.state.index_new_pods();
        self.state.unassign(pod);
        self.state.assign(copy, node);
        Some(copy)
    }
}
