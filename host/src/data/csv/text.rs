//! Brings text from any system to ASCII with LF line ends.

use std::io::{self, BufRead, BufReader, Read};

use crate::data::FileProblem;
use crate::data::input::Input;

/// Turns CRLF and CR into LF, so that lines are counted alike on every system.
pub(super) struct Lines<R> {
    text: R,
    after_return: bool,
}

impl<R> Lines<R> {
    pub(super) fn new(text: R) -> Self {
        Self { text, after_return: false }
    }
}

impl<R: Read> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.text.read(buffer)?;
            let mut kept = 0;
            for index in 0..count {
                let byte = buffer[index];
                if !(self.after_return && byte == b'\n') {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
                self.after_return = byte == b'\r';
            }
            if kept > 0 || count == 0 {
                return Ok(kept);
            }
        }
    }
}

/// Reads a spreadsheet's "Unicode text" as ASCII; only titles hold anything else.
pub(super) struct Utf16<'a> {
    input: BufReader<Input<'a>>,
    unit: fn([u8; 2]) -> u16,
}

impl<'a> Utf16<'a> {
    pub(super) fn new(input: Input<'a>, unit: fn([u8; 2]) -> u16) -> Self {
        Self { input: BufReader::new(input), unit }
    }
}

impl Read for Utf16<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = 0;
        while count < buffer.len() && !self.input.fill_buf()?.is_empty() {
            let mut pair = [0; 2];
            self.input.read_exact(&mut pair).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => {
                    io::Error::other(FileProblem::CutOff("it ends inside a character".to_owned()))
                }
                _ => error,
            })?;
            buffer[count] = match (self.unit)(pair) {
                0xfeff => continue,
                ascii @ 0..0x80 => ascii as u8,
                _ => b'?',
            };
            count += 1;
        }
        Ok(count)
    }
}
