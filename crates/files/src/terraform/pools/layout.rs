//! What each resource, module and config file calls a pool's settings.

/// Each key is a path from the pool's own block or object, parted by dots.
pub(crate) struct Layout {
    pub name: &'static str,
    pub size: &'static str,
    /// The size is a list of instance types.
    pub lists_sizes: bool,
    pub count: Count,
    pub autoscaling: Autoscaling,
    pub bounds: [&'static str; 2],
    /// GKE's other form of the bounds. Where there is one, `count` and `bounds` are per zone.
    pub total_bounds: Option<[&'static str; 2]>,
    /// The count at creation, of which a change replaces the pool.
    pub initial_count: Option<&'static str>,
    pub disk: &'static str,
    pub disk_type: Option<&'static str>,
    pub ami_type: Option<&'static str>,
    /// The launch template's id, name and version.
    pub template: Option<[&'static str; 3]>,
}

#[derive(Clone, Copy)]
pub(crate) enum Count {
    /// Needed unless the pool autoscales.
    Usual(&'static str),
    Optional(&'static str),
    /// The module tells Terraform to ignore it.
    Ignored,
}

pub(crate) enum Autoscaling {
    Always,
    /// The names that the switch has had, and its default.
    Switch(&'static [&'static str], bool),
    /// On if there is such a block.
    Block(&'static str),
}

pub(crate) const AZURERM: Layout = Layout {
    name: "name",
    size: "vm_size",
    lists_sizes: false,
    count: Count::Usual("node_count"),
    autoscaling: Autoscaling::Switch(&["auto_scaling_enabled", "enable_auto_scaling"], false),
    bounds: ["min_count", "max_count"],
    total_bounds: None,
    initial_count: None,
    disk: "os_disk_size_gb",
    disk_type: Some("os_disk_type"),
    ami_type: None,
    template: None,
};

/// The default pool of Azure/aks.
pub(super) const AKS_MODULE_AGENTS: Layout = Layout {
    name: "agents_pool_name",
    size: "agents_size",
    count: Count::Usual("agents_count"),
    bounds: ["agents_min_count", "agents_max_count"],
    ..AZURERM
};

/// Azure's verified module, since it moved to azapi.
pub(super) const AZAPI_MODULE: Layout = Layout { count: Count::Usual("count_of"), ..AZURERM };

pub(crate) const AWS: Layout = Layout {
    name: "node_group_name",
    size: "instance_types",
    lists_sizes: true,
    count: Count::Usual("scaling_config.0.desired_size"),
    autoscaling: Autoscaling::Always,
    bounds: ["scaling_config.0.min_size", "scaling_config.0.max_size"],
    total_bounds: None,
    initial_count: None,
    disk: "disk_size",
    disk_type: None,
    ami_type: Some("ami_type"),
    template: Some(["launch_template.0.id", "launch_template.0.name", "launch_template.0.version"]),
};

pub(super) const EKS_MODULE: Layout = Layout {
    name: "name",
    count: Count::Ignored,
    bounds: ["min_size", "max_size"],
    template: Some(["launch_template_id", "launch_template_id", "launch_template_version"]),
    ..AWS
};

/// eksctl chooses the AMI type from the instance type.
pub(super) const EKSCTL: Layout = Layout {
    name: "name",
    size: "instanceTypes",
    count: Count::Optional("desiredCapacity"),
    bounds: ["minSize", "maxSize"],
    disk: "volumeSize",
    ami_type: None,
    template: Some(["launchTemplate.id", "launchTemplate.id", "launchTemplate.version"]),
    ..AWS
};

pub(super) const EKSCTL_ONE_TYPE: Layout =
    Layout { size: "instanceType", lists_sizes: false, ..EKSCTL };

pub(crate) const GOOGLE: Layout = Layout {
    name: "name",
    size: "node_config.0.machine_type",
    lists_sizes: false,
    count: Count::Optional("node_count"),
    autoscaling: Autoscaling::Block("autoscaling"),
    bounds: ["autoscaling.0.min_node_count", "autoscaling.0.max_node_count"],
    total_bounds: Some([
        "autoscaling.0.total_min_node_count",
        "autoscaling.0.total_max_node_count",
    ]),
    initial_count: Some("initial_node_count"),
    disk: "node_config.0.disk_size_gb",
    disk_type: Some("node_config.0.disk_type"),
    ami_type: None,
    template: None,
};

/// The module tells Terraform to ignore `initial_node_count`.
pub(super) const GKE_MODULE: Layout = Layout {
    size: "machine_type",
    count: Count::Usual("node_count"),
    autoscaling: Autoscaling::Switch(&["autoscaling"], true),
    bounds: ["min_count", "max_count"],
    total_bounds: Some(["total_min_count", "total_max_count"]),
    initial_count: None,
    disk: "disk_size_gb",
    disk_type: Some("disk_type"),
    ..GOOGLE
};
