//! A Helm release as an Argo CD Application or a Flux HelmRelease declares it.

use std::path::{Path, PathBuf};

use refit_files::{YamlFile, yaml_text};
use refit_model::ObjectRef;
use refit_model::manifest::{FieldPath, Segment};
use refit_model::source_edit::SourceEdit;
use serde_json::Value;

use super::chart::{ChartReference, ReleaseName};
use super::read_layers;
use super::values::{Values, parse_key, parse_value};
use crate::rendered::Rendered;
use crate::{Destination, Error, json};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tool {
    ArgoCd,
    Flux,
}

fn tool_of(object: &Value) -> Option<Tool> {
    match (object["apiVersion"].as_str()?.split('/').next()?, object["kind"].as_str()?) {
        ("argoproj.io", "Application") => Some(Tool::ArgoCd),
        ("helm.toolkit.fluxcd.io", "HelmRelease") => Some(Tool::Flux),
        _ => None,
    }
}

pub(crate) fn is_release(object: &Value) -> bool {
    tool_of(object).is_some()
}

pub(super) struct Declaration<'a> {
    tool: Tool,
    pub object: &'a Value,
    /// One of an Application's sources, or a HelmRelease's spec.
    source: &'a Value,
    /// The path of the map that holds the values and the release's name.
    settings: FieldPath,
}

impl<'a> Declaration<'a> {
    pub(super) fn all_in(object: &'a Value, to: &Destination) -> Vec<Self> {
        let Some(tool) = tool_of(object) else { return Vec::new() };
        let spec = FieldPath::default().keys(&["spec"]);
        if tool == Tool::Flux {
            return vec![Self { tool, object, source: &object["spec"], settings: spec }];
        }
        let paths = match json::list(&object["spec"]["sources"]).len() {
            0 => vec![spec.keys(&["source"])],
            count => (0..count)
                .map(|it| spec.clone().keys(&["sources"]).item(Segment::Index(it)))
                .collect(),
        };
        let is_only = paths.len() == 1;
        let sources = paths.into_iter().map(|path| Self {
            tool,
            object,
            source: json::get(object, &path),
            settings: path.keys(&["helm"]),
        });
        let is_helm = |it: &Self| {
            ["chart", "helm"].iter().any(|key| it.source.get(key).is_some())
                || (is_only && to.chart.is_some())
                || chart_in_repository(to, &it.source["path"]).is_some()
        };
        sources.filter(is_helm).collect()
    }

    fn settings(&self) -> &'a Value {
        json::get(self.object, &self.settings)
    }

    fn name(&self) -> String {
        let own = ObjectRef::of(self.object).name;
        match (self.settings()["releaseName"].as_str(), self.source["targetNamespace"].as_str()) {
            (Some(name), _) => name.to_owned(),
            (None, Some(namespace)) => format!("{namespace}-{own}"),
            (None, None) => own,
        }
    }

    fn namespace(&self) -> Option<&'a str> {
        let Self { object, source, .. } = self;
        match self.tool {
            Tool::ArgoCd => object["spec"]["destination"]["namespace"].as_str(),
            Tool::Flux => {
                source["targetNamespace"].as_str().or(object["metadata"]["namespace"].as_str())
            }
        }
    }

    pub(super) fn release_name(&self, edit: &SourceEdit) -> ReleaseName {
        let namespace = self.namespace().unwrap_or(&edit.release.namespace).to_owned();
        ReleaseName { name: self.name(), namespace }
    }

    /// Whether the live object's labels lead here.
    pub(super) fn is_named_by(&self, edit: &SourceEdit) -> bool {
        let names = [self.name(), ObjectRef::of(self.object).name];
        names.iter().any(|name| edit.release.names.contains(name))
            && self.namespace().is_none_or(|it| it == edit.release.namespace)
    }

    /// Whether it is worth rendering, as one of `count`, for an object whose labels lead nowhere.
    pub(super) fn may_hold(&self, edit: &SourceEdit, count: usize) -> bool {
        count == 1
            || edit.object.name.starts_with(&self.name())
            || edit.release.names.contains(&self.name())
    }

    /// `None` for a chart in Git, whose revision is a branch.
    pub(super) fn chart_version(&self) -> Option<String> {
        let version = match self.tool {
            Tool::ArgoCd => self.source.get("chart").map(|_| &self.source["targetRevision"])?,
            Tool::Flux => &self.source["chart"]["spec"]["version"],
        };
        version.as_str().map(str::to_owned)
    }

    pub(super) fn chart(
        &self,
        others: &Rendered,
        to: &Destination,
    ) -> Result<ChartReference, Error> {
        let flux = &self.source["chart"]["spec"];
        let (path, name, url) = match self.tool {
            Tool::ArgoCd => (&self.source["path"], &self.source["chart"], &self.source["repoURL"]),
            Tool::Flux if flux["sourceRef"]["kind"] == "GitRepository" => {
                (&flux["chart"], &Value::Null, &Value::Null)
            }
            Tool::Flux => (
                &Value::Null,
                &flux["chart"],
                &self.referent(others, &flux["sourceRef"])["spec"]["url"],
            ),
        };
        let version = to.chart_version.clone().or(self.chart_version());
        let remote = name.as_str().zip(url.as_str()).map(|(name, url)| {
            // Argo CD writes the address of an OCI registry with no scheme.
            match url.strip_prefix("oci://").or((!url.contains("://")).then_some(url)) {
                Some(registry) => {
                    (format!("oci://{}/{name}", registry.trim_end_matches('/')), None)
                }
                None => (name.to_owned(), Some(url.to_owned())),
            }
        });
        let local = || chart_in_repository(to, path).map(|it| (it.display().to_string(), None));
        let (name, repository) =
            remote.or_else(local).ok_or(Error::NoChart { release: ObjectRef::of(self.object) })?;
        Ok(ChartReference { name, repository, version })
    }

    /// The object that a Flux reference names. Null if the source does not hold it.
    fn referent<'o>(&self, others: &'o Rendered, reference: &Value) -> &'o Value {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let namespace = reference.get("namespace").unwrap_or(&self.object["metadata"]["namespace"]);
        let name = ObjectRef {
            kind: text(&reference["kind"]),
            namespace: text(namespace),
            name: text(&reference["name"]),
        };
        others.matching(&name).next().unwrap_or(&Value::Null)
    }

    /// `--values` stands in for all the values that are not inline.
    pub(super) fn values(
        &self,
        others: &Rendered,
        to: &Destination,
        chart: &Path,
    ) -> Result<Values, Error> {
        let settings = self.settings();
        let below = match self.tool {
            _ if !to.values.is_empty() => read_layers(&to.values)?,
            Tool::ArgoCd => read_layers(&self.value_files(to, chart)?)?,
            Tool::Flux => self.values_from(others)?,
        };
        let own = match json::get(self.object, &self.inline_path()) {
            Value::String(text) => yaml_text::parse(text)
                .ok_or_else(|| self.uneditable())?
                .into_iter()
                .next()
                .unwrap_or_default(),
            values => values.clone(),
        };
        let parameter = |parameter: &Value| {
            let value = match parameter["value"].as_str() {
                Some(text) if parameter["forceString"] != true => parse_value(text),
                _ => parameter["value"].clone(),
            };
            (parse_key(parameter["name"].as_str().unwrap_or_default()), value)
        };
        let parameters = json::list(&settings["parameters"]).iter().map(parameter).collect();
        Ok(Values { below, own, above: Vec::new(), parameters, locked: self.locked_keys(chart) })
    }

    /// Argo CD ignores `values` where there is a `valuesObject`.
    fn inline_path(&self) -> FieldPath {
        let has = |key: &str| !self.settings()[key].is_null();
        let is_object = self.tool == Tool::ArgoCd && (has("valuesObject") || !has("values"));
        self.settings.clone().keys(&[if is_object { "valuesObject" } else { "values" }])
    }

    fn value_files(&self, to: &Destination, chart: &Path) -> Result<Vec<PathBuf>, Error> {
        let mut files = Vec::new();
        for name in json::list(&self.settings()["valueFiles"]).iter().filter_map(Value::as_str) {
            // Both `$source/` and `/` stand for the top of a repository.
            let file = match name.split_once('/').filter(|_| name.starts_with(['$', '/'])) {
                Some((_, path)) => crate::repository_of(&to.path).map(|top| top.join(path)),
                None => Some(chart.join(name)),
            };
            match file.filter(|file| file.is_file()) {
                Some(file) => files.push(file),
                None if self.settings()["ignoreMissingValueFiles"] == true => {}
                None => return Err(self.no_values(refit_model::redact::message(name))),
            }
        }
        Ok(files)
    }

    fn values_from(&self, others: &Rendered) -> Result<Vec<Value>, Error> {
        let mut layers = Vec::new();
        for entry in
            json::list(&self.source["valuesFrom"]).iter().filter(|it| it["targetPath"].is_null())
        {
            let (object, key) = (
                self.referent(others, entry),
                entry["valuesKey"].as_str().unwrap_or("values.yaml"),
            );
            let data = if entry["kind"] == "Secret" { "stringData" } else { "data" };
            let text = object[data][key].as_str().filter(|_| object["sops"].is_null());
            match text.and_then(yaml_text::parse) {
                Some(documents) => layers.extend(documents),
                None if entry["optional"] == true && object.is_null() => {}
                None => {
                    let [kind, name] =
                        ["kind", "name"].map(|key| entry[key].as_str().unwrap_or_default());
                    return Err(self.no_values(format!("{kind} {name}")));
                }
            }
        }
        Ok(layers)
    }

    /// Flux's `targetPath`, Argo CD's file parameters and its `.argocd-source` files all override the
    /// values that are inline.
    fn locked_keys(&self, chart: &Path) -> Vec<FieldPath> {
        let own_file = format!(".argocd-source-{}.yaml", ObjectRef::of(self.object).name);
        let files =
            [".argocd-source.yaml", &own_file].map(|name| YamlFile::open(&chart.join(name)).ok());
        let overrides = files
            .iter()
            .flatten()
            .flat_map(YamlFile::documents)
            .filter(|_| self.tool == Tool::ArgoCd);
        let parameters = overrides.flat_map(|it| json::list(&it["helm"]["parameters"]));
        let names =
            parameters.chain(json::list(&self.settings()["fileParameters"])).map(|it| &it["name"]);
        let targets =
            json::list(&self.source["valuesFrom"]).iter().map(|entry| &entry["targetPath"]);
        names.chain(targets).filter_map(Value::as_str).map(parse_key).collect()
    }

    /// They are not rendered here, so one that mentions a field may have the last word on it.
    pub(super) fn check_post_renderers(&self, edits: &[&SourceEdit]) -> Result<(), Error> {
        let text = self.source["postRenderers"].to_string();
        match edits
            .iter()
            .find(|edit| text.contains(json::last_key(edit.path.segments())) && text != "null")
        {
            Some(edit) => Err(Error::PostRenderer {
                release: ObjectRef::of(self.object),
                field: format!("{} of {}", edit.path, edit.object),
            }),
            None => Ok(()),
        }
    }

    /// The object, with the values that differ from `old` put where they stand.
    pub(super) fn with_values(&self, old: &Values, new: &Values) -> Result<Value, Error> {
        let (mut object, path) = (self.object.clone(), self.inline_path());
        if new.own != old.own {
            let inline = match json::get(self.object, &path) {
                Value::String(text) => yaml_text::rewrite(text, std::slice::from_ref(&new.own))
                    .ok_or_else(|| self.uneditable())?
                    .into(),
                _ => new.own.clone(),
            };
            json::set(&mut object, &path, inline);
        }
        for (index, (old, (_, new))) in old.parameters.iter().zip(&new.parameters).enumerate() {
            if old.1 != *new {
                let path = self.settings.clone().keys(&["parameters"]).item(Segment::Index(index));
                let text = new.as_str().map_or_else(|| new.to_string(), str::to_owned);
                json::set(&mut object, &path.keys(&["value"]), text.into());
            }
        }
        Ok(object)
    }

    fn uneditable(&self) -> Error {
        Error::Embedded { place: ObjectRef::of(self.object).to_string() }
    }

    fn no_values(&self, from: String) -> Error {
        Error::NoValues { release: ObjectRef::of(self.object), from }
    }
}

/// The chart at `path` in the checkout that holds the file to edit.
fn chart_in_repository(to: &Destination, path: &Value) -> Option<PathBuf> {
    let folder = crate::repository_of(&to.path)?.join(path.as_str()?.trim_start_matches('/'));
    folder.join("Chart.yaml").is_file().then_some(folder)
}
