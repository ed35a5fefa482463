//! Logs the AWS SDK's requests for `-v`. The SDK's own debug output would show credentials.

use aws_sdk_eks::config::interceptors::BeforeTransmitInterceptorContextRef;
use aws_sdk_eks::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_eks::error::BoxError;
use reqwest::Url;

#[derive(Debug)]
pub(super) struct RequestLog;

impl Intercept for RequestLog {
    fn name(&self) -> &'static str {
        "RequestLog"
    }

    fn read_before_transmit(
        &self,
        context: &BeforeTransmitInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if let Ok(url) = Url::parse(context.request().uri()) {
            crate::http::log_request(context.request().method(), &url);
        }
        Ok(())
    }
}
