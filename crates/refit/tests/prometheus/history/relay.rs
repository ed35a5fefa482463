//! A front end for a real Prometheus, which may change a query or answer it itself.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

/// The parameters of a query, still percent-encoded.
pub(super) struct Asked {
    path: String,
    parameters: Vec<(String, String)>,
    upstream: String,
}

impl Asked {
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn number(&self, name: &str) -> Option<i64> {
        self.get(name)?.parse().ok()
    }

    pub(super) fn set(&mut self, name: &str, value: i64) {
        self.parameters.retain(|(key, _)| key != name);
        self.parameters.push((name.to_owned(), value.to_string()));
    }

    /// Prometheus' status and body.
    pub(super) fn forward(&self) -> (u16, String) {
        let pairs: Vec<_> =
            self.parameters.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let (mut stream, mut reply) = (TcpStream::connect(&self.upstream).unwrap(), String::new());
        write!(stream, "GET {}?{} HTTP/1.0\r\n\r\n", self.path, pairs.join("&")).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1.to_owned())
    }
}

/// Runs `client` with the relay's address. Queries are answered one at a time.
pub(super) fn through<T: Send>(
    upstream: &str,
    mut answer: impl FnMut(Asked) -> (u16, String),
    client: impl FnOnce(&str) -> T + Send,
) -> T {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    listener.set_nonblocking(true).unwrap();
    thread::scope(|scope| {
        let client = scope.spawn(|| client(&url));
        while !client.is_finished() {
            let Ok((mut stream, _)) = listener.accept() else {
                thread::sleep(std::time::Duration::from_millis(1));
                continue;
            };
            // The client drops the queries in flight once one has failed.
            let Some(asked) = read(&stream, upstream) else { continue };
            let (status, body) = answer(asked);
            let head = format!(
                "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}",
                body.len()
            );
            let _ = stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes());
        }
        client.join().unwrap()
    })
}

fn read(stream: &TcpStream, upstream: &str) -> Option<Asked> {
    stream.set_nonblocking(false).ok()?;
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let length =
        head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?;
    let mut form = vec![0; length];
    reader.read_exact(&mut form).ok()?;
    let form = String::from_utf8(form).ok()?;
    let pairs = form.split('&').filter_map(|pair| pair.split_once('='));
    Some(Asked {
        path: head.first()?.split(' ').nth(1)?.to_owned(),
        parameters: pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect(),
        upstream: upstream.trim_start_matches("http://").to_owned(),
    })
}
