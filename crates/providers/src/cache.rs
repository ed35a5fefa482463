//! Keeps catalogues and price lists on disk, each with the time at which it was fetched.
//!
//! A cache that cannot be read or written only makes refit fetch again.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::Result;

const MAX_AGE: Duration = Duration::from_hours(24);

/// A dot is escaped too, so that no part of a key can name a parent folder.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Names one list. It must hold all that the list depends on, such as the region and the account.
pub(crate) struct Key(PathBuf);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Dated<T> {
    pub date: Timestamp,
    pub value: T,
}

impl Key {
    pub(crate) fn new<'a>(endpoint: &Url, parts: impl IntoIterator<Item = &'a str>) -> Self {
        let escaped = |part: &str| utf8_percent_encode(part, ESCAPED).to_string();
        let folder: PathBuf = parts.into_iter().map(escaped).collect();
        let port = endpoint.port().map(|port| format!("_{port}")).unwrap_or_default();
        let host = endpoint.host_str().unwrap_or_default().replace(':', "-");
        Self(folder.join(format!("{host}{port}.json")))
    }
}

/// The stored list if it is under a day old, or else a new one. If `fetch` fails, an older list is
/// returned with its own date.
pub(crate) async fn read_through<T: Serialize + DeserializeOwned>(
    key: &Key,
    fetch: impl AsyncFnOnce() -> Result<T>,
) -> Result<Dated<T>> {
    let file = folder().map(|folder| folder.join(&key.0));
    read_file_through(file.as_deref(), Timestamp::now(), fetch).await
}

async fn read_file_through<T: Serialize + DeserializeOwned>(
    file: Option<&Path>,
    now: Timestamp,
    fetch: impl AsyncFnOnce() -> Result<T>,
) -> Result<Dated<T>> {
    let mut stored: Option<Dated<T>> =
        file.and_then(|file| serde_json::from_slice(&fs::read(file).ok()?).ok());
    if let Some(fresh) = stored.take_if(|stored| (now - MAX_AGE..=now).contains(&stored.date)) {
        return Ok(fresh);
    }
    let fetched = match fetch().await {
        Ok(value) => Dated { date: now, value },
        Err(error) => return stored.ok_or(error),
    };
    if let Some(Err(error)) = file.map(|file| write(file, &fetched)) {
        tracing::debug!(%error, "cannot write to the cache");
    }
    Ok(fetched)
}

fn folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let caches = (variable("XDG_CACHE_HOME").or_else(|| variable("LOCALAPPDATA")))
        .or_else(|| Some(env::home_dir()?.join(".cache")))?;
    Some(caches.join("refit"))
}

/// Renames the file into place, as another refit may be reading it.
fn write(file: &Path, content: &impl Serialize) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder)?;
    let draft = NamedTempFile::new_in(folder)?;
    fs::write(&draft, serde_json::to_vec(content)?)?;
    draft.persist(file)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use refit_executor::ProviderError;

    use super::*;

    /// The value and the hour of its date, when the provider has `live` at that `hour`.
    async fn read(file: &Path, hour: u64, live: Option<u8>) -> Option<(u8, i64)> {
        let now = Timestamp::UNIX_EPOCH + Duration::from_hours(hour);
        let fetch = async || live.ok_or(ProviderError::Busy("down".to_owned()));
        let found = read_file_through(Some(file), now, fetch).await.ok()?;
        Some((found.value, found.date.as_second() / 3600))
    }

    #[tokio::test]
    async fn a_list_is_kept_for_a_day_and_longer_while_its_provider_is_down() {
        let folder = tempfile::tempdir().unwrap();
        let file = &folder.path().join("prices/list.json");
        assert_eq!(read(file, 1, None).await, None);
        assert_eq!(read(file, 1, Some(1)).await, Some((1, 1)));
        assert_eq!(read(file, 24, Some(2)).await, Some((1, 1)));
        assert_eq!(read(file, 26, None).await, Some((1, 1)));
        assert_eq!(read(file, 26, Some(2)).await, Some((2, 26)));
        assert_eq!(read(file, 2, Some(3)).await, Some((3, 2)), "the clock was set back");

        fs::write(file, "{\"date\":").unwrap();
        assert_eq!(read(file, 3, Some(4)).await, Some((4, 3)));
        assert_eq!(read(&file.join("unwritable"), 3, Some(5)).await, Some((5, 3)));
    }

    #[test]
    fn a_key_stays_in_the_folder() {
        let key = Key::new(&"http://127.0.0.1:80/x".parse().unwrap(), ["aks", "..", "/etc"]);
        assert_eq!(key.0, Path::new("aks/%2E%2E/%2Fetc/127.0.0.1.json"));
    }
}
