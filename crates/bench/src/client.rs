//! Just enough of a stream client to load a server. It shares no code with fairtail's own.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;

use bytes::{Buf, BufMut};

pub(crate) const PUBLISH: u16 = 2;
pub(crate) const CONFIRM: u16 = 3;
pub(crate) const DELIVER: u16 = 8;
pub(crate) const CREDIT: u16 = 9;
const TUNE: u16 = 20;
const HEARTBEAT: u16 = 23;

pub(crate) struct Client {
    reader: BufReader<TcpStream>,
    frame: Vec<u8>,
}

pub(crate) fn frame(key: u16, content: &[u8]) -> Vec<u8> {
    let length = 4 + content.len() as u32;
    [&length.to_be_bytes()[..], &key.to_be_bytes(), &[0, 1], content].concat()
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

impl Client {
    pub(crate) fn connect(address: &str) -> io::Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(std::time::Duration::from_secs(60)))?;
        let mut client =
            Self { reader: BufReader::with_capacity(64 * 1024, socket), frame: Vec::new() };
        client.call(17, &[0; 4], &[1])?;
        client.call(18, &[], &[1])?;
        client.call(19, &[&string("PLAIN")[..], b"\0\0\0\x0c\0guest\0guest"].concat(), &[1])?;
        let max_frame = client.expect(TUNE)?.get_u32();
        client.send(&frame(TUNE, &[max_frame.to_be_bytes(), [0; 4]].concat()))?;
        client.call(21, &string("/"), &[1])?;
        Ok(client)
    }

    pub(crate) fn writer(&self) -> io::Result<TcpStream> {
        self.reader.get_ref().try_clone()
    }

    pub(crate) fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.reader.get_mut().write_all(bytes)
    }

    /// The content of the next frame, which must have this key.
    pub(crate) fn expect(&mut self, key: u16) -> io::Result<&[u8]> {
        loop {
            let mut head = [0; 8];
            self.reader.read_exact(&mut head)?;
            let (length, found) = ((&head[..]).get_u32() as usize - 4, (&head[4..]).get_u16());
            self.frame.resize(self.frame.len().max(length), 0);
            self.reader.read_exact(&mut self.frame[..length])?;
            match found {
                HEARTBEAT => {}
                _ if found == key => return Ok(&self.frame[..length]),
                _ => return Err(io::Error::other(format!("got frame {found:#x}, not {key:#x}"))),
            }
        }
    }

    fn call(&mut self, key: u16, content: &[u8], good_codes: &[u16]) -> io::Result<()> {
        self.send(&frame(key, &[&[0, 0, 0, 1], content].concat()))?;
        match (&self.expect(key | 0x8000)?[4..]).get_u16() {
            code if good_codes.contains(&code) => Ok(()),
            code => Err(io::Error::other(format!("command {key} got code {code}"))),
        }
    }

    /// A stream that exists will do, whatever its arguments.
    pub(crate) fn create(&mut self, stream: &str) -> io::Result<()> {
        self.call(13, &[string(stream), vec![0; 4]].concat(), &[1, 5, 17])
    }

    pub(crate) fn delete(&mut self, stream: &str) -> io::Result<()> {
        self.call(14, &string(stream), &[1])
    }

    pub(crate) fn declare_publisher(&mut self, stream: &str) -> io::Result<()> {
        self.call(1, &[vec![0], string(""), string(stream)].concat(), &[1])
    }

    /// From an offset, or from the next message.
    pub(crate) fn subscribe(
        &mut self,
        stream: &str,
        offset: Option<u64>,
        credit: u16,
    ) -> io::Result<()> {
        let mut content = [vec![0], string(stream)].concat();
        match offset {
            Some(offset) => content.extend([&[0, 4][..], &offset.to_be_bytes()].concat()),
            None => content.put_u16(3),
        }
        content.put_u16(credit);
        content.put_u32(0);
        self.call(7, &content, &[1])
    }
}
