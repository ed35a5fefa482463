use refit_model::doctor::{AutoMode, Role, Status};
use serde_json::json;

#[test]
fn a_healthy_cluster_role_needs_no_tags() {
    let statement = json!({"Effect": "Allow", "Principal": {"Service": "eks.amazonaws.com"}, "Action": ["sts:AssumeRole", "sts:TagSession"]});
    let policies = ["Cluster", "Compute", "BlockStorage", "LoadBalancing", "Networking"];
    let role = Role {
        trust: json!({"Statement": [statement]}),
        managed_policies: policies.map(|name| format!("AmazonEKS{name}Policy")).into(),
        ..Role::default()
    };
    let found = AutoMode {
        cluster: "shop".into(),
        cluster_role: Ok(role),
        node_role: None,
        node_classes: Ok(Vec::new()),
        denial: None,
    };
    let checks = refit_planner::doctor::auto_mode(&found);
    assert_eq!(checks.iter().map(|check| check.status).collect::<Vec<_>>(), [Status::Ok; 2]);
}
