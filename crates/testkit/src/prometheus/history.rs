//! Generated series, with which a Prometheus starts.

use std::fmt::Write;

use serde_json::json;

/// Times are Unix seconds. They must ascend within a series, and lie in the past.
#[derive(Default)]
pub struct History {
    /// In the OpenMetrics format, without its last line.
    pub(super) text: String,
}

impl History {
    pub fn series(
        &mut self,
        metric: &str,
        labels: &[(&str, &str)],
        samples: impl IntoIterator<Item = (i64, f64)>,
    ) -> &mut Self {
        let labels: Vec<_> =
            labels.iter().map(|(name, value)| format!("{name}={}", json!(value))).collect();
        let labels = labels.join(",");
        for (time, value) in samples {
            writeln!(self.text, "{metric}{{{labels}}} {value} {time}").expect("a string grows");
        }
        self
    }

    /// cAdvisor's cpu counter and working set. `usage` gives the cores in use since the sample
    /// before, and the bytes.
    pub fn container(
        &mut self,
        [namespace, pod, container]: [&str; 3],
        times: impl IntoIterator<Item = i64>,
        usage: impl FnMut(i64) -> (f64, f64),
    ) -> &mut Self {
        let labels = [("namespace", namespace), ("pod", pod), ("container", container)];
        self.labelled_container(&labels, times, usage)
    }

    /// Like [`Self::container`], for labels such as a cluster's or a second scraper's.
    pub fn labelled_container(
        &mut self,
        labels: &[(&str, &str)],
        times: impl IntoIterator<Item = i64>,
        mut usage: impl FnMut(i64) -> (f64, f64),
    ) -> &mut Self {
        let (mut cpu, mut memory) = (Vec::<(i64, f64)>::new(), Vec::new());
        for time in times {
            let (cores, bytes) = usage(time);
            let (before, total) = cpu.last().copied().unwrap_or((time, 0.0));
            let seconds = i32::try_from(time - before).expect("samples are under 68 years apart");
            cpu.push((time, total + cores * f64::from(seconds)));
            memory.push((time, bytes));
        }
        let mut labels = labels.to_vec();
        for (name, value) in [("image", "app:1"), ("job", "kubelet")] {
            if labels.iter().all(|(given, _)| *given != name) {
                labels.push((name, value));
            }
        }
        self.series("container_cpu_usage_seconds_total", &labels, cpu);
        self.series("container_memory_working_set_bytes", &labels, memory)
    }
}
