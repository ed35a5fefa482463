//! Takes secrets out of the messages of Events, conditions and container statuses.
//!
//! What a user's program, a webhook, a driver or a registry said can hold anything, so only known
//! phrases of it are kept. The words of Kubernetes are kept, without whatever looks like a credential.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value};

use super::REDACTED;
use crate::objects::PodSpec;

/// The Events whose messages explain a stuck pod. Any controller may write others, in any words.
const QUOTED_EVENTS: [&str; 10] = [
    "Failed",
    "FailedAttachVolume",
    "FailedCreate",
    "FailedCreatePodSandBox",
    "FailedKillPod",
    "FailedMapVolume",
    "FailedMount",
    "NetworkNotReady",
    "ProvisioningFailed",
    "Unhealthy",
];
/// The API server puts these after an object's name, which may be like `external-secrets`.
const AFTER_A_NAME: [&str; 2] = ["serviceaccount", "must"];
/// Shorter values, such as `true`, are common words.
const SHORTEST_SECRET: usize = 6;

/// A user's command line, or another program's free text, follows each of these.
static BEFORE_FREE_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "probe (?:failed|errored|warning)|lifecycle hook|exec: |Output: \
        |denied (?:the )?request|failed calling webhook \"[^\"]*\"\
        |rpc error: code = [A-Za-z]+|[Ff]ailed to provision volume\
        |(?:[Ff]ailed to pull|Back-off pulling)(?: and unpack)? image",
    )
});

/// Includes every phrase by which a cause is told from a snapshot.
static KNOWN_PHRASE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "(?i-u:HTTP probe failed with statuscode: [0-9]{3}|connection refused|connection reset\
        |no route to host|no such host|i/o timeout|deadline exceeded|timed out|no endpoints available\
        |certificate signed by unknown authority|certificate has expired\
        |executable file not found|no such file or directory|no space left on device|wrong fs type\
        |read-only file system|quota exceeded|(?:permission |access )?denied|unauthorized|forbidden\
        |authorization failed|failed to authorize|no basic auth|toomanyrequests|too many requests\
        |no match for platform|manifest unknown|not found|no runtime for|failed to setup network\
        |no IP addresses|failed to assign an IP address)",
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

/// Only the first step of [`message`], for text that is parsed before it is shown.
pub fn without_free_text(text: &str) -> String {
    match BEFORE_FREE_TEXT.find(text) {
        Some(marker) => {
            let (head, rest) = text.split_at(marker.end());
            format!("{}: {}", head.trim_end_matches([':', ' ']), known_phrases(rest))
        }
        None => text.to_owned(),
    }
}

fn without(text: &str, values: &[&str]) -> String {
    let mut text = without_free_text(text);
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
        let hide = |found: &regex::Captures| {
            let (start, all) = (&found[1], &found[0]);
            let is_name = AFTER_A_NAME.iter().any(|word| all.strip_prefix(start) == Some(*word));
            if is_name { all.to_owned() } else { format!("{start}{REDACTED}") }
        };
        text = credential.replace_all(&text, hide).into_owned();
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

/// Whether the `message` of this Event, condition or container state is free text from its start.
pub(super) fn is_free_text(fields: &Map<String, Value>) -> bool {
    let text = |key: &str| fields.get(key).and_then(Value::as_str).unwrap_or_default();
    if fields.contains_key("involvedObject") {
        !QUOTED_EVENTS.contains(&text("reason"))
    } else {
        // A condition with a domain, such as a readiness gate, is another controller's.
        text("type").contains('/') || text("reason").contains("Hook")
    }
}

fn known_phrases(text: &str) -> String {
    let mut phrases: Vec<&str> = Vec::new();
    for found in KNOWN_PHRASE.find_iter(text) {
        if !phrases.contains(&found.as_str()) {
            phrases.push(found.as_str());
        }
    }
    if phrases.is_empty() { REDACTED.to_owned() } else { phrases.join(", ") }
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
    }

    #[test]
    fn only_known_phrases_of_free_text_stay() {
        for (text, expected) in [
            ("a denied the request: no hunter2", "a denied the request: (redacted)"),
            (
                "rpc error: code = Internal desc = hunter2 timed out: access denied",
                "rpc error: code = Internal: timed out, access denied",
            ),
            ("Failed to pull image a: hunter2: not found", "Failed to pull image: not found"),
        ] {
            assert_eq!(message(text), expected);
            assert_eq!(message(expected), expected);
        }
    }

    #[test]
    fn a_snapshot_has_no_message_of_another_controller_or_a_hook() {
        let mut objects = serde_json::json!([
            {"involvedObject": {}, "reason": "PolicyViolation", "message": "hunter2"},
            {"type": "example.com/gate", "message": "hunter2"},
            {"reason": "PostStartHookError", "message": "hunter2"},
        ]);
        crate::redact::redact(&mut objects);
        assert!(!objects.to_string().contains("hunter2"), "{objects}");
    }

    #[test]
    fn what_names_the_cause_stays() {
        for text in [
            r#"MountVolume.SetUp failed for volume "tls" : secret "tls" not found"#,
            "couldn't find key PASSWORD in Secret shop/db",
            "Readiness probe failed: HTTP probe failed with statuscode: 503",
            r#"failed to pull "example.com:5000/app:1@sha256:0a1b": not found"#,
            r#"service account a/token-reader: serviceaccount "token-reader" not found"#,
            "failed quota: external-secrets: must specify cpu",
            "exceeded quota: team, requested: pods=1, used: pods=0, limited: pods=0",
        ] {
            assert_eq!(message(text), text);
        }
    }
}
