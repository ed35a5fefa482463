//! A request that the API server passes on to a Service, whose reply may be slow and large.

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::{HeaderMap, Response, StatusCode};
use http_body_util::BodyExt;

use super::{Api, ApiError, Call, ResourcePath};

impl Api {
    /// Returns a reply of any status, as that may be the Service's own. The caller sets the
    /// deadline, and retries. After a 401 it is sent once more, with a new credential.
    pub async fn get_streamed(
        &self,
        path: &ResourcePath,
        headers: &HeaderMap,
    ) -> Result<Response<BoxStream<'static, Result<Vec<u8>, ApiError>>>, ApiError> {
        let mut refused = None;
        let response = loop {
            let mut request = Call::get(path).request()?;
            request.headers_mut().extend(headers.clone());
            let session = self.transport.session(refused.as_ref()).await;
            let response = session.send(request).await?;
            if response.status() != StatusCode::UNAUTHORIZED || refused.is_some() {
                break response;
            }
            refused = Some(session);
        };
        Ok(response
            .map(|body| body.into_data_stream().map_ok(Vec::from).map_err(ApiError::from).boxed()))
    }
}
