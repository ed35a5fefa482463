//! The AWS services that refit calls without an SDK, and where each is found.

use reqwest::Url;

use super::session::Session;
use crate::{Result, http};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Service {
    Ec2,
    Iam,
    LoadBalancing,
    Pricing,
    Quotas,
}

pub(super) struct Protocol {
    pub signing_name: &'static str,
    /// A query API's `Version`, or the start of a JSON API's `X-Amz-Target`.
    pub version: &'static str,
    /// Ends the name of the variable that sets its endpoint.
    id: &'static str,
}

impl Service {
    pub(super) fn protocol(self) -> Protocol {
        let (signing_name, version, id) = match self {
            Self::Ec2 => ("ec2", "2016-11-15", "EC2"),
            Self::Iam => ("iam", "2010-05-08", "IAM"),
            Self::LoadBalancing => {
                ("elasticloadbalancing", "2015-12-01", "ELASTIC_LOAD_BALANCING_V2")
            }
            Self::Pricing => ("pricing", "AWSPriceListService", "PRICING"),
            Self::Quotas => ("servicequotas", "ServiceQuotasV20190624", "SERVICE_QUOTAS"),
        };
        Protocol { signing_name, version, id }
    }

    /// The region that serves it for a cluster in `region`.
    pub(super) fn signing_region(self, region: &str) -> &str {
        match self {
            Self::Iam if region.starts_with("cn-") => "cn-north-1",
            Self::Iam if region.starts_with("us-gov-") => "us-gov-west-1",
            Self::Iam | Self::Pricing => "us-east-1",
            _ => region,
        }
    }

    pub(super) fn endpoint(self, Session { config, region, .. }: &Session) -> Result<Url> {
        let is_on = |setting: Option<bool>| setting == Some(true);
        let host = self.host(region, is_on(config.use_fips()), is_on(config.use_dual_stack()));
        http::endpoint(
            &format!("AWS_ENDPOINT_URL_{}", self.protocol().id),
            config.endpoint_url().unwrap_or(&format!("https://{host}")),
        )
    }

    fn host(self, region: &str, is_fips: bool, is_dual_stack: bool) -> String {
        let (is_china, is_government) = (region.starts_with("cn-"), region.starts_with("us-gov-"));
        let domain = match (is_china, is_dual_stack) {
            (false, false) => "amazonaws.com",
            (false, true) => "api.aws",
            (true, false) => "amazonaws.com.cn",
            (true, true) => "api.amazonwebservices.com.cn",
        };
        // GovCloud's usual endpoints are its FIPS endpoints.
        let is_compliant = is_government && (self == Self::Iam || !is_dual_stack);
        let fips = if is_fips && !is_compliant { "-fips" } else { "" };
        let (name, region) = (self.protocol().signing_name, self.signing_region(region));
        match self {
            Self::Iam if is_government => format!("iam.us-gov.{domain}"),
            Self::Iam if is_dual_stack => format!("iam{fips}.global.{domain}"),
            Self::Iam if !is_china => format!("iam{fips}.{domain}"),
            Self::Pricing => format!("api.{name}{fips}.{region}.{domain}"),
            _ => format!("{name}{fips}.{region}.{domain}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Service::{Ec2, Iam, Pricing, Quotas};

    #[test]
    fn hosts_are_those_that_botocore_resolves() {
        for (service, region, is_fips, is_dual_stack, expected) in [
            (Ec2, "eu-west-1", false, false, "ec2.eu-west-1.amazonaws.com"),
            (Ec2, "us-east-1", true, true, "ec2-fips.us-east-1.api.aws"),
            (Ec2, "us-gov-west-1", true, false, "ec2.us-gov-west-1.amazonaws.com"),
            (Ec2, "cn-north-1", false, true, "ec2.cn-north-1.api.amazonwebservices.com.cn"),
            (Iam, "us-east-1", true, false, "iam-fips.amazonaws.com"),
            (Iam, "us-east-1", false, true, "iam.global.api.aws"),
            (Iam, "us-gov-west-1", true, true, "iam.us-gov.api.aws"),
            (Iam, "cn-north-1", false, false, "iam.cn-north-1.amazonaws.com.cn"),
            (Pricing, "eu-west-1", false, false, "api.pricing.us-east-1.amazonaws.com"),
            (Quotas, "us-east-1", true, false, "servicequotas-fips.us-east-1.amazonaws.com"),
        ] {
            assert_eq!(service.host(region, is_fips, is_dual_stack), expected);
        }
    }
}
