//! A request that the API server passes on to a Service, whose reply may be slow and large.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::{HeaderMap, Response};
use http_body_util::BodyExt;

use super::{Api, ApiError, Call, ResourcePath};

impl Api {
    /// Returns a reply of any status, as that may be the Service's own. The caller sets the
    /// deadline, and retries.
    pub async fn get_streamed(
        &self,
        path: &ResourcePath,
        headers: &HeaderMap,
    ) -> Result<Response<BoxStream<'static, Result<Vec<u8>, ApiError>>>, ApiError> {
        let mut request = Call::get(path).request()?;
        request.headers_mut().extend(headers.clone());
        let response = self.transport.session(None).await.send(request).await?;
        Ok(response
            .map(|body| body.into_data_stream().map_ok(Vec::from).map_err(ApiError::from).boxed()))
    }
}
