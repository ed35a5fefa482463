//! A chart on disk, and `helm template`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use refit_model::{ObjectRef, redact, words};
use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;
use tempfile::TempDir;

use crate::rendered::Rendered;
use crate::{Destination, Error, program, scratch};

/// Helm renders templates in reverse order, so this one sees what the others add to `.Values`.
const VALUES_TEMPLATE: &str = "templates/0-refit-values.yaml";
const VALUES_KIND: &str = "RefitValues";

static VALUES_REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\.Values\)?((\.\w+\)?)+)"));
static TEMPLATE_LINE: LazyLock<Regex> = LazyLock::new(|| pattern(r"templates/[\w./-]+(:\d+)?"));

fn pattern(text: &str) -> Regex {
    RegexBuilder::new(text).unicode(false).build().expect("the pattern is valid")
}

pub(super) struct ChartReference {
    /// A folder, an archive, or what `helm pull` takes.
    pub name: String,
    pub repository: Option<String>,
    pub version: Option<String>,
}

pub(super) struct Chart<'a> {
    destination: &'a Destination,
    name: String,
    /// As it is deployed.
    pub folder: PathBuf,
    /// For markers: it has no schemas to refuse them, and prints its values.
    probe: PathBuf,
    /// The text of its templates and of its subcharts'.
    templates: String,
    _scratch: TempDir,
}

/// What `helm template` is told besides the values.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ReleaseName {
    pub name: String,
    pub namespace: String,
}

impl<'a> Chart<'a> {
    pub(super) fn open(
        chart: &ChartReference,
        destination: &'a Destination,
    ) -> Result<Self, Error> {
        let scratch = scratch::folder()?;
        let (fetched, probe) = (scratch.path().join("fetched"), scratch.path().join("probe"));
        let local = Some(Path::new(&chart.name)).filter(|_| chart.repository.is_none());
        let folder = match local {
            Some(folder) if folder.is_dir() => folder.to_owned(),
            Some(archive) if archive.is_file() => unpack(archive, &fetched)?,
            _ => pull(chart, &fetched, destination)?,
        };
        let description = folder.join("Chart.yaml");
        description.metadata().map_err(Error::io(description))?;
        for file in scratch::files_below(&folder).map_err(Error::io(&folder))? {
            scratch::copy(&file, &probe.join(file.strip_prefix(&folder).unwrap_or(&file)))?;
        }
        let templates = prepare_for_markers(&probe)?;
        let printer = format!("kind: {VALUES_KIND}\nvalues: {{{{ toJson .Values | quote }}}}\n");
        scratch::write(&probe.join(VALUES_TEMPLATE), printer)?;
        Ok(Self {
            destination,
            name: chart.name.clone(),
            folder,
            probe,
            templates,
            _scratch: scratch,
        })
    }

    /// The keys that follow `.Values` in a template, as written there.
    pub(super) fn references(&self) -> BTreeSet<Vec<String>> {
        let paths = VALUES_REFERENCE.captures_iter(self.templates.as_bytes()).map(|found| {
            let path = String::from_utf8_lossy(&found[1]).replace(')', "");
            path.split('.').skip(1).map(str::to_owned).collect()
        });
        paths.collect()
    }

    pub(super) fn render(&self, release: &ReleaseName, values: &Value) -> Result<Rendered, Error> {
        self.template(&self.folder, release, values)
    }

    /// Also returns all the values that the templates see: defaults, subcharts' and the user's.
    pub(super) fn probe(
        &self,
        release: &ReleaseName,
        values: &Value,
    ) -> Result<(Rendered, Value), Error> {
        let mut rendered = self.template(&self.probe, release, values)?;
        let printer =
            ObjectRef { kind: VALUES_KIND.into(), namespace: String::new(), name: String::new() };
        let printed = rendered.take(&printer);
        let all = printed["values"].as_str().and_then(|text| serde_json::from_str(text).ok());
        Ok((rendered, all.unwrap_or_else(|| values.clone())))
    }

    fn template(
        &self,
        folder: &Path,
        release: &ReleaseName,
        values: &Value,
    ) -> Result<Rendered, Error> {
        let Destination { programs, kube_version, api_versions, path, .. } = self.destination;
        let mut command = Command::new(&programs.helm);
        command.args(["template", "--skip-tests", "--values=-"]);
        command.args(
            Some(&release.namespace)
                .filter(|it| !it.is_empty())
                .map(|it| format!("--namespace={it}")),
        );
        command.args(kube_version.iter().map(|version| format!("--kube-version={version}")));
        command.args(api_versions.iter().map(|version| format!("--api-versions={version}")));
        let output =
            program::run(command.args(["--", &release.name]).arg(folder), &values.to_string())?;
        if output.status.success() {
            return Rendered::parse(&path.display().to_string(), &output.stdout);
        }
        let [name, chart] = [&release.name, &self.name].map(|word| words::shell_word(word));
        let detail = self.explain(&String::from_utf8_lossy(&output.stderr));
        Err(Error::Failed { command: format!("helm template {name} {chart}"), detail })
    }

    /// Helm's message may quote values, so only the place and the chart's own words are passed on.
    fn explain(&self, message: &str) -> String {
        if message.contains("missing in charts/ directory") {
            return format!(
                "; run `helm dependency build {}` first",
                words::shell_word(&self.name)
            );
        }
        let line = TEMPLATE_LINE.find(message.as_bytes());
        let line = line.map(|found| format!(" at {}", &message[found.range()])).unwrap_or_default();
        let own_words = message
            .lines()
            .find_map(|line| line.split_once("execution error at ")?.1.split_once("): "));
        match own_words.filter(|(_, words)| !words.is_empty() && self.templates.contains(words)) {
            Some((_, words)) => format!("{line}: {words}; give any other values with --values"),
            None if message.contains("schema") && line.is_empty() => {
                ", as the values do not meet the chart's schema".to_owned()
            }
            None => format!(
                "{line}; run it with your values to see why, as its message may quote secrets"
            ),
        }
    }
}

fn pull(chart: &ChartReference, into: &Path, destination: &Destination) -> Result<PathBuf, Error> {
    let mut command = Command::new(&destination.programs.helm);
    command.args(["pull", "--untar", "--untardir"]).arg(into);
    command.args(chart.repository.iter().map(|url| format!("--repo={url}")));
    command.args(chart.version.iter().map(|version| format!("--version={version}")));
    let output = program::run(command.args(["--", &chart.name]), "")?;
    let failure = || {
        let message = String::from_utf8_lossy(&output.stderr);
        let message = message.lines().rfind(|line| line.starts_with("Error: ")).unwrap_or_default();
        let message = redact::message(message.trim_start_matches("Error: "));
        Error::Failed {
            command: redact::message(&format!("helm pull {}", words::shell_word(&chart.name))),
            detail: format!(": {message}; --chart also takes a folder or an archive"),
        }
    };
    chart_in(into).filter(|_| output.status.success()).ok_or_else(failure)
}

fn unpack(archive: &Path, into: &Path) -> Result<PathBuf, Error> {
    fs::create_dir_all(into).map_err(Error::io(into))?;
    let output =
        program::run(Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(into), "")?;
    let failure = || Error::io(archive)(std::io::Error::other("is not a packaged chart"));
    chart_in(into).filter(|_| output.status.success()).ok_or_else(failure)
}

fn chart_in(folder: &Path) -> Option<PathBuf> {
    folder.read_dir().ok()?.flatten().map(|it| it.path()).find(|it| it.join("Chart.yaml").is_file())
}

/// Unpacks subcharts and removes schemas. Returns the text of all templates.
fn prepare_for_markers(chart: &Path) -> Result<String, Error> {
    let _ = fs::remove_file(chart.join("values.schema.json"));
    let templates = scratch::files_below(&chart.join("templates")).unwrap_or_default();
    let mut text: String = templates.iter().filter_map(|it| fs::read_to_string(it).ok()).collect();
    let subcharts = chart.join("charts").read_dir().into_iter().flatten().flatten();
    for mut subchart in subcharts.map(|entry| entry.path()).collect::<Vec<_>>() {
        // One that stays packed is still rendered.
        if subchart.extension().is_some_and(|it| it == "tgz")
            && let staging = scratch::folder()?
            && let Ok(unpacked) = unpack(&subchart, staging.path())
            && fs::rename(unpacked, subchart.with_extension("d")).is_ok()
        {
            fs::remove_file(&subchart).map_err(Error::io(&subchart))?;
            subchart.set_extension("d");
        }
        text.push_str(&prepare_for_markers(&subchart)?);
    }
    Ok(text)
}
