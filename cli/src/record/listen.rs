//! Serving a recording's counters to Prometheus. It happens in this process, so no client can hold the program up.

use crate::output::tell;
use anyhow::{Context, Result};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::{Request, Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use opmeter_recording::{CONTENT_TYPE, Counters, Folder};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::task::JoinHandle;

const PATH: &str = "/metrics";
/// Past this many connections the oldest is closed, so that idle clients cannot keep a scraper out.
const MOST_CONNECTIONS: usize = 64;
/// A connection serves one request, and is closed after this long.
const PATIENCE: Duration = Duration::from_secs(30);
/// An answer is used again for this long, so that a flood of requests takes little CPU from the program.
const FRESH_FOR: Duration = Duration::from_millis(250);

/// Takes `[HOST:]PORT`. Without a host, only this machine can connect.
pub fn bind(address: &str) -> Result<TcpListener> {
    let address = address.trim();
    let bound = match address.strip_prefix(':').unwrap_or(address).parse::<u16>() {
        Ok(port) => TcpListener::bind((Ipv4Addr::LOCALHOST, port)),
        Err(_) => TcpListener::bind(address),
    };
    bound.with_context(|| format!("cannot listen on `{address}` (--listen takes PORT or HOST:PORT)"))
}

/// Answers on a thread of its own until this process ends. That thread blocks the signals that the caller has blocked.
pub fn serve(listener: TcpListener, folder: Folder) -> Result<()> {
    let url = format!("http://{}{PATH}", listener.local_addr()?);
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let page = Arc::new(Mutex::new(Page { counters: Counters::new(folder), latest: None, falling_told: 0 }));
    std::thread::Builder::new().spawn(move || runtime.block_on(accept(listener, page)))?;
    tell("note", &format!("serving Prometheus metrics at {url}"));
    Ok(())
}

async fn accept(listener: tokio::net::TcpListener, page: Arc<Mutex<Page>>) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Descriptors have run out, and come back as connections end.
            tokio::time::sleep(FRESH_FOR).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MOST_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
        }
        let page = Arc::clone(&page);
        let service = hyper::service::service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(opmeter_core::lock(&page).answer(&request)))
        });
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        connections.push_back(tokio::spawn(tokio::time::timeout(PATIENCE, connection)));
        // A request that has arrived is answered before further connections can push its own out.
        tokio::task::yield_now().await;
    }
}

struct Page {
    counters: Counters,
    /// The text that was made last, and when.
    latest: Option<(Bytes, Instant)>,
    /// How many metrics the user has been told are left out.
    falling_told: usize,
}

impl Page {
    fn answer(&mut self, request: &Request<Incoming>) -> Response<Full<Bytes>> {
        let (status, text) = if request.uri().path() != PATH {
            (StatusCode::NOT_FOUND, format!("The metrics are at {PATH}.\n").into())
        } else {
            match self.text() {
                Ok(text) => (StatusCode::OK, text),
                Err(why) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{why}\n").into()),
            }
        };
        let mut response = Response::new(Full::new(text));
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(CONTENT_TYPE));
        response
    }

    fn text(&mut self) -> opmeter::Result<Bytes> {
        if let Some((text, _)) = self.latest.as_ref().filter(|(_, made)| made.elapsed() < FRESH_FOR) {
            return Ok(text.clone());
        }
        let text = Bytes::from(self.counters.scrape()?);
        self.latest = Some((text.clone(), Instant::now()));
        for metric in self.counters.falling_metrics().skip(self.falling_told) {
            tell("note", &format!("`{metric}` is not served, since it can fall and a Prometheus counter cannot"));
            self.falling_told += 1;
        }
        Ok(text)
    }
}
