//! A plan's warnings, its blockers, and the checks that it could not make.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{Code, ObjectRef, resize};

#[derive(Debug, Clone, Default, Serialize)]
pub struct Findings {
    pub warnings: FindingList,
    pub blockers: FindingList,
    /// What could not be checked.
    pub unknowns: FindingList,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// A stable name for scripts, such as `QosChange`.
    pub code: Code,
    pub object: ObjectRef,
    pub message: String,
    pub fix: String,
    /// The pods that it applies to, if it is about pods.
    pub pods: Vec<String>,
}

impl Finding {
    pub fn new(code: Code, object: ObjectRef, message: impl Into<String>) -> Self {
        Self { code, object, message: message.into(), fix: String::new(), pods: Vec::new() }
    }

    /// The object belongs to an unfinished operation in its namespace.
    pub fn busy(object: ObjectRef, id: &str) -> Self {
        if id == resize::HoldRecord::OPERATOR {
            let which = format!("{object} -n {}", object.namespace);
            let fix =
                format!("`refit wait {which}`, or if the operator is gone, `refit abort {which}`");
            return Self::new(Code::Busy, object, "the operator is resizing it").fix(fix);
        }
        Self::busy_in(&object.namespace.clone(), object, id)
    }

    /// As [`Self::busy`], for an operation whose journal is in `namespace`.
    pub fn busy_in(namespace: &str, object: ObjectRef, id: &str) -> Self {
        let fix = format!(
            "see `refit status {id} -n {namespace}`, then wait for it, resume it or abort it"
        );
        Self::new(Code::Busy, object, format!("operation {id} on it is not finished")).fix(fix)
    }

    pub fn not_found(object: ObjectRef) -> Self {
        Self::new(Code::NotFound, object, "it does not exist")
    }

    /// The object has changed since it was planned for.
    pub fn stale(object: ObjectRef, how: &str) -> Self {
        Self::new(Code::Stale, object, format!("the plan is out of date: {how}"))
            .fix("run the command again")
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: fix.into(), ..self }
    }

    pub fn pod(mut self, name: &str) -> Self {
        self.pods.push(name.to_owned());
        self
    }
}

/// Findings in the order found. The same finding about many pods is one entry that names them all.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(transparent)]
pub struct FindingList {
    findings: Vec<Finding>,
    #[serde(skip)]
    positions: BTreeMap<(ObjectRef, String), usize>,
}

impl FindingList {
    pub fn push(&mut self, finding: Finding) {
        let key = (finding.object.clone(), finding.message.clone());
        let position = *self.positions.entry(key).or_insert(self.findings.len());
        match self.findings.get_mut(position) {
            Some(same) if same.pods.ends_with(&finding.pods) => {}
            Some(same) => same.pods.extend(finding.pods),
            None => self.findings.push(finding),
        }
    }
}

impl std::ops::Deref for FindingList {
    type Target = [Finding];

    fn deref(&self) -> &[Finding] {
        &self.findings
    }
}

impl Extend<Finding> for FindingList {
    fn extend<I: IntoIterator<Item = Finding>>(&mut self, findings: I) {
        findings.into_iter().for_each(|finding| self.push(finding));
    }
}

impl IntoIterator for FindingList {
    type Item = Finding;
    type IntoIter = std::vec::IntoIter<Finding>;

    fn into_iter(self) -> Self::IntoIter {
        self.findings.into_iter()
    }
}

impl Findings {
    pub fn append(&mut self, other: Self) {
        self.warnings.extend(other.warnings);
        self.blockers.extend(other.blockers);
        self.unknowns.extend(other.unknowns);
    }
}
