//! The functions of Terraform's that choose, reshape and name things. Any other gives an unknown.

use std::path::Path;

use super::value::{Entries, Entry, Form, Subject, Value};
use crate::terraform::syntax::Location;

/// Terraform's own limit on `range`.
const MAX_RANGE: usize = 1024;

/// `None` if the function is not known, or an argument that it needs is not.
pub(super) fn call(at: Location, name: &str, arguments: &[Value]) -> Option<Value> {
    match name {
        "try" => return first_without_error(at, arguments),
        "can" => {
            let [value] = arguments else { return None };
            let fails = has_error(value);
            return (fails || value.is_known()).then(|| Value::from(!fails));
        }
        _ if arguments.iter().any(Value::is_error) => return None,
        _ => {}
    }
    choose(at, name, arguments).or_else(|| reshape(name, arguments)).or_else(|| {
        let result = compute(name, arguments)?;
        // As with `lower` of what is in lower case already.
        let same = arguments.first().filter(|first| first.digest == result.digest);
        Some(same.cloned().unwrap_or_else(|| result.via(at, Form::Computed)))
    })
}

fn has_error(value: &Value) -> bool {
    value.is_error()
        || value.elements().is_some_and(|all| all.iter().any(|one| has_error(&one.value)))
}

fn first_without_error(at: Location, arguments: &[Value]) -> Option<Value> {
    let position = arguments.iter().position(|argument| !has_error(argument))?;
    let (failed, chosen) = (&arguments[..position], &arguments[position]);
    if let Some(unknown) = chosen.as_unknown() {
        // It may still fail, so the later arguments count too.
        let identity = Value::derived(at, "try", arguments).digest;
        let subject = Subject::clone(&unknown.subject);
        return Some(Value::unknown(unknown.at, &unknown.reason, subject, identity));
    }
    Some(chosen.clone().unless_set_at(overrides(failed)))
}

/// Where these absent or null values could be given.
fn overrides(skipped: &[Value]) -> Vec<super::Site> {
    let sites = skipped.iter().flat_map(|value| &value.sites);
    sites.filter(|site| matches!(site.form, Form::Missing(_) | Form::Literal)).cloned().collect()
}

/// Functions that return one of the values given to them.
fn choose(at: Location, name: &str, arguments: &[Value]) -> Option<Value> {
    match (name, arguments) {
        ("lookup", [map, key, default @ ..]) => {
            let key = map.entries().and(key.text())?;
            Some(map.child(&key).unwrap_or_else(|| {
                let missing = || Value::error(at, "this looks up something that is left out");
                default.first().cloned().unwrap_or_else(missing).unless_set_at(map.sites_for(&key))
            }))
        }
        ("coalesce" | "coalescelist", _) => {
            let is_empty = |value: &Value| {
                value.is_null()
                    || value.text().is_some_and(|text| text.is_empty())
                    || (name == "coalescelist" && value.items().is_some_and(<[_]>::is_empty))
            };
            let Some(position) = arguments.iter().position(|argument| !is_empty(argument)) else {
                return Some(Value::error(at, "all of these are empty"));
            };
            let chosen = Some(&arguments[position]).filter(|it| it.as_unknown().is_none())?;
            Some(chosen.clone().unless_set_at(overrides(&arguments[..position])))
        }
        ("element", [list, index]) => {
            let items = list.items()?;
            items.get(index.count()?.checked_rem(items.len())?).cloned()
        }
        ("one", [list]) => match list.items()? {
            [] => Some(Value::null()),
            [only] => Some(only.clone()),
            _ => None,
        },
        ("tomap" | "nonsensitive", [value]) => Some(value.clone()),
        ("tostring" | "tonumber" | "tobool" | "tolist" | "toset", [value]) if value.is_null() => {
            Some(value.clone())
        }
        ("tostring", [value]) => Some(Value::from(&*value.text()?).with_sites_of(value)),
        ("tonumber", [value]) => Some(Value::from(value.number()?).with_sites_of(value)),
        ("tobool", [value]) => Some(Value::from(value.flag()?).with_sites_of(value)),
        _ => None,
    }
}

/// Functions whose result is made of the values given to them.
fn reshape(name: &str, arguments: &[Value]) -> Option<Value> {
    let lists = || arguments.iter().map(Value::items).collect::<Option<Vec<_>>>();
    Some(match (name, arguments) {
        ("merge", _) => merge(arguments, false)?,
        ("concat", _) => Value::list(lists()?.concat()),
        ("flatten", [list]) => Value::list(flatten(list.items()?)?),
        ("tolist", [list]) => Value::list(list.items()?.to_vec()).with_sites_of(list),
        ("toset", [list]) => Value::set(list.items()?).with_sites_of(list),
        ("keys", [map]) => Value::list(map.entries()?.values().map(|entry| entry.key.clone())),
        ("values", [map]) => Value::list(map.entries()?.values().map(|entry| entry.value.clone())),
        ("compact", [list]) if list.is_known() => {
            let is_filled = |item: &&Value| item.text().is_some_and(|text| !text.is_empty());
            Value::list(list.items()?.iter().filter(is_filled).cloned())
        }
        ("distinct", [list]) if list.is_known() => {
            let mut seen = std::collections::HashSet::new();
            Value::list(list.items()?.iter().filter(|item| seen.insert(item.digest)).cloned())
        }
        ("zipmap", [keys, values]) => {
            let entry = |(key, value): (&Value, &Value)| {
                Some((key.text()?, Entry { key: key.clone(), value: value.clone() }))
            };
            Value::map(keys.items()?.iter().zip(values.items()?).map(entry).collect::<Option<_>>()?)
        }
        ("join", [separator, list]) => {
            let separator = Value::from(&*separator.text()?);
            let parts = list.items()?.iter().flat_map(|item| [separator.clone(), item.clone()]);
            Value::joined(parts.skip(1).collect())?
        }
        ("format", [pattern, values @ ..]) => format(&pattern.text()?, values)?,
        _ => return None,
    })
}

/// A key can be added to any of the maps, and best to the last. `is_deep` is Terragrunt's deep merge.
pub(super) fn merge(maps: &[Value], is_deep: bool) -> Option<Value> {
    let mut merged = Entries::new();
    for map in maps.iter().filter(|map| !map.is_null()) {
        for (name, entry) in map.entries()? {
            let mut entry = entry.clone();
            if let Some(Entry { value: earlier, .. }) = merged.get(name).filter(|_| is_deep) {
                let both = [earlier.clone(), entry.value.clone()];
                if both.iter().all(|one| one.entries().is_some()) {
                    entry.value = merge(&both, true)?;
                } else if let Some(joined) = reshape("concat", &both) {
                    entry.value = joined;
                }
            }
            merged.insert(name.clone(), entry);
        }
    }
    let sites = maps.iter().rev().flat_map(|map| &map.sites);
    Some(Value::map(merged).unless_set_at(sites.filter(|it| it.form == Form::Container).cloned()))
}

fn flatten(items: &[Value]) -> Option<Vec<Value>> {
    let nested = items.iter().map(|item| match item.items() {
        Some(inner) => flatten(inner),
        None => item.as_unknown().is_none().then(|| vec![item.clone()]),
    });
    Some(nested.collect::<Option<Vec<_>>>()?.concat())
}

/// Knows `%s`, `%d` and `%v`.
fn format(pattern: &str, values: &[Value]) -> Option<Value> {
    let (mut pieces, mut values) = (pattern.split('%'), values.iter());
    let mut parts = vec![Value::from(pieces.next()?)];
    for piece in pieces {
        parts.extend([values.next()?.clone(), piece.strip_prefix(['s', 'd', 'v'])?.into()]);
    }
    Value::joined(parts)
}

/// Functions that make a new value.
fn compute(name: &str, arguments: &[Value]) -> Option<Value> {
    let flags = |list: &Value| list.items()?.iter().map(Value::flag).collect::<Option<Vec<_>>>();
    let counts = || arguments.iter().map(Value::count).collect::<Option<Vec<_>>>();
    Some(match (name, arguments) {
        ("length", [value]) => match value.text() {
            Some(text) => text.is_ascii().then_some(text.len())?.into(),
            None => value.elements()?.len().into(),
        },
        ("contains", [list, item]) if list.is_known() && item.is_known() => {
            list.items()?.iter().any(|one| one.digest == item.digest).into()
        }
        ("alltrue", [list]) => flags(list)?.into_iter().all(|flag| flag).into(),
        ("anytrue", [list]) => flags(list)?.contains(&true).into(),
        ("min", _) => counts()?.into_iter().min()?.into(),
        ("max", _) => counts()?.into_iter().max()?.into(),
        ("range", _) => match counts()?[..] {
            [end] if end <= MAX_RANGE => Value::list((0..end).map(Value::from)),
            [start, end] if start <= end && end - start <= MAX_RANGE => {
                Value::list((start..end).map(Value::from))
            }
            _ => return None,
        },
        _ => {
            let texts = arguments.iter().map(Value::text).collect::<Option<Vec<_>>>()?;
            on_text(name, &texts.iter().map(String::as_str).collect::<Vec<_>>())?
        }
    })
}

fn on_text(name: &str, arguments: &[&str]) -> Option<Value> {
    Some(match (name, arguments) {
        ("lower", [text]) => text.to_lowercase().as_str().into(),
        ("upper", [text]) => text.to_uppercase().as_str().into(),
        ("trimspace", [text]) => text.trim().into(),
        ("trimprefix", [text, prefix]) => text.strip_prefix(prefix).unwrap_or(text).into(),
        ("trimsuffix", [text, suffix]) => text.strip_suffix(suffix).unwrap_or(text).into(),
        ("startswith", [text, prefix]) => text.starts_with(prefix).into(),
        ("endswith", [text, suffix]) => text.ends_with(suffix).into(),
        ("split", [separator, text]) if !separator.is_empty() => {
            Value::list(text.split(separator).map(Value::from))
        }
        // Between slashes it is a regular expression.
        ("replace", [text, old, new])
            if (old.len() == 1 || !old.starts_with('/')) && text.len() * new.len() < 1 << 20 =>
        {
            text.replace(old, new).as_str().into()
        }
        ("substr", [text, offset, length]) if text.is_ascii() => {
            let rest = text.get(offset.parse().ok()?..)?;
            if *length == "-1" { rest } else { rest.get(..length.parse().ok()?).unwrap_or(rest) }
                .into()
        }
        ("basename", [path]) => Path::new(path).file_name()?.to_str()?.into(),
        ("dirname", [path]) => Path::new(path).parent()?.to_str()?.into(),
        ("abspath", [path]) if Path::new(path).is_absolute() => (*path).into(),
        _ => return None,
    })
}
