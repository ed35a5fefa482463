//! `ImageLocality`: nodes that already have the pod's images.

use refit_model::Version;

use super::Attempt;
use super::scores::{Scores, bytes};
use crate::node_set::NodeSet;
use crate::state::resources::{BLOCK, float};

const MEBIBYTE: f64 = 1024.0 * 1024.0;
const MIN_THRESHOLD: f64 = 23.0 * MEBIBYTE;
const MAX_THRESHOLD_PER_IMAGE: f64 = 1000.0 * MEBIBYTE;

#[expect(clippy::unnecessary_wraps, reason = "every score has this signature")]
#[expect(clippy::cast_precision_loss, reason = "counts of nodes and images are small")]
pub(super) fn score(attempt: &Attempt, _: &NodeSet) -> Option<Scores> {
    let (nodes, shape) = (&attempt.state.nodes, attempt.shape);
    let volume_images =
        shape.volume_images.iter().filter(|_| attempt.state.features.version >= Version::V1_36);
    let images = shape.images.iter().chain(volume_images);
    let most = MAX_THRESHOLD_PER_IMAGE * images.clone().count() as f64;

    let mut sizes = Vec::new();
    for (size, holders) in images
        .filter(|_| !nodes.images.is_empty())
        .filter_map(|image| nodes.images.get(&tagged(image)))
    {
        // An image that few nodes have counts for less, or its pods would all crowd onto those.
        let spread = holders.clone().and(&nodes.present).len() as f64 / nodes.present.len() as f64;
        let worth = (float(*size) * spread).trunc();
        sizes.resize(nodes.len().next_multiple_of(BLOCK), 0.0);
        holders.runs().for_each(|run| sizes[run].iter_mut().for_each(|sum| *sum += worth));
    }
    let score = |size: f64| {
        100.0 * (size.min(most).max(MIN_THRESHOLD) - MIN_THRESHOLD) / (most - MIN_THRESHOLD)
    };
    Some(if sizes.is_empty() {
        Scores::Same(0)
    } else {
        let blocks = sizes.as_chunks::<BLOCK>().0.iter().map(|sizes| bytes(|i| score(sizes[i])));
        Scores::each(blocks.collect::<Vec<_>>().into_flattened())
    })
}

fn tagged(image: &str) -> String {
    if image.rfind(':') > image.rfind('/') { image.to_owned() } else { format!("{image}:latest") }
}
