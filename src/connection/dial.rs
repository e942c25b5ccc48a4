//! Reaches the board's address, through a proxy and over TLS where that is called for.

use std::cell::OnceCell;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use http_body_util::Empty;
use hyper::body::Bytes;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use url::{Host, Position, Url};

use crate::process::Env;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Endpoint {
    url: Url,
    proxy: Option<Intercept>,
    /// Loading the system's certificates takes tens of milliseconds, so it is done once, if at all.
    tls: OnceCell<native_tls::TlsConnector>,
}

impl Endpoint {
    pub fn new(address: &str, env: &Env) -> Result<Self, String> {
        let wanted = "give an address such as https://board.example.com";
        let address = match address.trim().split_once("://") {
            Some(("ws", rest)) => format!("http://{rest}"),
            Some(("wss", rest)) => format!("https://{rest}"),
            _ => address.trim().to_owned(),
        };
        let url = Url::parse(&address).map_err(|error| format!("{error}; {wanted}"))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(format!("it is not HTTP; {wanted}"));
        }
        Ok(Self { proxy: proxy_for(&url, env), url, tls: OnceCell::new() })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The URL of a route, under whatever path the board is mounted at.
    pub(super) fn route(&self, route: &str) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}{route}", self.url.path().trim_end_matches('/')));
        url
    }

    pub(super) fn authority(&self) -> String {
        self.url[Position::BeforeHost..Position::AfterPort].to_owned()
    }

    pub(super) fn has_proxy(&self) -> bool {
        self.proxy.is_some()
    }

    pub(super) fn tls(&self) -> io::Result<Option<native_tls::TlsConnector>> {
        if self.url.scheme() == "https" && self.tls.get().is_none() {
            let _ = self.tls.set(native_tls::TlsConnector::new().map_err(io::Error::other)?);
        }
        Ok(self.tls.get().cloned())
    }

    pub(super) async fn dial(&self) -> io::Result<Box<dyn Stream>> {
        let host = self.url.host_str().unwrap_or_default();
        let target = format!("{host}:{}", self.url.port_or_known_default().unwrap_or_default());
        let stream: Box<dyn Stream> = match &self.proxy {
            Some(proxy) => tunnel(proxy, &target).await?,
            None => Box::new(tcp(&target).await?),
        };
        let Some(tls) = self.tls()? else { return Ok(stream) };
        let tls = tokio_native_tls::TlsConnector::from(tls);
        let secured = tls.connect(host.trim_matches(['[', ']']), stream).await;
        Ok(Box::new(secured.map_err(io::Error::other)?))
    }

    /// A loopback address whose first caller is joined to the board.
    pub(super) async fn relay(&self) -> io::Result<SocketAddr> {
        let mut board = self.dial().await?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        tokio::spawn(async move {
            let (mut caller, _) =
                tokio::time::timeout(Duration::from_secs(10), listener.accept()).await??;
            drop(listener);
            caller.set_nodelay(true)?;
            let (mut from_board, mut to_board) = tokio::io::split(&mut board);
            let (mut from_caller, mut to_caller) = caller.split();
            // Either end closing ends both, or a silent board would keep this task for ever.
            tokio::select! {
                copied = tokio::io::copy(&mut from_board, &mut to_caller) => copied,
                copied = tokio::io::copy(&mut from_caller, &mut to_board) => copied,
            }
        });
        Ok(address)
    }
}

fn proxy_for(url: &Url, env: &Env) -> Option<Intercept> {
    // The embedded board is plain HTTP on loopback, where no proxy could reach it.
    let loopback = matches!(url.host(), Some(Host::Ipv4(address)) if address.is_loopback());
    if loopback && url.scheme() == "http" {
        return None;
    }
    let var =
        |name: &str| env.get(&name.to_lowercase()).or(env.get(name)).unwrap_or_default().to_owned();
    let matcher = Matcher::builder().all(var("ALL_PROXY")).no(var("NO_PROXY"));
    let matcher = matcher.http(var("HTTP_PROXY")).https(var("HTTPS_PROXY")).build_lossy();
    matcher.intercept(&url.as_str().parse().ok()?)
}

async fn tcp(target: &str) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(target).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn tunnel(proxy: &Intercept, target: &str) -> io::Result<Box<dyn Stream>> {
    let uri = proxy.uri();
    if uri.scheme_str() != Some("http") {
        return Err(io::Error::other(format!("the proxy {uri} must be an http:// one")));
    }
    let address = format!("{}:{}", uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(80));
    let mut request = hyper::Request::connect(target).header(HOST, target);
    if let Some(credentials) = proxy.basic_auth() {
        request = request.header(PROXY_AUTHORIZATION, credentials);
    }
    let request = request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?;
    let response = super::http::exchange(tcp(&address).await?, request).await?;
    if !response.status().is_success() {
        return Err(io::Error::other(format!("the proxy answered {}", response.status())));
    }
    Ok(Box::new(TokioIo::new(hyper::upgrade::on(response).await.map_err(io::Error::other)?)))
}
