//! What the cluster itself tells of usage.
