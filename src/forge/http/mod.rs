//! A forge's REST API: one request at a time, within its rate limits.

mod pace;
mod reply;

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

pub use reqwest::Method;
use reqwest::header::{self, HeaderValue};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use url::{Host, Url};

use super::{Error, LOG_BYTES, Result};
use crate::protocol::Secret;
use crate::rules::backoff::Backoff;
use crate::rules::mask::Secrets;
use pace::Pace;
pub use reply::Reply;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(30);
const RETRIES: u32 = 2;
const MOST_REDIRECTS: usize = 5;
const MOST_PAGES: usize = 200;
const MOST_BYTES: usize = 16 << 20;
const CACHE_BYTES: usize = 8 << 20;

/// What differs between forges.
pub struct Dialect {
    pub name: &'static str,
    pub token_variable: &'static str,
    pub headers: &'static [(&'static str, &'static str)],
    /// The parameter that sets a page's size, and the largest size.
    pub page_size: (&'static str, usize),
    pub between_writes: Duration,
}

pub struct Api {
    pub dialect: &'static Dialect,
    client: reqwest::Client,
    root: Url,
    authorization: HeaderValue,
    secrets: Secrets,
    pace: Mutex<Pace>,
    /// The last reply with an ETag from each address.
    cache: RefCell<HashMap<Url, Reply>>,
}

struct Request {
    method: Method,
    url: Url,
    body: Option<Vec<u8>>,
    /// A log may lie on another host, and only its end is kept.
    is_log: bool,
}

impl Api {
    pub fn new(dialect: &'static Dialect, root: Url, token: &Secret) -> Result<Self> {
        let token = token.expose().trim();
        let authorization = HeaderValue::from_str(&format!("Bearer {token}")).ok();
        let mut authorization = authorization.filter(|_| !token.is_empty()).ok_or_else(|| {
            Error::lasting(format!("{} does not hold a token; set it anew", dialect.token_variable))
        })?;
        authorization.set_sensitive(true);
        let mut secrets = Secrets::default();
        secrets.add(token);
        let client = reqwest::Client::builder()
            .user_agent(concat!("conveyor-agent/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(TIMEOUT);
        let client = if is_loopback(&root) { client.no_proxy() } else { client };
        let client = client.build().map_err(|error| {
            Error::lasting(format!("cannot set up HTTPS: {}; check SSL_CERT_FILE", cause(error)))
        })?;
        let (pace, cache) = (Mutex::new(Pace::new(dialect.between_writes)), RefCell::default());
        Ok(Self { dialect, client, root, authorization, secrets, pace, cache })
    }

    /// Each part is escaped, so a branch's name can be one.
    pub fn url<'a>(&self, parts: impl IntoIterator<Item = &'a str>) -> Url {
        let mut url = self.root.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(parts);
        }
        url
    }

    pub async fn get(&self, url: Url) -> Result<Reply> {
        self.send(Request { method: Method::GET, url, body: None, is_log: false }, RETRIES).await
    }

    /// The end of a log, or nothing if it has expired or is not for this token to read.
    pub async fn log(&self, url: Url) -> Result<Option<String>> {
        let request = Request { method: Method::GET, url, body: None, is_log: true };
        let reply = self.send(request, RETRIES).await?;
        if reply.is_withheld() { Ok(None) } else { Ok(Some(reply.success()?.log())) }
    }

    /// Sent again only if a rate limit turned it away, since then it had no effect.
    pub async fn write(&self, method: Method, url: Url, body: &impl Serialize) -> Result<Reply> {
        self.send(Request::write(method, url, body)?, RETRIES).await
    }

    /// For a write that rests on facts which would be stale after a wait.
    pub async fn write_once(
        &self,
        method: Method,
        url: Url,
        body: &impl Serialize,
    ) -> Result<Reply> {
        self.send(Request::write(method, url, body)?, 0).await
    }

    pub async fn list<T: DeserializeOwned>(&self, url: Url) -> Result<Vec<T>> {
        self.pages(url, |reply| Ok(reply.json::<Option<_>>()?.unwrap_or_default())).await
    }

    /// The items of every page. A `Link` only tells that there is more, and is never followed:
    /// behind a proxy it names another origin, where the token must not go.
    pub async fn pages<T>(
        &self,
        url: Url,
        items: impl Fn(Reply) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let (size_name, size) = self.dialect.page_size;
        let mut all = Vec::new();
        for page in 1..=MOST_PAGES {
            let query = [(size_name, &*size.to_string()), ("page", &*page.to_string())];
            let reply = self.get(with_query(url.clone(), &query)).await?;
            let (has_next, total) = (reply.has_next(), reply.number("x-total-count"));
            let found = items(reply)?;
            let count = found.len();
            all.extend(found);
            // A full page keeps its ETag when the list grows, so its cached links may be stale.
            let is_short = total.map_or(count == size, |total| (all.len() as u64) < total);
            if !(has_next || (is_short && count > 0)) {
                return Ok(all);
            }
        }
        Err(Error::lasting(format!("{} has over {MOST_PAGES} pages, too many to read", url.path())))
    }

    async fn send(&self, request: Request, retries: u32) -> Result<Reply> {
        let is_write = request.method != Method::GET;
        let mut pace = self.pace.lock().await;
        let mut backoff = Backoff::new(Duration::from_millis(400), Duration::from_secs(2));
        loop {
            pace.wait_for_turn(is_write).await.map_err(|left| self.rate_limited(left))?;
            let reply = self.follow(&request).await;
            let limit = pace.note(is_write, reply.as_ref().ok());
            let failed = reply.as_ref().map_or_else(|e| e.transient, |reply| reply.status >= 500);
            let may_repeat = limit.is_some() || (failed && !is_write);
            if !may_repeat || backoff.tries() == retries {
                return limit.map_or(reply, |left| Err(self.rate_limited(left)));
            }
            tokio::time::sleep(backoff.next(fastrand::f64())).await;
        }
    }

    /// Follows redirects: within the API for a renamed repository, and beyond it for a log.
    async fn follow(&self, request: &Request) -> Result<Reply> {
        let mut url = request.url.clone();
        for _ in 0..MOST_REDIRECTS {
            let reply = self.exchange(request, &url).await?;
            let next = reply.header("location").and_then(|location| url.join(location).ok());
            let Some(next) = next.filter(|_| (300..400).contains(&reply.status)) else {
                return Ok(reply);
            };
            let is_as_safe = next.scheme() == "https" || next.scheme() == url.scheme();
            if !(self.is_own(&next) || (request.is_log && is_as_safe)) {
                return Err(Error::lasting(format!(
                    "{} redirects to {}; if it has moved, correct the remote or the [forge] url",
                    self.root,
                    next.origin().ascii_serialization()
                )));
            }
            url = next;
        }
        Err(Error::lasting(format!("{} redirects without end; check the [forge] url", self.root)))
    }

    async fn exchange(&self, request: &Request, url: &Url) -> Result<Reply> {
        let mut builder = self.client.request(request.method.clone(), url.clone());
        if self.is_own(url) {
            builder = builder.header(header::AUTHORIZATION, self.authorization.clone());
            for (name, value) in self.dialect.headers {
                builder = builder.header(*name, *value);
            }
        }
        if let Some(body) = &request.body {
            builder = builder.header(header::CONTENT_TYPE, "application/json").body(body.clone());
        }
        let is_cached = request.method == Method::GET && !request.is_log;
        let known = self.cache.borrow().get(url).filter(|_| is_cached).cloned();
        if let Some(tag) = known.as_ref().and_then(|known| known.header("etag")) {
            builder = builder.header(header::IF_NONE_MATCH, tag);
        }
        let unreachable = |error| self.unreachable(url, error);
        let mut response = builder.send().await.map_err(unreachable)?;
        let what = format!("{} {}", request.method, request.url.path());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend(chunk);
            if request.is_log && body.len() > 4 * LOG_BYTES {
                body.drain(..body.len() - 2 * LOG_BYTES);
            } else if body.len() > MOST_BYTES {
                return Err(Error::lasting(format!("the reply to {what} is too large to read")));
            }
        }
        self.secrets.mask_bytes(&mut body);
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let reply = Reply { dialect: self.dialect, what, status, headers, body: body.into() };
        if is_cached && status == 200 && reply.header("etag").is_some() {
            self.remember(url, &reply);
        }
        Ok(known.filter(|_| status == 304).unwrap_or(reply))
    }

    fn remember(&self, url: &Url, reply: &Reply) {
        let mut cache = self.cache.borrow_mut();
        if cache.values().map(|known| known.body.len() + 1024).sum::<usize>() > CACHE_BYTES {
            cache.clear();
        }
        cache.insert(url.clone(), reply.clone());
    }

    fn is_own(&self, url: &Url) -> bool {
        url.origin() == self.root.origin()
    }

    fn unreachable(&self, url: &Url, error: reqwest::Error) -> Error {
        Error::transient(format!(
            "cannot reach {} at {}: {}; check the network and the forge's address",
            self.dialect.name,
            url.origin().ascii_serialization(),
            cause(error)
        ))
    }

    fn rate_limited(&self, left: Duration) -> Error {
        let left = humantime::format_duration(Duration::from_secs(left.as_secs().max(1)));
        Error::transient(format!("{}'s rate limit is reached; try in {left}", self.dialect.name))
    }
}

impl Request {
    fn write(method: Method, url: Url, body: &impl Serialize) -> Result<Self> {
        let body = serde_json::to_vec(body).map_err(|error| Error::lasting(error.to_string()))?;
        Ok(Self { method, url, body: Some(body), is_log: false })
    }
}

pub fn with_query(mut url: Url, query: &[(&str, &str)]) -> Url {
    url.query_pairs_mut().extend_pairs(query);
    url
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// The innermost cause. The address is left out, since a log's is signed.
fn cause(error: reqwest::Error) -> String {
    let error: &dyn std::error::Error = &error.without_url();
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
