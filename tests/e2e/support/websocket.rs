//! WebSocket frames, for both ends.

use std::io::Write;

pub const ACCEPT: &str = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n";

pub fn upgrade(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
}

/// `flags` is the first byte. A client's frames are masked.
pub fn frame(flags: u8, payload: &[u8], is_masked: bool) -> Vec<u8> {
    let mask = if is_masked { [0x37, 0xfa, 0x21, 0x3d] } else { [0; 4] };
    let mask_bit = u8::from(is_masked) << 7;
    let mut frame = vec![flags];
    match payload.len() {
        length @ ..126 => frame.push(mask_bit | length as u8),
        length => frame.extend([&[mask_bit | 126][..], &u16::try_from(length).unwrap().to_be_bytes()].concat()),
    }
    frame.extend(mask.iter().filter(|_| is_masked));
    frame.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask));
    frame
}

pub fn text_frame(text: &str, is_masked: bool) -> Vec<u8> {
    frame(0x81, text.as_bytes(), is_masked)
}

pub fn deflated_frame(text: &str, is_masked: bool) -> Vec<u8> {
    let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.flush().unwrap();
    frame(0xc1, encoder.get_ref().strip_suffix(&[0, 0, 0xff, 0xff]).unwrap(), is_masked)
}
