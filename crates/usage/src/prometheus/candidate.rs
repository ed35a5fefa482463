//! Tells a Service that answers queries from the many others of a monitoring stack.

use refit_model::objects::Meta;
use serde::Deserialize;

use super::Service;

/// Where monitoring stacks are installed.
pub(super) const USUAL_NAMESPACES: [&str; 4] =
    ["monitoring", "prometheus", "observability", "openshift-monitoring"];

/// These often carry the labels of the chart that they came with.
const OTHER_PARTS: [&str; 11] = [
    "adapter",
    "agent",
    "alertmanager",
    "exporter",
    "grafana",
    "grpc",
    "kubelet",
    "pushgateway",
    "ruler",
    "scheduler",
    "sidecar",
];
const QUERY_PORT_NAMES: [&str; 5] = ["web", "http-web", "http", "http-metrics", "https"];
const QUERY_PORTS: [u16; 6] = [9090, 10902, 8428, 8429, 8481, 80];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ServiceObject {
    metadata: Meta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "clusterIP")]
    cluster_ip: String,
    ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    name: String,
    port: u16,
    app_protocol: String,
}

/// The likeliest sorts first.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Candidate {
    is_elsewhere: bool,
    store: Store,
    is_headless: bool,
    pub service: Service,
}

/// Those that tend to hold only this cluster come first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Store {
    Prometheus,
    VictoriaMetrics,
    VictoriaMetricsCluster,
    Thanos,
    Mimir,
}

impl ServiceObject {
    pub(super) fn candidate(&self, tenant: Option<&str>) -> Option<Candidate> {
        let (store, (port, is_https)) = (self.store()?, self.query_port()?);
        let prefix = match store {
            Store::Mimir => "/prometheus".to_owned(),
            Store::VictoriaMetricsCluster => {
                format!("/select/{}/prometheus", tenant.unwrap_or("0"))
            }
            _ => String::new(),
        };
        let (namespace, name) = (self.metadata.namespace.clone(), self.metadata.name.clone());
        Some(Candidate {
            is_elsewhere: !USUAL_NAMESPACES.contains(&namespace.as_str()),
            store,
            is_headless: self.spec.cluster_ip == "None",
            service: Service { namespace, name, port: port.to_string(), is_https, prefix },
        })
    }

    /// And whether it speaks TLS.
    pub(super) fn query_port(&self) -> Option<(u16, bool)> {
        let ports = self.spec.ports.iter().filter(|port| !port.name.contains("grpc"));
        let port = ports.min_by_key(|port| {
            (!QUERY_PORT_NAMES.contains(&port.name.as_str()), !QUERY_PORTS.contains(&port.port))
        })?;
        let is_https = port.name.starts_with("https") || port.app_protocol == "https";
        Some((port.port, is_https || port.port == 443))
    }

    fn store(&self) -> Option<Store> {
        let label = |keys: [&str; 2]| keys.map(|key| self.metadata.label(key).unwrap_or_default());
        let [app, old_app] = label(["app.kubernetes.io/name", "app"]);
        let components = label(["app.kubernetes.io/component", "component"]);
        let name = self.metadata.name.as_str();
        let mut words = components.into_iter().chain([name]).flat_map(|text| text.split('-'));
        if words.any(|word| OTHER_PARTS.contains(&word)) {
            return None;
        }
        let is = |wanted: &[&str]| [app, old_app, name].iter().any(|it| wanted.contains(it));
        let has_role = |wanted: &[&str]| components.iter().any(|it| wanted.contains(it));
        let is_prometheus = is(&["prometheus", "prometheus-server", "prometheus-operated"])
            || old_app.ends_with("-prometheus")
            || (app == "kube-prometheus" && has_role(&["prometheus"]));
        let is_server = components == ["", ""] || has_role(&["server", "prometheus", "core"]);
        if is_prometheus && is_server && !name.contains("thanos") {
            Some(Store::Prometheus)
        } else if is(&["vmsingle", "victoria-metrics-single"]) {
            Some(Store::VictoriaMetrics)
        } else if is(&["vmselect"]) || has_role(&["vmselect"]) {
            Some(Store::VictoriaMetricsCluster)
        } else if is(&["thanos-query", "thanos-querier"])
            || (is(&["thanos"]) && has_role(&["query"]))
        {
            Some(Store::Thanos)
        } else if is(&["mimir", "cortex"]) && has_role(&["query-frontend"]) {
            Some(Store::Mimir)
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;

    /// From `NAMESPACE/NAME LABELS PORTS`, where `~` stands for `app.kubernetes.io/`.
    fn candidate(line: &str) -> Option<Candidate> {
        let line = line.replace('~', "app.kubernetes.io/");
        let [object, labels, ports] = line.split(' ').collect::<Vec<_>>()[..] else { panic!() };
        let (namespace, name) = object.split_once('/').unwrap();
        let labels: BTreeMap<_, _> =
            labels.split(',').filter_map(|it| it.split_once('=')).collect();
        let ports = ports.split(',').filter_map(|it| it.split_once('='));
        let ports =
            ports.map(|(name, port)| json!({"name": name, "port": port.parse::<u16>().unwrap()}));
        let address = if name.ends_with("operated") { "None" } else { "10.0.0.1" };
        let service = json!({
            "metadata": {"namespace": namespace, "name": name, "labels": labels},
            "spec": {"clusterIP": address, "ports": ports.collect::<Vec<_>>()},
        });
        serde_json::from_value::<ServiceObject>(service).unwrap().candidate(None)
    }

    #[test]
    fn stores_are_known_by_their_charts_labels_and_the_likeliest_comes_first() {
        let mut found = [
            "team/prometheus - =9090",
            "monitoring/mimir-query-frontend ~name=mimir,~component=query-frontend grpc=9095,http-metrics=8080",
            "monitoring/thanos-query ~name=thanos,~component=query grpc=10901,http=9090",
            "monitoring/vmselect-a ~name=vmselect http=8481",
            "monitoring/vmsingle-a ~name=vmsingle http=8429",
            "monitoring/prometheus-operated operated-prometheus=true web=9090",
            "monitoring/stack-prometheus app=kube-prometheus-stack-prometheus reloader-web=8080,http-web=9090",
            "monitoring/a-prometheus-server ~name=prometheus,~component=server https=443",
        ]
        .map(|line| candidate(line).expect(line));
        found.sort();
        assert_eq!(
            found.map(|it| it.service.to_string()),
            [
                "monitoring/https:a-prometheus-server:443",
                "monitoring/stack-prometheus:9090",
                "monitoring/prometheus-operated:9090",
                "monitoring/vmsingle-a:8429",
                "monitoring/vmselect-a:8481/select/0/prometheus",
                "monitoring/thanos-query:9090",
                "monitoring/mimir-query-frontend:8080/prometheus",
                "team/prometheus:9090",
            ]
        );
    }

    #[test]
    fn the_rest_of_a_monitoring_stack_is_not_asked() {
        for line in [
            "m/prometheus-alertmanager app=prometheus,component=alertmanager http=80",
            "m/prometheus-node-exporter app=prometheus metrics=9100",
            "m/prometheus-kube-state-metrics app=prometheus,component=kube-state-metrics http=8080",
            "m/prometheus-agent ~name=prometheus web=9090",
            "m/prometheus-operator ~name=prometheus-operator https=443",
            "m/stack-operator app=kube-prometheus-stack-operator https=443",
            "m/prometheus-thanos ~name=prometheus http=10902",
            "m/thanos-store ~name=thanos,~component=storegateway http=9090",
            "m/mimir-ingester ~name=mimir,~component=ingester http-metrics=8080",
            "m/loki-query-frontend ~name=loki,~component=query-frontend http-metrics=3100",
            "m/vmagent-a ~name=vmagent http=8429",
            "shop/web app=web http=80",
        ] {
            assert_eq!(candidate(line), None, "{line}");
        }
    }
}
