//! Requests and responses, as the stand-ins see them.

use std::collections::BTreeMap;

use http::HeaderMap;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::Exchange;

/// The error is a refusal, so that `?` can send it.
pub(super) type Answer<T = Response> = Result<T, Response>;
pub(super) type Fields = BTreeMap<String, String>;

pub(super) struct Request {
    pub(super) exchange: Exchange,
    pub(super) headers: HeaderMap,
}

pub(super) struct Response {
    pub(super) status: u16,
    pub(super) headers: Vec<(&'static str, String)>,
    pub(super) body: String,
}

impl Request {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub(super) fn query(&self, name: &str) -> Option<String> {
        decode_form(&self.exchange.query).remove(name)
    }

    pub(super) fn form(&self) -> Fields {
        let is_form = self.is_of_type("application/x-www-form-urlencoded");
        if is_form {
            decode_form(&String::from_utf8_lossy(&self.exchange.body))
        } else {
            Fields::new()
        }
    }

    /// `None` unless the body is an object, and declared as JSON.
    pub(super) fn json(&self) -> Option<Value> {
        let body = serde_json::from_slice(&self.exchange.body).ok().filter(Value::is_object);
        body.filter(|_| self.is_of_type("application/json"))
    }

    fn is_of_type(&self, expected: &str) -> bool {
        self.header("content-type").is_some_and(|actual| actual.starts_with(expected))
    }
}

impl Response {
    pub(super) fn empty(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: String::new() }
    }

    pub(super) fn json(status: u16, body: &Value) -> Self {
        Self { body: body.to_string(), ..Self::empty(status) }
            .header("content-type", "application/json")
    }

    pub(super) fn xml(status: u16, body: String) -> Self {
        Self { body, ..Self::empty(status) }.header("content-type", "text/xml")
    }

    pub(super) fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }
}

pub(crate) fn decode_form(encoded: &str) -> Fields {
    let plain =
        |text: &str| percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned();
    let pairs = encoded.split('&').filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| (plain(name), plain(value))).collect()
}
