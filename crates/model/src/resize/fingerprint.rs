//! Detects whether anyone but the resize has edited a pod template.

use std::fmt::Write;

use serde_json::Value;
use sha2::{Digest, Sha256};

use super::Sizes;
use crate::objects::{Template, prune};

impl Template {
    /// A digest of everything but the fields of `changing`. It shows whether someone else has
    /// edited the template, without putting its environment values into a journal.
    pub fn fingerprint(&self, changing: &Sizes) -> String {
        let mut rest = self.whole();
        for list in ["/spec/containers", "/spec/initContainers"] {
            let containers = rest.pointer_mut(list).and_then(Value::as_array_mut);
            for container in containers.into_iter().flatten() {
                let name = container["name"].as_str().unwrap_or_default().to_owned();
                for (field, _) in changing.of(&name) {
                    let (bound, resource) = (field.bound().key(), field.resource().name());
                    if let Some(amount) =
                        container.pointer_mut(&format!("/resources/{bound}/{resource}"))
                    {
                        amount.take();
                    }
                }
            }
        }
        prune(&mut rest);
        Sha256::digest(rest.to_string()).iter().fold(String::new(), |mut hex, byte| {
            let _ = write!(hex, "{byte:02x}");
            hex
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Field;
    use crate::objects::parse;

    fn template(image: &str, resources: &Value) -> Template {
        let container = json!({"name": "app", "image": image, "resources": resources});
        parse(&json!({"spec": {"containers": [container]}})).unwrap()
    }

    #[test]
    fn a_fingerprint_ignores_only_the_changing_fields() {
        let changing = Sizes::from_iter([("app", Field::CpuLimit, None)]);
        let print = |image, resources| template(image, &resources).fingerprint(&changing);
        let original = print("a", json!({}));
        assert_eq!(original, print("a", json!({"limits": {"cpu": "1"}})));
        assert_ne!(original, print("a", json!({"limits": {"memory": "1Gi"}})));
        assert_ne!(original, print("b", json!({})));
    }
}
