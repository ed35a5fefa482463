//! The AWS wire format against moto, an imitation that was not written with refit in mind.

use std::collections::BTreeMap;
use std::sync::Arc;

use indoc::indoc;
use refit_testkit::{Api, Exchange, Interceptor, Moto, Provider, Reply, eventually};
use serde_json::{Value, json};

use super::fixture::PoolFixture;
use crate::fixture::TIMEOUT;
use crate::run::Running;

const ACCOUNT: &str = indoc! {r#"
    import boto3, json
    ec2, eks, iam = map(boto3.client, ["ec2", "eks", "iam"])
    subnets = [ec2.describe_subnets()["Subnets"][0]["SubnetId"]]
    trust = {"Version": "2012-10-17", "Statement": [
        {"Effect": "Allow", "Principal": {"Service": "eks.amazonaws.com"}, "Action": "sts:AssumeRole"}]}
    role = iam.create_role(RoleName="shop", AssumeRolePolicyDocument=json.dumps(trust))["Role"]["Arn"]
    iam.attach_role_policy(RoleName="shop", PolicyArn="arn:aws:iam::aws:policy/AmazonEKSClusterPolicy")
    eks.create_cluster(name="shop", roleArn=role, resourcesVpcConfig={"subnetIds": subnets})
    iam.create_instance_profile(InstanceProfileName="bare")
    eks.create_nodegroup(clusterName="shop", nodegroupName="moto", nodeRole=role, subnets=subnets,
        instanceTypes=["m4.large"], diskSize=40, labels={"kind": "app"}, tags={"team": "shop"},
        scalingConfig={"minSize": 0, "maxSize": 3, "desiredSize": 0})
"#};

const GROUP: &str = indoc! {r#"
    import boto3, json
    group = boto3.client("eks").describe_nodegroup(clusterName="shop", nodegroupName="added")
    print(json.dumps(group["nodegroup"], default=str))
"#};

#[test]
fn moto_understands_refit_and_refit_understands_moto() {
    let (cluster, moto) = (elastic_cluster!(), Moto::start().unwrap());
    moto.python(ACCOUNT);
    let refit = |arguments: &str| {
        Running::start_with(
            &moto.env(),
            cluster.kubeconfig(),
            &format!("{arguments} --eks shop"),
            "",
        )
        .finish()
    };

    let pool = refit("pool list -o json").exits(0).json()["pools"][0].take();
    assert_eq!(
        (&pool["size"], &pool["bounds"], &pool["labels"]),
        (&json!("m4.large"), &json!({"min": 0, "max": 3}), &json!({"kind": "app"}))
    );

    let added = refit(
        "pool add added --size m5.xlarge --min 0 --max 2 --taints kind=batch:NoSchedule --yes -o json",
    );
    assert_eq!(added.exits(0).json()["changes"][0]["to"]["allocatableCpu"], "3920m");
    refit("pool scale added --min 0 --max 5 --yes").exits(0);
    let group: Value = serde_json::from_str(&moto.python(GROUP)).unwrap();
    assert_eq!(
        (&group["instanceTypes"], &group["diskSize"], &group["tags"]["team"]),
        (&json!(["m5.xlarge"]), &json!(40), &json!("shop"))
    );
    assert_eq!(
        (&group["scalingConfig"]["maxSize"], &group["taints"][0]["effect"]),
        (&json!(5), &json!("NO_SCHEDULE"))
    );
    refit("pool delete added --yes").exits(0);
    assert!(!refit("pool list").exits(0).stdout.contains("added"));
}

/// moto knows nothing of Auto Mode, so the stand-in speaks for EKS, and moto for IAM.
struct InAutoMode;

impl Interceptor for InAutoMode {
    fn before(&self, request: &Exchange) -> Option<Reply> {
        let cluster = json!({"roleArn": "arn:aws:iam::123456789012:role/shop", "computeConfig": {"enabled": true}});
        (request.path.matches('/').count() == 2)
            .then(|| Reply { status: 200, body: json!({"cluster": cluster}) })
    }
}

fn add_node_class(api: &Api) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "metadata": {"name": "nodeclasses.eks.amazonaws.com"},
        "spec": {
            "group": "eks.amazonaws.com",
            "scope": "Cluster",
            "names": {"kind": "NodeClass", "plural": "nodeclasses"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
    let condition = json!({"type": "InstanceProfileReady", "status": "False", "message": "it cannot be tagged"});
    let class = json!({
        "apiVersion": "eks.amazonaws.com/v1",
        "kind": "NodeClass",
        "metadata": {"name": "default"},
        "spec": {"role": "nodes"},
        "status": {"instanceProfile": "bare", "conditions": [condition]},
    });
    eventually("the NodeClass", TIMEOUT, || {
        matches!(
            api.send(
                "POST",
                "/apis/eks.amazonaws.com/v1/nodeclasses",
                "application/json",
                Some(&class)
            ),
            Ok((201, _))
        )
        .then_some(())
    });
}

#[test]
fn doctor_prints_the_fixes_for_auto_mode_and_they_work() {
    let (cluster, moto) = (elastic_cluster!(), Moto::start().unwrap());
    moto.python(ACCOUNT);
    add_node_class(cluster.api());
    let fixture = PoolFixture::new(&cluster, Provider::Eks, 0);
    fixture.cloud.intercept(Arc::new(InAutoMode));
    let mut variables = fixture.cloud.env();
    let doctor = |variables: &[_]| {
        let run = Running::start_with(
            variables,
            cluster.kubeconfig(),
            &format!("doctor -o json {}", fixture.cloud.flag()),
            "",
        )
        .finish();
        let checks = run.exits(3).json()["checks"].as_array().unwrap().clone();
        checks
            .into_iter()
            .map(|check| (check["code"].as_str().unwrap().to_owned(), check))
            .collect::<BTreeMap<_, _>>()
    };
    assert_eq!(doctor(&variables)["TagSession"]["status"], "unknown", "the stand-in denies IAM");

    variables.push(("AWS_ENDPOINT_URL_IAM".to_owned(), moto.env().remove(0).1));
    let checks = doctor(&variables);
    let fix = |code: &str| {
        assert_eq!(checks[code]["status"], "error", "{}", checks[code]);
        checks[code]["fix"].as_str().unwrap()
    };
    assert!(
        fix("ClusterPolicies").contains("policy/AmazonEKSComputePolicy")
            && !fix("ClusterPolicies").contains("EKSClusterPolicy")
    );
    assert!(fix("InstanceProfile").contains("--instance-profile-name bare --role-name nodes"));
    assert!(fix("NodeClass").contains("trust policy") && !checks.contains_key("Launches"));

    let (_, document) = fix("TagSession").split_once("--policy-document ").unwrap();
    moto.python(&format!("import boto3; boto3.client('iam').update_assume_role_policy(RoleName='shop', PolicyDocument={document})"));
    assert_eq!(doctor(&variables)["TagSession"]["status"], "ok");
}
