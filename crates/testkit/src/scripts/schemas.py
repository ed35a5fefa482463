"""Prints the operations of a cloud that refit calls, as `clouds/schema` reads them.

The vendor's packages must be installed. They are read as data, and never imported.
"""

import ast
import gzip
import json
import re
import sys
import sysconfig
from pathlib import Path

PACKAGES = Path(sysconfig.get_path("purelib"))
operations, shapes = [], {}


def reference(name, describe):
    if name not in shapes:
        shapes[name] = {}  # A shape may contain itself.
        shapes[name] = describe()
    return {"$ref": name}


def record(properties, required=()):
    return {"type": "object", "properties": properties, "requiredProperties": list(required)}


AWS_OPERATIONS = {
    "autoscaling": """AttachLoadBalancerTargetGroups CreateOrUpdateTags DescribeAutoScalingGroups
        DescribeScalingActivities ResumeProcesses SuspendProcesses TerminateInstanceInAutoScalingGroup""",
    "ec2": """CreateLaunchTemplateVersion CreateTags DeleteLaunchTemplateVersions DescribeInstances
        DescribeInstanceTypeOfferings DescribeInstanceTypes DescribeLaunchTemplateVersions
        DescribeSpotPriceHistory DescribeSubnets""",
    "eks": """CreateNodegroup DeleteNodegroup DescribeCluster DescribeNodegroup DescribeUpdate
        ListNodegroups UntagResource UpdateNodegroupConfig""",
    "elbv2": "DescribeTargetHealth",
    "iam": "GetInstanceProfile GetRole ListAttachedRolePolicies ListRolePolicies",
    "pricing": "GetProducts",
    "service-quotas": "GetServiceQuota",
    "sts": "AssumeRoleWithWebIdentity",
    "sso": "GetRoleCredentials",
}
AWS_TYPES = {"long": "integer", "double": "number", "float": "number", "blob": "string", "timestamp": "any"}


def aws_shape(model, name, is_input):
    protocol, shape = model["metadata"]["protocol"], model["shapes"][name]
    is_ec2_form = protocol == "ec2" and is_input

    def wire_name(key, member):
        key = member.get("locationName", key)
        return member.get("queryName", key[0].upper() + key[1:]) if is_ec2_form else key

    def inner(member):
        return aws_shape(model, member["shape"], is_input)

    def describe():
        limits = {key: shape[key] for key in ("min", "max", "enum") if key in shape}
        if name == "InstanceType":
            limits.pop("enum", None)  # Users name these, and only EC2 can say which exist.
        if shape["type"] == "structure":
            body = {key: member for key, member in shape["members"].items() if "location" not in member}
            required = [wire_name(key, body[key]) for key in shape.get("required", []) if key in body]
            return record({wire_name(key, member): inner(member) for key, member in body.items()}, required)
        if shape["type"] == "list":
            item_name = None if is_ec2_form else shape["member"].get("locationName", "member")
            return {"type": "array", "items": inner(shape["member"]), "itemName": item_name, **limits}
        if shape["type"] == "map":
            return {"type": "object", "additionalProperties": inner(shape["value"]), **limits}
        return {"type": AWS_TYPES.get(shape["type"], shape["type"]), **limits}

    return reference(f"{model['metadata']['uid']}/{name}/{is_input}", describe)


def aws_operation(model, name):
    metadata, operation = model["metadata"], model["operations"][name]
    output = aws_shape(model, operation["output"]["shape"], False) if "output" in operation else record({})
    if metadata["protocol"] == "query":
        output = record({f"{name}Result": output, "ResponseMetadata": {}})
    elif metadata["protocol"] == "ec2":
        output = record({**shapes.get(output.get("$ref"), output)["properties"], "requestId": {}, "return": {}})
    members = model["shapes"][operation["input"]["shape"]]["members"].values()
    is_query = metadata["protocol"] in ("query", "ec2")
    return {
        "name": name,
        "method": operation["http"]["method"],
        "path": operation["http"]["requestUri"],
        "query": [member["locationName"] for member in members if member.get("location") == "querystring"],
        "version": metadata["apiVersion"] if is_query else None,
        "target": f"{metadata['targetPrefix']}.{name}" if metadata["protocol"] == "json" else None,
        "is_query": is_query,
        "input": aws_shape(model, operation["input"]["shape"], True),
        "output": output,
    }


def aws():
    for service, names in AWS_OPERATIONS.items():
        newest = max((PACKAGES / "botocore/data" / service).glob("*/service-2.json.gz"))
        model = json.loads(gzip.decompress(newest.read_bytes()))
        operations.extend(aws_operation(model, name) for name in names.split())


# The SDK's request builders, each with the model that it sends and the one that comes back.
AZURE_OPERATIONS = {
    "compute": {"resource_skus_list": (None, ["ResourceSku"]), "usage_list": (None, ["Usage"])},
    "containerservice": {
        "agent_pools_abort_latest_operation": (None, None),
        "agent_pools_create_or_update": ("AgentPool", "AgentPool"),
        "agent_pools_delete": (None, None),
        "agent_pools_delete_machines": ("AgentPoolDeleteMachinesParameter", None),
        "agent_pools_get": (None, "AgentPool"),
        "agent_pools_list": (None, ["AgentPool"]),
        "machines_list": (None, ["Machine"]),
        "managed_clusters_get": (None, "ManagedCluster"),
        "managed_clusters_list": (None, ["ManagedCluster"]),
    },
    "network": {"virtual_networks_list_usage": (None, ["VirtualNetworkUsage"])},
}
PYTHON_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}


class AzurePackage:
    def __init__(self, name):
        folder = PACKAGES / "azure/mgmt" / name
        self.name, self.builders = name, (folder / "operations/_operations.py").read_text()
        self.source = "".join((folder / "models" / file).read_text() for file in ("_models.py", "_enums.py"))

    def model(self, name):
        if name is None:
            return record({})
        if isinstance(name, list):
            return record({"value": {"type": "array", "items": self.model(name[0])}, "nextLink": {"type": "string"}})
        return reference(f"{self.name}/{name}", lambda: self.describe(name))

    def describe(self, name):
        text = re.search(rf"^class {name}\(.*?(?=^class |\Z|^# coding)", self.source, re.S | re.M).group()
        definition = ast.parse(text).body[0]
        bases = [base.id for base in definition.bases]
        if "Enum" in bases:
            values = [line.value.value for line in definition.body if isinstance(line, ast.Assign)]
            return {"type": "string", "enum": values}
        properties = {} if bases == ["_Model"] else self.describe(bases[0])["properties"]
        required = []
        for field in (line for line in definition.body if isinstance(line, ast.AnnAssign)):
            options = {option.arg: ast.literal_eval(option.value) for option in getattr(field.value, "keywords", [])}
            key, is_read_only = options.get("name", field.target.id), options.get("visibility") == ["read"]
            properties[key] = {**self.annotation(field.annotation), "readOnly": is_read_only}
            if not is_read_only and not ast.unparse(field.annotation).startswith("Optional"):
                required.append(key)
        return record(properties, required)

    def annotation(self, node):
        if isinstance(node, ast.Constant):
            return self.model(node.value.removeprefix("_models."))
        if not isinstance(node, ast.Subscript):
            return {"type": PYTHON_TYPES.get(ast.unparse(node), "any")}
        if node.value.id == "Literal":
            return {"type": "string"}
        # The last of a Union is its enumeration, and the last of a dict its values.
        last = self.annotation(node.slice.elts[-1] if isinstance(node.slice, ast.Tuple) else node.slice)
        containers = {"list": {"type": "array", "items": last}, "dict": {"type": "object", "additionalProperties": last}}
        return containers.get(node.value.id, last)

    def operation(self, name, sent, received):
        builder = re.search(rf"^def build_{name}_request\(.*?return HttpRequest.*?\)", self.builders, re.S | re.M).group()
        return {
            "name": name,
            "method": re.search(r'method="(\w+)"', builder)[1],
            "path": re.search(r'_url = \(?\s*"(.*?)"', builder)[1],
            # A `nextLink` may have any parameter. This is the stand-in's.
            "query": [*re.findall(r'_params\["(.*?)"\]', builder), "skipToken"],
            "version": re.search(r'"api-version", "(.*?)"', builder)[1],
            "input": self.model(sent),
            "output": self.model(received),
        }


def azure():
    for name, listed in AZURE_OPERATIONS.items():
        package = AzurePackage(name)
        operations.extend(package.operation(builder, *models) for builder, models in listed.items())


GOOGLE_RESOURCES = {
    "cloudbilling": "services.skus",
    "compute": "instanceGroupManagers machineTypes projects regions subnetworks zoneOperations",
    "container": """projects.locations.clusters projects.locations.clusters.nodePools
        projects.locations.operations""",
}


def google():
    for service, resources in GOOGLE_RESOURCES.items():
        text = (PACKAGES / f"googleapiclient/discovery_cache/documents/{service}.v1.json").read_text()
        # The services use the same names for different shapes.
        document = json.loads(text.replace('"$ref": "', f'"$ref": "{service}/'))

        def describe(shape):
            """Leaves out the prose, and the shapes that these resources never use."""
            kept = {key: shape[key] for key in ("type", "enum", "readOnly") if key in shape}
            if name := shape.get("$ref"):
                return {**kept, **reference(name, lambda: describe(document["schemas"][name.split("/")[1]]))}
            inner = {key: describe(shape[key]) for key in ("items", "additionalProperties") if key in shape}
            properties = {key: describe(value) for key, value in shape.get("properties", {}).items()}
            return {**kept, **inner, "properties": properties}

        for path in resources.split():
            resource = document
            for name in path.split("."):
                resource = resource["resources"][name]
            for method in resource["methods"].values():
                parameters = {**document["parameters"], **method.get("parameters", {})}
                operations.append({
                    "name": method["id"],
                    "method": method["httpMethod"],
                    "path": f"/{document['servicePath']}{method['flatPath']}",
                    "query": [name for name, it in parameters.items() if it["location"] == "query"],
                    "input": describe(method.get("request", record({}))),
                    "output": describe(method.get("response", record({}))),
                })
    # A path with a verb, like `{id}:cancel`, must be tried before the same path without one.
    operations.sort(key=lambda operation: ":" not in operation["path"])


{"aws": aws, "azure": azure, "google": google}[sys.argv[1]]()
json.dump({"operations": operations, "shapes": shapes}, sys.stdout)
