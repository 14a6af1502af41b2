//! The search API, the global proxy and `clusters/*/proxy`: one request, for several members.

use flotilla_api::names::{group_in_member, user_in_member};
use flotilla_link::{Body, full, relay};
use flotilla_search::{Reply, ResourcePath, ResourceRequest, Scope};
use http::{HeaderMap, Method, Request, Response, StatusCode, header::CONTENT_LENGTH};
use hyper::body::Incoming;

use crate::{
    Caller, Gateway, User,
    admission::read,
    authorize::{Permission, Refusal},
    cluster_proxy::{sanitize, verb},
    forward::MAX_BODY_BYTES,
    hints,
    routes::{self, Target},
};

const GROUP: &str = "search.karmada.io";
/// Clients ask these who they are and what they may do, before they ask for anything else.
const REVIEW_GROUPS: [&str; 2] = ["authentication.k8s.io/", "authorization.k8s.io/"];

impl From<flotilla_search::Refusal> for Refusal {
    fn from(flotilla_search::Refusal(status, message): flotilla_search::Refusal) -> Self {
        Self(status, message)
    }
}

fn with_warnings(Reply { mut response, warnings }: Reply) -> Response<Body> {
    hints::add_warnings(response.headers_mut(), &warnings);
    response
}

fn in_members(user: &User) -> Result<flotilla_search::User, Refusal> {
    // This refuses a name that would arrive as somebody else's.
    sanitize::impersonate(&mut HeaderMap::new(), user)?;
    let groups = sanitize::own_groups(user).map(|group| group_in_member(group).into()).collect();
    Ok(flotilla_search::User { name: user_in_member(&user.username).into(), groups })
}

fn on_search<'a>(name: &'a str, subresource: &'a str, path: Option<&'a str>) -> Permission<'a> {
    Permission {
        verb: "get",
        group: GROUP,
        resource: "search",
        subresource,
        namespace: "",
        name,
        path,
    }
}

impl Gateway {
    pub(crate) async fn search_text(
        &self,
        request: Request<Incoming>,
        caller: &Caller,
    ) -> Result<Response<Body>, Refusal> {
        let user =
            self.upstream.authorize(request.headers(), caller, on_search("text", "", None)).await?;
        self.cluster_routes().await?;
        Ok(with_warnings(
            self.search
                .find(&in_members(&user)?, request.uri().query().unwrap_or_default())
                .await?,
        ))
    }

    /// `path` is what follows `cache`.
    pub(crate) async fn search_cache(
        &self,
        request: Request<Incoming>,
        caller: &Caller,
        path: &str,
    ) -> Result<Response<Body>, Refusal> {
        let right = on_search("cache", path.split('/').nth(1).unwrap_or_default(), Some(path));
        let user = self.upstream.authorize(request.headers(), caller, right).await?;
        let unnamed = || {
            Refusal(
                StatusCode::NOT_FOUND,
                "a resource's path must follow, such as /api/v1/pods".into(),
            )
        };
        let query = request.uri().query().unwrap_or_default();
        let asked = ResourceRequest::new(
            ResourcePath::parse(path).ok_or_else(unnamed)?,
            query,
            request.headers(),
        )?;
        self.cluster_routes().await?;
        Ok(with_warnings(self.search.cached(&in_members(&user)?, asked).await?))
    }

    /// `name` is the proxy's in the hub, and `path` is what follows `proxy`.
    pub(crate) async fn proxy_to_many(
        &self,
        request: Request<Incoming>,
        caller: &Caller,
        scope: Scope,
        name: &str,
        path: &str,
    ) -> Result<Response<Body>, Refusal> {
        let verb = verb::of(request.method(), request.headers(), path)?;
        let right = Permission { path: Some(path), ..Permission::on_cluster(name, verb, "proxy") };
        let right = match scope {
            Scope::Registries => Permission { group: GROUP, resource: "proxying", ..right },
            Scope::AllClusters => right,
        };
        let user = self.upstream.authorize(request.headers(), caller, right).await?;
        let (query, resource) =
            (request.uri().query().map(str::to_owned), ResourcePath::parse(path));
        let inner = sanitize::target(path, query.as_deref())?;
        self.cluster_routes().await?;
        let is_for_hub = match (scope, &resource) {
            (Scope::Registries, Some(resource)) => !self.search.is_registered(resource).await?,
            (Scope::AllClusters, Some(resource)) => {
                REVIEW_GROUPS.iter().any(|group| resource.api_version.starts_with(group))
            }
            (_, None) => scope == Scope::Registries,
        };
        if is_for_hub {
            return self.pass_to_hub(request, caller, inner).await;
        }
        let (mut request, back) = relay::onward(request);
        let (cluster, warnings) = match resource {
            None => {
                *request.uri_mut() = inner;
                (self.search.first_ready().await?, Vec::new())
            }
            Some(resource) => {
                let asked = ResourceRequest::new(
                    resource,
                    query.as_deref().unwrap_or_default(),
                    request.headers(),
                )?;
                let (method, in_members) = (request.method().clone(), in_members(&user)?);
                if method == Method::GET && asked.path.subresource.is_empty() {
                    return Ok(with_warnings(self.search.read(scope, &in_members, asked).await?));
                }
                let is_object = [Method::PUT, Method::PATCH].contains(&method)
                    && !asked.path.subresource.starts_with("/proxy");
                let body = if is_object {
                    std::mem::replace(request.body_mut(), full(""))
                } else {
                    full("")
                };
                let located = self
                    .search
                    .locate(scope, &in_members, &method, asked, read(body, MAX_BODY_BYTES).await?)
                    .await?;
                if is_object {
                    request.headers_mut().remove(CONTENT_LENGTH);
                    *request.body_mut() = full(located.body);
                }
                *request.uri_mut() = sanitize::target(&located.path, query.as_deref())?;
                (located.cluster, located.warnings)
            }
        };
        let response = self.send_as(&user, caller, &cluster, request).await?;
        Ok(with_warnings(Reply { response: back.pass(response), warnings }))
    }

    /// The request goes on with the caller's own credentials.
    async fn pass_to_hub(
        &self,
        mut request: Request<Incoming>,
        caller: &Caller,
        uri: http::Uri,
    ) -> Result<Response<Body>, Refusal> {
        *request.uri_mut() = uri.clone();
        match routes::target(request.method(), uri.path()) {
            Target::Discovery => self.discovery(request, caller).await,
            Target::Metrics(path) => self.metrics(request, caller, path).await,
            _ => self.forward(request, caller).await,
        }
    }
}
