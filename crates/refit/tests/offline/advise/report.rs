//! `--report`: its file, and its page in a real browser.

use std::fs;

use refit_model::usage::{Doubt, DoubtKind};
use refit_model::{Kind, ObjectRef};
use refit_testkit::{Browser, skip};
use serde_json::json;

use super::cluster::container;
use super::usage::Load;
use super::{PRICES, PRODUCTION, examples};
use crate::refit;

/// It would break out of an element, of either kind of attribute and of a comment.
const MARKUP: &str = "--></style></svg>'\"><img src=http://127.0.0.1:9/x class=injected onerror=alert(1)><script class=injected>console.log(1)</script>&amp;";

/// The elements that are wider than the page, or hold more than they show.
const OVERFLOWING: &str = "[...document.querySelectorAll('html, main *:not(svg *)')]
    .filter(it => it.getBoundingClientRect().right > innerWidth + 1
        || (it.clientWidth > 0 && it.scrollWidth > it.clientWidth + 1))
    .slice(0, 3).map(it => it.outerHTML.slice(0, 200))";

/// The example, with markup wherever a snapshot can put text on the page, and with very long names.
fn hostile_snapshot() -> String {
    let mut cluster = examples::production();
    let long = "x".repeat(200);
    for name in [MARKUP, &long] {
        let object = ObjectRef::new(Kind::Deployment, &name.replace('/', ""), name);
        cluster.run(&object, 1, &[container(name, "1 1Gi - 1Gi", Load::of(50, 1024).leaking())]);
    }
    cluster.usage.origin = MARKUP.into();
    cluster.usage.notes.push(MARKUP.to_owned());
    let queue =
        cluster.usage.workloads.get_mut(&ObjectRef::new(Kind::Deployment, "data", "ingest"));
    queue.unwrap().doubts.push(Doubt::new(DoubtKind::Partial, MARKUP).with_fix(MARKUP));
    let quoted = json!(MARKUP.replace('/', "")).to_string();
    let inside = quoted.trim_matches('"');
    let pool = format!(r#""agentpool":"{inside}""#);
    cluster.snapshot().replace(r#""agentpool":"general""#, &pool).replace("data-db-1", inside)
}

#[test]
fn the_page_asks_for_nothing_keeps_text_as_text_and_fits_any_screen() {
    let mut browser = match Browser::start() {
        Ok(browser) => browser,
        Err(why) => return skip("the report in a browser", &format!("{why:#}")),
    };
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("advice.html");
    let command = format!("advise -A --from - {PRICES} --report {}", path.display());
    refit(&command, &hostile_snapshot()).exits(0);
    browser.open(&path);

    // Everything is laid out, and not only what is in view.
    browser.evaluate(
        "document.querySelectorAll('details').forEach(it => it.open = true);
        document.querySelectorAll('article').forEach(it => it.style.contentVisibility = 'visible')",
    );
    let count = |browser: &mut Browser, selector: &str| {
        browser.evaluate(&format!("document.querySelectorAll({selector:?}).length"))
    };
    assert_eq!(count(&mut browser, ".injected, script, img, link, iframe, [onerror]"), 0);
    assert_eq!(browser.evaluate(&format!("document.body.innerText.includes({MARKUP:?})")), true);
    // Two charts for each of 16 containers, and one for each of two volumes.
    assert_eq!(count(&mut browser, "svg[role=img][aria-label] path.use"), 34);
    assert_eq!(count(&mut browser, "path.kill"), 3);
    assert_ne!(count(&mut browser, ".machines i"), 0);
    let lost =
        "[...document.links].filter(it => !document.getElementById(it.hash.slice(1))).length";
    assert_eq!(browser.evaluate(lost), 0);
    for (width, media, scheme) in [
        (1280, "screen", "light"),
        (700, "screen", "dark"),
        (340, "screen", "dark"),
        (720, "print", "light"),
    ] {
        browser.emulate(width, media, scheme);
        assert_eq!(browser.evaluate(OVERFLOWING), json!([]), "at {width} pixels, on {media}");
    }
    assert_eq!(browser.requests(), [format!("file://{}", path.display())]);
    assert!(browser.console().is_empty(), "{:?}", browser.console());

    browser.evaluate("document.querySelector('h1').style.width = '200vw'");
    assert_ne!(browser.evaluate(OVERFLOWING), json!([]), "the check itself sees nothing");

    // Had any markup got through, the page's own policy would have stopped it.
    browser.evaluate(
        "document.head.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))",
    );
    assert_eq!(browser.evaluate("typeof ran"), "undefined");
    refit_testkit::eventually("the refusal", std::time::Duration::from_mins(1), || {
        browser.evaluate("0");
        (!browser.console().is_empty()).then_some(())
    });
}

#[test]
fn a_bad_path_fails_before_anything_is_read() {
    let folder = tempfile::tempdir().unwrap();
    for (name, expected) in
        [("none/advice.html", "its folder does not exist"), ("", "it is a folder")]
    {
        // With no cluster to connect to, any later failure would be another.
        let command = format!("advise -o json --report {}", folder.path().join(name).display());
        let error = refit(&command, "").exits(1).json()["error"].take();
        assert!(error.as_str().unwrap().contains(expected), "{error}");
    }
    let snapshot = folder.path().join("shop.json");
    fs::write(&snapshot, crate::shop()).unwrap();
    refit(&format!("advise -n shop --from {0} --report {0}", snapshot.display()), "").exits(2);
    assert_eq!(fs::read_to_string(snapshot).unwrap(), crate::shop());
}

#[cfg(unix)]
#[test]
fn an_earlier_report_is_replaced_whole_or_not_at_all() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let (path, link) = (folder.path().join("advice.html"), folder.path().join("latest.html"));
    fs::write(&path, "earlier").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&path, &link).unwrap();
    let reader = fs::File::open(&path).unwrap();
    let advise = |namespace: &str| {
        refit(&format!("advise -n {namespace} {PRODUCTION} --report {}", link.display()), "")
    };

    advise("none").exits(2);
    assert_eq!(fs::read_to_string(&path).unwrap(), "earlier");
    advise("shop").exits(0);
    assert!(fs::read_to_string(&path).unwrap().ends_with("</main>\n"));
    assert_eq!(std::io::read_to_string(reader).unwrap(), "earlier");
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
    assert!(link.is_symlink());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);
}
