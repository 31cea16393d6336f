//! `printf`, without allocating. Text is gathered into lines, since Warp prints a vector one element a call.

use std::fmt::{self, Write};

const MAX_LINE_BYTES: usize = 256;
const MAX_PRECISION: usize = 64;

/// One converted value. The largest is a double with 309 digits before its point.
type Field = heapless::String<384>;

pub(in crate::ptx) struct Printer<'a> {
    line: heapless::String<MAX_LINE_BYTES>,
    log: &'a mut dyn FnMut(fmt::Arguments<'_>),
}

/// What lies between a `%` and its conversion.
#[derive(Default)]
struct Style {
    left: bool,
    zeros: bool,
    alternate: bool,
    /// What stands before a number that is not negative.
    plus: &'static str,
    width: usize,
    precision: Option<usize>,
    long: bool,
    /// How many `h` there are.
    short: u32,
}

/// The values after a format, each at its natural alignment.
struct Values<'a> {
    bytes: &'a [u8],
    at: usize,
    taken: u64,
}

impl Values<'_> {
    /// Zero if it lies outside the kernel's memory.
    fn take(&mut self, size: usize) -> u64 {
        let start = self.at.next_multiple_of(size);
        (self.at, self.taken) = (start + size, self.taken + 1);
        self.bytes.get(start..self.at).unwrap_or_default().iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))
    }
}

fn until_nul(bytes: &[u8], limit: usize) -> &[u8] {
    bytes[..bytes.len().min(limit)].split(|&byte| byte == 0).next().unwrap_or_default()
}

impl<'a> Printer<'a> {
    pub fn new(log: &'a mut dyn FnMut(fmt::Arguments<'_>)) -> Self {
        Self { line: heapless::String::new(), log }
    }

    /// Logs a line that has not ended yet.
    #[inline]
    pub fn flush(&mut self) {
        if !self.line.is_empty() {
            (self.log)(format_args!("{}", self.line));
            self.line.clear();
        }
    }

    fn put(&mut self, text: &[u8]) {
        for character in text.utf8_chunks().flat_map(|chunk| chunk.valid().chars()) {
            if character == '\n' || self.line.len() + character.len_utf8() > MAX_LINE_BYTES {
                self.flush();
            }
            if character != '\n' {
                // There is room now.
                let _ = self.line.push(if character.is_control() { ' ' } else { character });
            }
        }
    }

    /// Returns the number of values printed. `bytes_from` gives the memory at an address.
    pub fn print<'m>(&mut self, format: &[u8], values: &[u8], bytes_from: &dyn Fn(u64) -> &'m [u8]) -> u64 {
        let mut values = Values { bytes: values, at: 0, taken: 0 };
        let mut format = until_nul(format, 16 * MAX_LINE_BYTES);
        while let Some(percent) = format.iter().position(|&byte| byte == b'%') {
            self.put(&format[..percent]);
            format = &format[percent + 1..];
            let style = Style::parse(&mut format, &mut values);
            match format.split_off_first() {
                Some(b's') => self.pad(
                    &style,
                    "",
                    until_nul(bytes_from(values.take(8)), style.precision.unwrap_or(MAX_LINE_BYTES)),
                ),
                Some(b'c') => self.pad(&style, "", &[values.take(4) as u8]),
                Some(&conversion @ (b'd' | b'i' | b'u' | b'o' | b'x' | b'X' | b'p')) => {
                    self.integer(style, conversion, &mut values);
                }
                Some(&conversion) if b"fega".contains(&conversion.to_ascii_lowercase()) => {
                    self.float(style, conversion, f64::from_bits(values.take(8)));
                }
                Some(&other) => self.put(&[other]),
                None => {}
            }
        }
        self.put(format);
        values.taken
    }

    fn pad(&mut self, style: &Style, prefix: &str, text: &[u8]) {
        let gap = style.width.saturating_sub(prefix.len() + text.len());
        let (before, zeros, after) = if style.left {
            (0, 0, gap)
        } else if style.zeros {
            (0, gap, 0)
        } else {
            (gap, 0, 0)
        };
        for (text, times) in [(&b" "[..], before), (prefix.as_bytes(), 1), (b"0", zeros), (text, 1), (b" ", after)] {
            (0..times).for_each(|_| self.put(text));
        }
    }

    fn integer(&mut self, style: Style, conversion: u8, values: &mut Values<'_>) {
        let long = style.long || conversion == b'p';
        let spare = if long { 0 } else { 64 - (32 >> style.short.min(2)) };
        let raised = values.take(if long { 8 } else { 4 }) << spare;
        let (unsigned, signed) = (raised >> spare, raised as i64 >> spare);
        let (mut field, digits) = (Field::new(), style.precision.unwrap_or(0).min(MAX_PRECISION));
        let marked = |mark| if style.alternate && unsigned != 0 { mark } else { "" };
        let (prefix, _) = match conversion {
            b'd' | b'i' => {
                (if signed < 0 { "-" } else { style.plus }, write!(field, "{:0digits$}", signed.unsigned_abs()))
            }
            b'u' => ("", write!(field, "{unsigned:0digits$}")),
            b'o' => (marked("0"), write!(field, "{unsigned:0digits$o}")),
            b'x' => (marked("0x"), write!(field, "{unsigned:0digits$x}")),
            b'X' => (marked("0X"), write!(field, "{unsigned:0digits$X}")),
            _ => ("0x", write!(field, "{unsigned:x}")),
        };
        self.pad(&style, prefix, field.as_bytes());
    }

    fn float(&mut self, mut style: Style, conversion: u8, value: f64) {
        let (magnitude, precision) = (value.abs(), style.precision.unwrap_or(6).min(MAX_PRECISION));
        style.zeros &= value.is_finite();
        let mut field = Field::new();
        // The field has room for any number.
        let _ = match conversion.to_ascii_lowercase() {
            _ if !value.is_finite() => field.write_str(if value.is_nan() { "nan" } else { "inf" }),
            b'f' => write!(field, "{magnitude:.precision$}"),
            b'g' => write_general(&mut field, magnitude, precision.max(1), style.alternate),
            _ => {
                let exponent = write_mantissa(&mut field, magnitude, precision);
                write!(field, "e{exponent:+03}")
            }
        };
        if conversion.is_ascii_uppercase() {
            field.make_ascii_uppercase();
        }
        self.pad(&style, if value.is_sign_negative() { "-" } else { style.plus }, field.as_bytes());
    }
}

/// Writes the digits of scientific notation to an empty field, and returns the exponent.
fn write_mantissa(field: &mut Field, magnitude: f64, precision: usize) -> i32 {
    let _ = write!(field, "{magnitude:.precision$e}");
    let (digits, exponent) = field.split_once('e').unwrap_or_default();
    let (length, exponent) = (digits.len(), exponent.parse().unwrap_or(0));
    field.truncate(length);
    exponent
}

fn write_general(field: &mut Field, magnitude: f64, significant: usize, keeps_zeros: bool) -> fmt::Result {
    let exponent = write_mantissa(field, magnitude, significant - 1);
    let is_plain = (-4..significant as i32).contains(&exponent);
    if is_plain {
        field.clear();
        write!(field, "{magnitude:.*}", (significant as i32 - 1 - exponent) as usize)?;
    }
    if !keeps_zeros && field.contains('.') {
        field.truncate(field.trim_end_matches('0').trim_end_matches('.').len());
    }
    if is_plain { Ok(()) } else { write!(field, "e{exponent:+03}") }
}

impl Style {
    fn parse(format: &mut &[u8], values: &mut Values<'_>) -> Self {
        let mut style = Self::default();
        while let [byte, rest @ ..] = *format {
            match byte {
                b'0' if style.precision.is_none() && style.width == 0 => style.zeros = true,
                b'0'..=b'9' => {
                    let number = style.precision.as_mut().unwrap_or(&mut style.width);
                    *number = (*number * 10 + usize::from(byte - b'0')).min(MAX_LINE_BYTES);
                }
                b'*' => {
                    *style.precision.as_mut().unwrap_or(&mut style.width) =
                        (values.take(4) as usize).min(MAX_LINE_BYTES)
                }
                b'.' => style.precision = Some(0),
                b'-' => style.left = true,
                b'#' => style.alternate = true,
                b'+' => style.plus = "+",
                b' ' => style.plus = " ",
                b'l' | b'z' | b'j' | b't' => style.long = true,
                b'h' => style.short += 1,
                _ => break,
            }
            *format = rest;
        }
        style
    }
}
