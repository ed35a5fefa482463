//! Parses JSON or YAML, of one document or many, into objects. Lists are unwrapped.

use serde_json::Value;

use crate::Error;
use crate::source::{Source, line_at};
use crate::yaml::{self, Node};

pub(crate) type Objects = Box<dyn Iterator<Item = Value>>;

/// Standard input has no file name, so the text decides. YAML in flow style also opens with a
/// bracket, but does not quote its first key, and only YAML separates documents with `---`.
pub(crate) fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    text.starts_with(['{', '['])
        && text.trim_start_matches(['{', '[', '}', ']', ' ', '\t', '\r', '\n']).starts_with('"')
        && !text.contains("\n---")
}

pub(crate) fn objects(source: &Source) -> Result<Objects, Error> {
    let documents = documents(source).map_err(|error| {
        if source.text.contains("==== START logs for container") {
            let message = "this is what `kubectl cluster-info dump` prints, with logs among the objects; \
                           run it with --all-namespaces --output-directory DIR, and give that folder";
            source.error(None, message)
        } else {
            error
        }
    })?;
    Ok(Box::new(documents.flat_map(objects_in)))
}

/// `item` is one JSON value, and a slice of the source's text.
pub(crate) fn objects_in_item(source: &Source, item: &str) -> Result<Vec<Value>, Error> {
    serde_json::from_str(item).map(objects_in).map_err(|error| {
        let line = line_at(&source.text, item.as_ptr().addr() - source.text.as_ptr().addr());
        source.error(
            Some(line),
            format!("this is not valid JSON: {error} of the item that starts here"),
        )
    })
}

fn objects_in(mut document: Value) -> Vec<Value> {
    let mut objects = Vec::new();
    normalize(&mut document);
    unwrap_lists(document, &mut objects);
    objects
}

fn documents(source: &Source) -> Result<Objects, Error> {
    if is_json(&source.text) {
        let stream = serde_json::Deserializer::from_str(&source.text).into_iter();
        let documents: Vec<Value> = stream.collect::<Result<_, _>>().map_err(|error| {
            source.error(Some(error.line()), format!("this is not valid JSON: {error}"))
        })?;
        return Ok(Box::new(documents.into_iter()));
    }
    // A `List` may be a whole cluster, so its items are converted one at a time.
    let split = |mut document: Node| {
        let is_list = document.text_at(&["kind"]) == Some("List");
        is_list.then(|| document.take_items()).flatten().unwrap_or_else(|| vec![document])
    };
    Ok(Box::new(yaml::parse(source)?.into_iter().flat_map(split).map(Node::into_value)))
}

/// To Kubernetes, `resources:` with nothing after it is the same as no `resources`, and kubectl
/// reads `3.0` as `3`.
fn normalize(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalize),
        Value::Object(map) => map.retain(|_, child| {
            normalize(child);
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
