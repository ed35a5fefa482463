//! Opens or updates a branch's pull request with `gh` or `glab`, or else gives the link that opens it.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::Value;

use crate::program::Run;
use crate::remote::Remote;
use crate::repository::Repository;
use crate::{Error, Result};

/// GitHub takes 256 characters in a title, and 65,536 in a description.
const MAX_TITLE_BYTES: usize = 250;
const MAX_DESCRIPTION_BYTES: usize = 30_000;
const GITHUB_FIELDS: &str = "number,url,isCrossRepository";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

#[derive(Debug, Serialize)]
#[serde(tag = "state", rename_all = "camelCase")]
pub enum PullRequest {
    Opened {
        url: String,
    },
    Updated {
        url: String,
    },
    /// The branch is pushed, and the user opens the request.
    Pushed {
        /// The page that opens it, where the remote's URL tells.
        url: Option<String>,
        /// Why `gh` or `glab` did not, if one is installed.
        problem: Option<String>,
    },
}

#[derive(Clone, Copy)]
enum Forge {
    GitHub,
    GitLab,
}

struct Proposal<'a> {
    branch: &'a str,
    base: &'a str,
    title: String,
    description: String,
}

/// `messages` are those of refit's commits on the branch, newest first.
pub(crate) fn open(
    repository: &Repository,
    remote: &Remote,
    branch: &str,
    messages: &[&str],
) -> PullRequest {
    let proposal = Proposal::new(branch, &remote.base, messages);
    let url = repository.config(&format!("remote.{}.url", remote.name));
    let page = url.as_deref().and_then(web_page);
    let forge = page.as_deref().and_then(Forge::of);
    let mut problem = None;
    // A company's own host may be either, and only the one that is signed in to it will answer.
    for forge in forge.map_or(vec![Forge::GitHub, Forge::GitLab], |forge| vec![forge]) {
        match forge.propose(repository, &proposal) {
            Ok(request) => return request,
            Err(Error::NotRun { .. }) => {}
            Err(error) => problem = problem.or(Some(error.to_string())),
        }
    }
    let url = page.map(|page| forge.map_or(page.clone(), |forge| forge.link(&page, &proposal)));
    PullRequest::Pushed { url, problem }
}

impl<'a> Proposal<'a> {
    fn new(branch: &'a str, base: &'a str, messages: &[&str]) -> Self {
        let mut subjects: Vec<_> = messages.iter().filter_map(|it| it.lines().next()).collect();
        subjects.dedup();
        let (title, text) = (subjects.join("; "), messages.join("\n"));
        let cut = |text: &str, most| text[..text.floor_char_boundary(most)].to_owned();
        // Indented, a plan is shown as it is, and nothing in it is a mention or a quick action.
        let lines = text.lines().map(|line| format!("    {line}")).collect::<Vec<_>>().join("\n");
        let (title, description) =
            (cut(&title, MAX_TITLE_BYTES), cut(&lines, MAX_DESCRIPTION_BYTES));
        Self {
            branch,
            base,
            title,
            description: format!("The plan, from refit:\n\n{description}\n"),
        }
    }
}

impl Forge {
    fn of(page: &str) -> Option<Self> {
        let host = page.split('/').nth(2)?;
        let named = [("github", Self::GitHub), ("gitlab", Self::GitLab)];
        named.into_iter().find_map(|(name, forge)| host.contains(name).then_some(forge))
    }

    fn propose(self, repository: &Repository, proposal: &Proposal) -> Result<PullRequest> {
        let Proposal { branch, base, title, description } = proposal;
        let run = |arguments: &[&str]| {
            let (program, noun) = match self {
                Self::GitHub => ("gh", "pr"),
                Self::GitLab => ("glab", "mr"),
            };
            repository.command(program).arg(noun).args(arguments).text()
        };
        let (list, number, url): (&[_], _, _) = match self {
            Self::GitHub => (&["list", "--head", branch, "--json", GITHUB_FIELDS], "number", "url"),
            Self::GitLab => {
                (&["list", "--source-branch", branch, "--output", "json"], "iid", "web_url")
            }
        };
        let (edit, text, create): (_, &[_], &[_]) = match self {
            Self::GitHub => (
                "edit",
                &["--title", title, "--body", description],
                &["create", "--head", branch, "--base", base],
            ),
            Self::GitLab => (
                "update",
                &["--title", title, "--description", description, "--yes"],
                &["create", "--source-branch", branch, "--target-branch", base],
            ),
        };
        let open: Vec<Value> = serde_json::from_str(&run(list)?).unwrap_or_default();
        let own = open.into_iter().find(|request| !is_from_fork(request)).unwrap_or_default();
        if let (Some(number), Some(url)) = (own[number].as_u64(), own[url].as_str()) {
            run(&[&[edit, &number.to_string()], text].concat())?;
            return Ok(PullRequest::Updated { url: url.to_owned() });
        }
        let answer = run(&[create, text].concat())?;
        let url = answer.split_whitespace().rfind(|word| word.starts_with("http"));
        Ok(PullRequest::Opened { url: url.unwrap_or(&answer).to_owned() })
    }

    fn link(self, page: &str, proposal: &Proposal) -> String {
        let [branch, base] =
            [proposal.branch, proposal.base].map(|it| utf8_percent_encode(it, ESCAPED));
        match self {
            Self::GitHub => format!("{page}/compare/{base}...{branch}?expand=1"),
            Self::GitLab => format!(
                "{page}/-/merge_requests/new?merge_request%5Bsource_branch%5D={branch}&merge_request%5Btarget_branch%5D={base}"
            ),
        }
    }
}

/// Requests are listed by the name of their branch, which anyone's fork may have too.
fn is_from_fork(request: &Value) -> bool {
    request["isCrossRepository"] == true
        || request["source_project_id"] != request["target_project_id"]
}

/// The repository's page, without the user or token that its URL may hold. `None` for a local path.
fn web_page(url: &str) -> Option<String> {
    let (scheme, (authority, path)) = match url.split_once("://") {
        Some((scheme, rest)) => (scheme, rest.split_once('/')?),
        None => {
            ("ssh", url.split_once(':').filter(|(host, _)| host.len() > 1 && !host.contains('/'))?)
        }
    };
    let host = authority.rsplit('@').next().filter(|host| !host.is_empty())?;
    let (scheme, host) = match scheme {
        "http" | "https" => (scheme, host),
        // The port of SSH is not that of the web.
        _ => ("https", host.split(':').next()?),
    };
    let path = path.split('?').next()?.trim_matches('/');
    Some(format!("{scheme}://{host}/{}", path.strip_suffix(".git").unwrap_or(path)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_remote_gives_its_page_and_no_token() {
        for url in [
            "git@git.example.com:shop/deploy.git",
            "ssh://git@git.example.com:2222/shop/deploy",
            "https://robot:s3cret@git.example.com/shop/deploy.git/",
            "https://git.example.com/shop/deploy.git?private_token=s3cret",
        ] {
            assert_eq!(web_page(url).as_deref(), Some("https://git.example.com/shop/deploy"));
        }
        for local in ["/srv/deploy.git", "file:///srv/deploy.git", "../a:b", "C:/deploy"] {
            assert_eq!(web_page(local), None, "{local}");
        }
    }

    #[test]
    fn a_request_from_a_fork_is_not_taken_for_the_branchs_own() {
        let on_gitlab =
            |source: u64| serde_json::json!({"source_project_id": source, "target_project_id": 1});
        assert!(is_from_fork(&on_gitlab(2)) && !is_from_fork(&on_gitlab(1)));
        for is_fork in [true, false] {
            assert_eq!(is_from_fork(&serde_json::json!({"isCrossRepository": is_fork})), is_fork);
        }
    }

    #[test]
    fn a_long_plan_is_cut_and_stays_text() {
        let message = format!("Resize web\n\n/merge @all\n{}", "é\n".repeat(20_000));
        let proposal = Proposal::new("a#b", "main", &[&message, &message]);
        assert_eq!(proposal.title, "Resize web");
        assert!(proposal.description.contains("\n    /merge @all\n"));
        assert!(proposal.description.len() < 65_536);
        let link = Forge::GitHub.link("https://example.com/a", &proposal);
        assert_eq!(link, "https://example.com/a/compare/main...a%23b?expand=1");
    }
}
