//! What the pages of `--report` share. Each is one file, with no script and no outside resource.

mod file;
pub(crate) mod simulation;

use std::fmt::{self, Display, Write};
use std::path::Path;

use jiff::Timestamp;
use refit_client::Api;
use refit_model::Version;

pub(crate) use self::file::ReportFile;

/// A longer list starts folded.
pub(super) const OPEN_ROWS: usize = 20;

const STYLE: &str = include_str!("page.css");
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";

/// What a reader needs who was not there when the report was made.
pub(crate) struct Occasion {
    /// A sentence.
    question: String,
    /// The kubeconfig context, or the snapshot.
    cluster: String,
    time: Timestamp,
}

impl Occasion {
    /// `from` is the snapshot, if the cluster was read from one.
    pub(crate) fn new(
        question: String,
        from: Option<&Path>,
        api: Option<&Api>,
        version: Option<Version>,
    ) -> Self {
        let name = match from {
            Some(path) if path == "-" => "a snapshot".to_owned(),
            Some(path) => format!("the snapshot {}", path.display()),
            None => api.map(Api::context).unwrap_or_default().to_owned(),
        };
        let cluster = match version {
            Some(version) => format!("{name}, Kubernetes {version}"),
            None => name,
        };
        Self { question, cluster, time: Timestamp::now() }
    }
}

/// Text from a cluster, made safe for an element or a quoted attribute.
pub(super) struct Escaped<T>(pub T);

impl<T: Display> Display for Escaped<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ => f.write_char(c),
        })
    }
}

/// Everything up to and including the title. `style` is the page's own.
pub(super) fn write_head(html: &mut String, occasion: &Occasion, style: &str) -> fmt::Result {
    writeln!(
        html,
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>"
    )?;
    writeln!(html, "<meta http-equiv=Content-Security-Policy content=\"{POLICY}\">")?;
    let question = Escaped(&occasion.question);
    writeln!(html, "<title>refit: {question}</title><style>{STYLE}{style}</style>")?;
    writeln!(html, "<main><h1>{question}</h1>")
}

/// The cluster, the page's `own` facts, the date and the command.
pub(super) fn write_facts(
    html: &mut String,
    occasion: &Occasion,
    command: &str,
    own: &[(&str, String)],
) -> fmt::Result {
    let first = [("Cluster", occasion.cluster.clone())];
    let last = [
        ("Date", occasion.time.strftime("%Y-%m-%d %H:%M UTC").to_string()),
        ("Made by", format!("refit {command} {}", env!("CARGO_PKG_VERSION"))),
    ];
    writeln!(html, "<dl class=facts>")?;
    for (name, fact) in first.iter().chain(own).chain(&last) {
        writeln!(html, "<dt>{name}<dd>{}", Escaped(fact))?;
    }
    writeln!(html, "</dl>")
}

pub(super) fn open_if(is_open: bool) -> &'static str {
    if is_open { " open" } else { "" }
}

/// Writes nothing if there are no rows.
pub(super) fn folded_table(
    html: &mut String,
    title: &str,
    columns: &[&str],
    rows: &[impl AsRef<[String]>],
) -> fmt::Result {
    if rows.is_empty() {
        return Ok(());
    }
    let open = open_if(rows.len() <= OPEN_ROWS);
    writeln!(html, "<details{open}><summary>{}</summary>", Escaped(title))?;
    table(html, columns, rows)?;
    writeln!(html, "</details>")
}

/// A column with nothing in it is left out.
pub(super) fn table(
    html: &mut String,
    columns: &[impl Display],
    rows: &[impl AsRef<[String]>],
) -> fmt::Result {
    let is_filled = |column: &usize| rows.iter().any(|row| !row.as_ref()[*column].is_empty());
    let filled: Vec<usize> = (0..columns.len()).filter(is_filled).collect();
    write!(html, "<table><tr>")?;
    filled.iter().try_for_each(|column| write!(html, "<th>{}", columns[*column]))?;
    for row in rows.iter().map(AsRef::as_ref) {
        write!(html, "\n<tr>")?;
        filled.iter().try_for_each(|column| write!(html, "<td>{}", Escaped(&row[*column])))?;
    }
    writeln!(html, "</table>")
}
