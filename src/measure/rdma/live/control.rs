//! The control connection. Each end proves that it holds the token, which is never sent, before anything else is.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use hmac::{Hmac, KeyInit, Mac};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::base::error::{Error, Result};

const GREETING: &[u8; 16] = b"railcast rdma 2\n";
const HANDSHAKE: Duration = Duration::from_secs(10);
const LONGEST_MESSAGE: u64 = 64 << 20;
pub const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Serialize, Deserialize)]
pub struct Invitation {
    pub host: String,
    pub port: u16,
    pub token: String,
}

/// It closes when it is dropped, which the other end takes as the order to stop.
pub struct ControlConnection(TcpStream);

impl Drop for ControlConnection {
    fn drop(&mut self) {
        _ = self.0.shutdown(Shutdown::Both);
    }
}

pub fn secret() -> [u8; 16] {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the system has randomness");
    bytes
}

fn proof(token: &str, role: &[u8], challenges: [[u8; 16]; 2]) -> Hmac<Sha256> {
    Hmac::new_from_slice(token.as_bytes())
        .expect("any length will do")
        .chain_update(role)
        .chain_update(challenges.as_flattened())
}

fn take<const N: usize>(mut stream: &TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

impl ControlConnection {
    /// The peer proves itself first, so a stranger at the port learns nothing that rests on the token.
    pub fn open(mut stream: TcpStream, token: &str, is_leader: bool) -> io::Result<Self> {
        stream
            .set_nonblocking(false)
            .and(stream.set_nodelay(true))
            .and(stream.set_read_timeout(Some(HANDSHAKE)))?;
        stream.set_write_timeout(Some(HANDSHAKE))?;
        let own = secret();
        stream.write_all(&[*GREETING, own].concat())?;
        if take(&stream)? != *GREETING {
            return Err(io::Error::other("it is not this version of railcast"));
        }
        let challenges = if is_leader { [own, take(&stream)?] } else { [take(&stream)?, own] };
        let wrong = || io::Error::new(io::ErrorKind::PermissionDenied, "it has another token");
        for (role, is_own) in [(b"peer".as_slice(), !is_leader), (b"leader", is_leader)] {
            let proof = proof(token, role, challenges);
            if is_own {
                stream.write_all(&proof.finalize().into_bytes())?;
            } else {
                let theirs = take::<32>(&stream).map_err(|error| {
                    if error.kind() == io::ErrorKind::UnexpectedEof { wrong() } else { error }
                })?;
                proof.verify_slice(&theirs).map_err(|_| wrong())?;
            }
        }
        stream.set_read_timeout(None).map(|()| Self(stream))
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        (&self.0).write_all((serde_json::to_string(message)? + "\n").as_bytes())
    }

    /// Hands each message to `deliver` on a thread of its own, and then `None`.
    pub fn listen<T: DeserializeOwned>(
        &self,
        deliver: impl Fn(Option<T>) + Send + 'static,
    ) -> io::Result<()> {
        let mut reader = BufReader::new(self.0.try_clone()?);
        let next = move || {
            let mut line = String::new();
            reader.by_ref().take(LONGEST_MESSAGE).read_line(&mut line).ok()?;
            serde_json::from_str(&line).ok()
        };
        std::thread::Builder::new()
            .spawn(move || std::iter::from_fn(next).map(Some).chain([None]).for_each(deliver))
            .map(drop)
    }
}

/// Tries until the leader is there. An invitation that `may_be_stale` is read again when it is refused.
pub fn join(
    invitation: impl Fn() -> Option<Invitation>,
    may_be_stale: bool,
    limit: Duration,
) -> Result<ControlConnection> {
    let start = Instant::now();
    let mut why =
        "the leader left no invitation in the folder, which must be shared; or else give --leader"
            .to_owned();
    while start.elapsed() < limit {
        if let Some(Invitation { host, port, token }) = invitation() {
            let connect = || {
                let tries = (host.as_str(), port)
                    .to_socket_addrs()?
                    .map(|address| TcpStream::connect_timeout(&address, limit.min(HANDSHAKE)));
                let mut failure = io::Error::other("it has no address");
                tries
                    .filter_map(|stream| stream.map_err(|error| failure = error).ok())
                    .next()
                    .ok_or(failure)
            };
            match connect().and_then(|stream| ControlConnection::open(stream, &token, false)) {
                Ok(line) => return Ok(line),
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !may_be_stale => {
                    return Err(Error::failed(format!(
                        "cannot join the leader on {host}: {error}"
                    )));
                }
                Err(error) => {
                    why = format!("the leader on {host}, port {port}, cannot be reached: {error}")
                }
            }
        }
        std::thread::sleep(PAUSE);
    }
    Err(Error::failed(format!("after {limit:?}, {why}")))
}
