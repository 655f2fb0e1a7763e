//! Downloads through a proxy. Loopback is never proxied, so the mock goes by a name that only the
//! proxy knows.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use crate::mock::*;

const HUB: (&str, &str) = ("HF_ENDPOINT", "http://hub.invalid");

/// A SOCKS5 proxy (RFC 1928) that leads to the mock alone. Gives its address, and the hosts that
/// it is asked for.
fn start_socks(mock: &Mock) -> (String, Receiver<String>) {
    let hub = mock.settings.endpoint.replace("http://", "");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("socks5://{}", listener.local_addr().unwrap());
    let (sender, hosts) = mpsc::channel();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            assert_eq!(read(&mut client, 3), [5, 1, 0], "one method: no password");
            client.write_all(&[5, 0]).unwrap();
            assert_eq!(read(&mut client, 4), [5, 1, 0, 3], "connect, by name");
            let len = read(&mut client, 1)[0];
            sender.send(String::from_utf8(read(&mut client, len)).unwrap()).unwrap();
            assert_eq!(read(&mut client, 2), 80u16.to_be_bytes());
            client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
            let server = TcpStream::connect(&hub).unwrap();
            relay(client.try_clone().unwrap(), server.try_clone().unwrap());
            relay(server, client);
        }
    });
    (address, hosts)
}

fn read(stream: &mut TcpStream, len: u8) -> Vec<u8> {
    let mut bytes = vec![0; len.into()];
    stream.read_exact(&mut bytes).unwrap();
    bytes
}

fn relay(mut from: TcpStream, mut to: TcpStream) {
    thread::spawn(move || io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write)));
}

#[test]
fn a_download_goes_through_socks() {
    let mut mock = Mock::new(&["m.gguf"]);
    let (proxy, hosts) = start_socks(&mock);
    mock.set_variables(&[HUB, ("all_proxy", &proxy)]);
    assert_eq!(fs::read(mock.resolve("own/repo").unwrap()).unwrap(), contents("m.gguf"));
    // The revision, the listing and the file, which is then redirected to loopback.
    assert_eq!(hosts.try_iter().collect::<Vec<_>>(), ["hub.invalid"; 3]);
}

#[test]
fn a_bad_proxy_stops_downloads_and_not_cached_models() {
    let mut mock = Mock::new(&["m.gguf"]);
    let path = mock.resolve("own/repo").unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let hangs_up = format!("socks5://{}", listener.local_addr().unwrap());
    thread::spawn(move || listener.incoming().for_each(drop));
    for (proxy, words) in [("socks6://gate", "must be"), (hangs_up.as_str(), "connection")] {
        mock.set_variables(&[HUB, ("ALL_PROXY", proxy)]);
        assert_says(mock.resolve("own/other"), &["ALL_PROXY", words]);
        assert_eq!(mock.resolve("own/repo").unwrap(), path);
    }
}
