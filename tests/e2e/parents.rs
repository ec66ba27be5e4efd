//! Going out through the proxy that tapstone's own environment names.

use std::{io::Read, net::SocketAddr};

use crate::support::*;

fn serve(home: &Home, variables: &[(&str, &str)]) -> Running {
    let mut command = home.command("serve --listen :0 --upstream :1");
    command.envs(variables.iter().copied());
    home.start(command)
}

fn get(serve: &Running, authority: &str) -> (u16, String) {
    serve.connect().ask(format!("GET http://{authority}/a HTTP/1.1\r\nHost: {authority}\r\n\r\n"))
}

fn saying(words: &'static str) -> SocketAddr {
    origin(move |mut wire| while wire.try_message().and_then(|_| wire.try_send(ok(words))).is_ok() {})
}

fn counted(wire: &mut Wire) -> String {
    let mut length = [0];
    wire.0.read_exact(&mut length).unwrap();
    let mut bytes = vec![0; length[0].into()];
    wire.0.read_exact(&mut bytes).unwrap();
    text(&bytes)
}

/// Wants a login. It then plays a server that speaks first on port 22, and an HTTP server on any other.
fn socks5() -> SocketAddr {
    origin(|mut wire| {
        if !counted(wire.expect([5])).contains('\x02') {
            wire.send([5, 0xff]);
            return;
        }
        wire.send([5, 2]).expect([1]);
        assert_eq!([counted(&mut wire), counted(&mut wire)], ["me", "p@ss"]);
        let host = counted(wire.send([1, 0]).expect([5, 1, 0, 3]));
        let mut port = [0; 2];
        wire.0.read_exact(&mut port).unwrap();
        let granted = [5, 0, 0, 1, 0, 0, 0, 0, 0, 0];
        match u16::from_be_bytes(port) {
            22 => drop(wire.send([&granted[..], b"SSH-2.0"].concat()).rest()),
            port => {
                let (head, _) = wire.send(granted).message();
                wire.send(ok(format!("{host}:{port} {head}")));
            }
        }
    })
}

#[test]
fn a_host_in_either_no_proxy_is_reached_directly_and_any_other_is_not() {
    let home = Home::new();
    let company = format!("http://{}", saying("company"));
    let server = saying("server");
    let port = server.port();
    for (lower, upper, reached) in [
        (format!("a.test {server}"), String::new(), "server"),
        ("a.test".into(), format!("http://{server}/"), "server"),
        ("a.test,*".into(), String::new(), "server"),
        (format!("127.0.0.1:{}", port - 1), format!("https://{server}"), "company"),
    ] {
        let serve = serve(&home, &[("http_proxy", &company), ("no_proxy", &lower), ("NO_PROXY", &upper)]);
        assert_eq!(get(&serve, &server.to_string()).1, reached, "{lower} and {upper}");
    }
}

#[test]
fn requests_and_tunnels_go_through_socks5_which_gets_the_name() {
    for scheme in ["socks", "SOCKS5", "socks5h"] {
        let home = Home::new();
        let serve = serve(&home, &[("all_proxy", &format!("{scheme}://me:p%40ss@{}/", socks5()))]);
        assert_eq!(get(&serve, "gpu.test:81").1, "gpu.test:81 GET /a HTTP/1.1\r\nHost: gpu.test:81\r\n\r\n");
        let mut tunnel = serve.connect();
        assert!(tunnel.send("CONNECT gpu.test:22 HTTP/1.1\r\n\r\n").try_head().unwrap().starts_with("HTTP/1.1 200"));
        tunnel.expect("SSH-2.0").half_close().rest().unwrap();
        assert_eq!(get(&serve, &saying("local").to_string()).1, "local");
        serve.stop();
        assert_eq!(occurrences(&home.ledger(), "p@ss") + occurrences(&home.ledger(), "p%40ss"), 0);
    }
}

#[test]
fn socks4a_gets_the_name_too() {
    let proxy = origin(|mut wire| {
        wire.expect(b"\x04\x01\x00\x50\x00\x00\x00\x01\x00gpu.test\x00").send([0, 90, 0, 0, 0, 0, 0, 0]).message();
        wire.send(ok("through"));
    });
    let home = Home::new();
    assert_eq!(get(&serve(&home, &[("ALL_PROXY", &format!("socks4a://{proxy}"))]), "gpu.test").1, "through");
}

#[test]
fn a_socks_proxy_that_fails_is_named_and_never_gone_around() {
    let (home, (_held, closed)) = (Home::new(), closed_port());
    let not_socks = origin(|mut wire| drop(wire.send("HTTP/1.1 400 Bad Request\r\n\r\n").rest()));
    for (proxy, cause) in [(closed, "refused"), (socks5(), "USER:PASSWORD"), (not_socks, "does not speak")] {
        let (status, said) = get(&serve(&home, &[("all_proxy", &format!("socks://{proxy}"))]), "gpu.test");
        assert!(status == 502 && said.contains(cause) && said.contains(&proxy.to_string()), "{said}");
    }
}
