//! `/flagz` and `/statusz`, laid out as upstream's.

use http::header;
use jiff::Timestamp;
use refit_server::Request;

pub(super) fn are_acceptable(request: &Request) -> bool {
    let accepted = request
        .headers()
        .get(header::ACCEPT)
        .and_then(|value| value.to_str().ok())
        .unwrap_or("*/*");
    let mut types = accepted.split(',').filter_map(|entry| entry.split(';').next());
    types.any(|name| ["text/plain", "text/*", "*/*"].contains(&name.trim()))
}

pub(super) fn flags(flags: &[(String, String)]) -> String {
    let mut lines: Vec<String> =
        flags.iter().map(|(name, value)| format!("{name}={value}")).collect();
    lines.sort();
    page("flags", &lines)
}

pub(super) fn status(started: Timestamp, paths: &[&str]) -> String {
    let up = Timestamp::now().as_second() - started.as_second();
    let lines = [
        format!("Started: {}", started.strftime("%a %b %e %H:%M:%S UTC %Y")),
        format!("Up: {} hr {:02} min {:02} sec", up / 3600, up / 60 % 60, up % 60),
        format!("Binary version: {}", env!("CARGO_PKG_VERSION")),
        format!("Paths: {}", paths.join(" ")),
    ];
    page("statusz", &lines)
}

fn page(title: &str, lines: &[String]) -> String {
    format!(
        "\nrefit-scheduler {title}\nWarning: This page is for people, and its layout may change.\n\n{}\n",
        lines.join("\n")
    )
}
