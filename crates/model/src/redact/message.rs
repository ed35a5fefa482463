//! Takes secrets out of the messages of Events, conditions and container statuses.
//!
//! What a user's own program printed can hold anything, so only known phrases of it are kept. The
//! words of Kubernetes, runtimes and drivers are kept, without whatever looks like a credential.

use std::sync::LazyLock;

use regex::Regex;

use super::REDACTED;
use crate::objects::PodSpec;

/// A user's command line, or its output, follows each of these.
const BEFORE_USERS_TEXT: [&str; 5] =
    ["probe failed", "probe errored", "probe warning", "lifecycle hook", "exec: "];
/// A policy's own words follow, which may quote any part of the pod.
const BEFORE_POLICY_TEXT: [&str; 2] = ["denied the request", "denied request"];
/// Shorter values, such as `true`, are common words.
const SHORTEST_SECRET: usize = 6;

static KNOWN_PHRASE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "HTTP probe failed with statuscode: [0-9]{3}|connection refused|connection reset|no route to host\
        |deadline exceeded|timed out|executable file not found|no such file or directory|permission denied",
    )
});

/// In each, the first group stays and the rest goes.
static CREDENTIALS: LazyLock<[Regex; 8]> = LazyLock::new(|| {
    [
        r"(Mounting arguments: )[^\n]*",
        r#"(://[^ /?"]*/?[^ ?"]*\?)[^ "]+"#,
        r"((?i-u:bearer|basic) )[A-Za-z0-9+/._~=-]{8,}",
        r#"((?i-u:passw(?:or)?d|pwd|secret|token|credential|signature|(?:api|access|account|private)[_-]?key)[A-Za-z_-]*\\?["']?(?:=|: ?))(?:\\?"[^"]*"|'[^']*'|[^ \n,;]+)"#,
        r#"((?:^|[ "'\[])[A-Z][A-Z0-9_]+=)[^ \n"]+"#,
        r#"(Invalid value: )"(?:[^"\\]|\\.)*""#,
        r"()eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9._-]+",
        r"()(?:AKIA|ASIA|gh[pos]_|glpat-)[A-Za-z0-9_-]{16,}",
    ]
    .map(pattern)
});

/// `user:password@`, in a URL or an image's name. A digest after a tag is not one.
static USER_INFO: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"(?<digest>[^ /:@"]+:[^ /@"]+@sha[0-9]+:)|(?<scheme>://)[^ /"]+@|[^ /:@"]+:[^ /"]+@"#)
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// The message on one line, fit to be shown.
pub fn message(text: &str) -> String {
    without(text, &[])
}

fn without(text: &str, values: &[&str]) -> String {
    let mut text = match split_after(text, &BEFORE_USERS_TEXT) {
        Some((head, rest)) => {
            let phrase = KNOWN_PHRASE.find(rest).map_or(REDACTED, |found| found.as_str());
            format!("{}: {phrase}", head.trim_end_matches([':', ' ']))
        }
        None => text.to_owned(),
    };
    for value in values {
        text = text.replace(value, REDACTED);
    }
    text = USER_INFO
        .replace_all(&text, |found: &regex::Captures| match found.name("digest") {
            Some(image) => image.as_str().to_owned(),
            None => format!("{}{REDACTED}@", found.name("scheme").map_or("", |it| it.as_str())),
        })
        .into_owned();
    for credential in &*CREDENTIALS {
        text = credential.replace_all(&text, format!("${{1}}{REDACTED}")).into_owned();
    }
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// As [`message`], and without the environment values and arguments of the pod that it is about.
pub fn message_about(text: &str, pod: &PodSpec) -> String {
    let values = pod.all_containers().flat_map(|container| {
        let arguments = container.command.iter().chain(&container.args);
        let of_flags = arguments.clone().filter_map(|word| Some(word.split_once('=')?.1));
        let whole = container.env.iter().map(|variable| &variable.value).chain(arguments);
        whole.map(String::as_str).chain(of_flags)
    });
    let mut secrets: Vec<&str> = values.filter(|value| value.len() >= SHORTEST_SECRET).collect();
    // One value may be a part of another.
    secrets.sort_by_key(|value| std::cmp::Reverse(value.len()));
    without(text, &secrets)
}

/// For a snapshot, where the pod's values are not at hand to be taken out of a policy's words.
pub(super) fn stored(text: &str) -> String {
    message(split_after(text, &BEFORE_POLICY_TEXT).map_or(text, |(head, _)| head))
}

/// Splits after the earliest of the markers.
fn split_after<'a>(text: &'a str, markers: &[&str]) -> Option<(&'a str, &'a str)> {
    let ends = markers.iter().filter_map(|marker| Some(text.find(marker)? + marker.len()));
    ends.min().map(|end| text.split_at(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go() {
        for text in [
            "Readiness probe failed: cannot log in as root with hunter2",
            "Exec lifecycle hook ([login hunter2]) for Container \"app\" failed",
            r#"unable to start container process: exec: "run hunter2": stat run hunter2: no such file or directory"#,
            "mount failed\nMounting arguments: -t cifs -o pass=hunter2 //a/b\nOutput: error(13)",
            r#"Head "https://bob:hunter2@registry.example/v2/": 401"#,
            r#"Get "https://blobs.example/a?X-Sig=hunter2": EOF"#,
            r#"couldn't parse image name "bob:hunter2@registry.example/app""#,
            "Authorization: Bearer hunter2hunter2",
            r#"{"clientSecret": "a hunter2"} db_password=hunter2,ro"#,
            r#"invalid environment variable "DSN=hunter2""#,
            r#"env[0].value: Invalid value: "a \" hunter2": too long"#,
        ] {
            assert!(!message(text).contains("hunter2"), "{}", message(text));
        }
        assert!(!stored(r#"webhook "a" denied the request: no hunter2"#).contains("hunter2"));
    }

    #[test]
    fn what_names_the_cause_stays() {
        for text in [
            r#"MountVolume.SetUp failed for volume "tls" : secret "tls" not found"#,
            "couldn't find key PASSWORD in Secret shop/db",
            "Readiness probe failed: HTTP probe failed with statuscode: 503",
            r#"failed to pull "example.com:5000/app:1@sha256:0a1b": not found"#,
            "exceeded quota: team, requested: pods=1, used: pods=0, limited: pods=0",
        ] {
            assert_eq!(stored(text), text);
        }
    }
}
