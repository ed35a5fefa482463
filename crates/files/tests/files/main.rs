mod editing;
mod fuzz;
mod kubectl;
mod reading;
mod streaming;
mod terraform;
mod terraform_environments;
mod terraform_modules;
mod terraform_opentofu;
mod terraform_plans;
mod terraform_refusals;
mod terraform_values;
mod validation;

use std::path::PathBuf;

/// Saves `content` as `app.yaml` in a folder that lives as long as the first value returned.
fn saved(content: impl AsRef<[u8]>) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("app.yaml");
    std::fs::write(&path, content).unwrap();
    (folder, path)
}

fn utf16(text: &str) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}
