//! An HTTP proxy on loopback that spoils chosen requests.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Served,
    /// With this status and S3's code.
    Refused(u16, &'static str),
    /// The connection is cut before the server sees the request.
    Dropped,
    /// The server acts on it, but its answer is lost.
    Unanswered,
    HalfAnswered,
    /// It waits, and its fate is asked for again.
    Held,
    /// The connection is cut, and the server gets the request at `deliver_late`.
    Late,
    /// It is served by the server at this port.
    SentTo(u16),
    /// It is served, but a missing object is denied, as Amazon does to keys that may not list all.
    AbsenceDenied,
}

pub const FAILURES: [Fate; 5] = [
    Fate::Refused(503, "SlowDown"),
    Fate::Refused(500, "InternalError"),
    Fate::Dropped,
    Fate::Unanswered,
    Fate::HalfAnswered,
];

pub struct Proxy {
    pub port: u16,
    /// Each request's first line, with its fate.
    log: Arc<Mutex<Vec<(String, Fate)>>>,
    is_closed: Arc<AtomicBool>,
    server: u16,
    records: Arc<Mutex<Records>>,
}

#[derive(Default)]
struct Records {
    /// The requests that wait for `deliver_late`.
    late: Vec<Vec<u8>>,
    /// The first line of each request that has an answer, with that answer's bytes.
    answers: Vec<(String, usize)>,
}

impl Proxy {
    /// `decide` is given a request's first line, such as `PUT /data/x HTTP/1.1`.
    pub fn start(server: u16, decide: impl FnMut(&str) -> Fate + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let proxy = Self {
            port,
            log: Arc::default(),
            is_closed: Arc::default(),
            server,
            records: Arc::default(),
        };
        let records = proxy.records.clone();
        let log = proxy.log.clone();
        let is_closed = proxy.is_closed.clone();
        let decide = Mutex::new(decide);
        let decide = Arc::new(move |line: &str| {
            let fate = decide.lock().unwrap()(line);
            log.lock().unwrap().push((line.to_owned(), fate));
            fate
        });
        std::thread::spawn(move || {
            let clients = listener.incoming().take_while(|_| !is_closed.load(Ordering::Relaxed));
            for client in clients.flatten() {
                let (decide, records) = (decide.clone(), records.clone());
                std::thread::spawn(move || serve(client, server, &*decide, &records));
            }
        });
        proxy
    }

    /// Returns once the server has answered them all.
    pub fn deliver_late(&self) {
        let late = std::mem::take(&mut self.records.lock().unwrap().late);
        for request in late {
            exchange(self.server, &request).unwrap();
        }
    }

    pub fn log(&self) -> Vec<(String, Fate)> {
        self.log.lock().unwrap().clone()
    }

    /// The requests whose first line has all the words.
    pub fn count(&self, words: &[&str]) -> usize {
        self.log().iter().filter(|(line, _)| words.iter().all(|word| line.contains(word))).count()
    }

    /// The bytes of the answers to the requests whose first line has the word.
    pub fn downloaded(&self, word: &str) -> usize {
        let answers = &self.records.lock().unwrap().answers;
        answers.iter().filter(|(line, _)| line.contains(word)).map(|(_, bytes)| bytes).sum()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::Relaxed);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// One request a connection, so that an answer ends where the connection does.
fn serve(
    mut client: TcpStream,
    server: u16,
    decide: &dyn Fn(&str) -> Fate,
    records: &Mutex<Records>,
) -> io::Result<()> {
    let mut reader = BufReader::new(client.try_clone()?);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let mut fate = head.first().map_or(Fate::Dropped, |line| decide(line));
    while fate == Fate::Held {
        std::thread::sleep(std::time::Duration::from_millis(50));
        fate = decide(&head[0]);
    }
    let request = format!("{}\r\nconnection: close\r\n\r\n", head.join("\r\n"));
    let request = [request.as_bytes(), &body].concat();
    let answer = match fate {
        Fate::Dropped => return Ok(()),
        Fate::Late => {
            records.lock().unwrap().late.push(request);
            return Ok(());
        }
        Fate::Refused(status, code) => refusal(&head, status, code),
        Fate::SentTo(other) => exchange(other, &request)?,
        _ => exchange(server, &request)?,
    };
    records.lock().unwrap().answers.push((head[0].clone(), answer.len()));
    match fate {
        Fate::Unanswered => Ok(()),
        Fate::HalfAnswered => client.write_all(&answer[..answer.len() / 2]),
        Fate::AbsenceDenied
            if head[0].starts_with("GET") && answer.starts_with(b"HTTP/1.1 404") =>
        {
            client.write_all(&refusal(&head, 403, "AccessDenied"))
        }
        _ => client.write_all(&answer),
    }
}

fn exchange(server: u16, request: &[u8]) -> io::Result<Vec<u8>> {
    let mut upstream = TcpStream::connect(("127.0.0.1", server))?;
    upstream.write_all(request)?;
    let mut answer = Vec::new();
    upstream.read_to_end(&mut answer)?;
    Ok(answer)
}

fn refusal(head: &[String], status: u16, code: &str) -> Vec<u8> {
    // Real servers quote the request too.
    let quoted = head.join(" ").replace('&', " ");
    let text = format!("<Error><Code>{code}</Code><Request>{quoted}</Request></Error>");
    let headers = format!("connection: close\r\ncontent-length: {}", text.len());
    format!("HTTP/1.1 {status} No\r\n{headers}\r\n\r\n{text}").into_bytes()
}
