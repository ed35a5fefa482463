//! Text to objects: JSON or YAML, one document or many, with lists unwrapped.

use serde_json::Value;

use crate::source::Source;
use crate::{Error, limits, yaml};

pub(crate) fn objects(source: &Source) -> Result<Vec<Value>, Error> {
    let documents = documents(source).map_err(|error| {
        if source.text.contains("==== START logs for container") {
            let message = "this is what `kubectl cluster-info dump` prints, with logs among the objects; \
                           run it with --all-namespaces --output-directory DIR, and give that folder";
            source.error(None, message)
        } else {
            error
        }
    })?;
    Ok(documents.into_iter().flat_map(objects_in).collect())
}

/// `part` is one JSON value, and a slice of the source's text.
pub(crate) fn objects_in_part(source: &Source, part: &str) -> Result<Vec<Value>, Error> {
    serde_json::from_str(part).map(objects_in).map_err(|error| {
        let before = &source.text[..part.as_ptr().addr() - source.text.as_ptr().addr()];
        source.error(Some(before.matches('\n').count() + error.line()), json_problem(&error))
    })
}

fn json_problem(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match message.rsplit_once(" at line ").map_or(&*message, |(text, _)| text) {
        "recursion limit exceeded" => limits::too_deep(),
        why => format!("this is not valid JSON: {why}"),
    }
}

fn objects_in(mut document: Value) -> Vec<Value> {
    let mut objects = Vec::new();
    tidy(&mut document);
    unwrap_lists(document, &mut objects);
    objects
}

fn documents(source: &Source) -> Result<Vec<Value>, Error> {
    let start = source.text.trim_start();
    if !start.starts_with(['{', '[']) {
        return yaml::documents(source);
    }
    let json: Result<Vec<Value>, _> =
        serde_json::Deserializer::from_str(&source.text).into_iter().collect();
    // YAML in flow style starts like JSON, and only the first key's quotes tell them apart.
    json.or_else(|error| match yaml::documents(source) {
        Err(_) if start[1..].trim_start().starts_with('"') => {
            Err(source.error(Some(error.line()), json_problem(&error)))
        }
        flow => flow,
    })
}

/// To Kubernetes, `resources:` with nothing after it is the same as no `resources`, and kubectl
/// reads `3.0` as `3`.
fn tidy(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(map) => map.retain(|_, child| {
            tidy(child);
            !child.is_null()
        }),
        Value::Number(number) if number.is_f64() => {
            let whole =
                number.to_string().strip_suffix(".0").and_then(|digits| digits.parse::<i64>().ok());
            whole.into_iter().for_each(|whole| *number = whole.into());
        }
        _ => {}
    }
}

fn unwrap_lists(mut document: Value, objects: &mut Vec<Value>) {
    let item_kind =
        document["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    let items = match (&mut document, &item_kind) {
        (Value::Null, _) => Vec::new(),
        (Value::Array(items), _) => std::mem::take(items),
        (Value::Object(list), Some(_)) if !list.contains_key("spec") => {
            match list.remove("items") {
                Some(Value::Array(items)) => items,
                _ => Vec::new(),
            }
        }
        (Value::Object(map), _) if map.is_empty() => Vec::new(),
        _ => return objects.push(document),
    };
    for mut item in items {
        // The items of a `PodList` do not repeat their kind.
        if let (Some(map), Some(kind)) =
            (item.as_object_mut(), item_kind.as_deref().filter(|kind| !kind.is_empty()))
        {
            map.entry("kind").or_insert(kind.into());
            map.entry("apiVersion").or_insert(document["apiVersion"].clone());
        }
        unwrap_lists(item, objects);
    }
}
