//! The manual shows real output, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{ROOT, refit};

/// Each Markdown file at the top of the repository or in `docs`, with its text.
fn pages() -> Vec<(PathBuf, String)> {
    [ROOT.to_owned(), format!("{ROOT}/docs")]
        .iter()
        .flat_map(|folder| fs::read_dir(folder).unwrap())
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// The lines outside code blocks.
fn prose(page: &str) -> impl Iterator<Item = &str> {
    page.split("```").step_by(2).flat_map(str::lines)
}

/// Whether a heading has this anchor, as GitHub derives them.
fn has_anchor(page: &Path, anchor: &str) -> bool {
    let is_kept = |c: char| c.is_alphanumeric() || " -_".contains(c);
    prose(&fs::read_to_string(page).unwrap()).filter(|line| line.starts_with('#')).any(|line| {
        line.replace(|c| !is_kept(c), "").trim().to_lowercase().replace(' ', "-") == anchor
    })
}

#[test]
fn examples_that_plan_from_a_file_print_what_the_manual_shows() {
    let mut compared = 0;
    for (path, page) in pages() {
        for block in page.replace("\\\n", " ").split("```console\n$ refit ").skip(1) {
            let (command, shown) = block.split("```").next().unwrap().split_once('\n').unwrap();
            if command.contains("--from examples/") {
                let is_blocked =
                    shown.contains("Verdict: blocked") || shown.contains(r#""verdict": "blocked""#);
                let run = refit(command, "").exits(if is_blocked { 3 } else { 0 });
                assert_eq!(run.stdout, shown, "{}: refit {command}", path.display());
                compared += 1;
            }
        }
    }
    assert!(compared >= 10, "only {compared} examples were found");
}

#[test]
fn links_lead_to_files_and_headings_that_exist() {
    let (mut checked, mut broken) = (0, Vec::new());
    for (path, page) in pages() {
        let links = prose(&page).flat_map(|line| line.split("](").skip(1));
        for link in links.filter_map(|rest| rest.split(')').next()) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let resolves = target.exists() && (anchor.is_empty() || has_anchor(&target, anchor));
            if !resolves && !link.starts_with("https://") {
                broken.push(format!("{}: {link}", path.display()));
            }
            checked += 1;
        }
    }
    assert!(checked > 0);
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}
