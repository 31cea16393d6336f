//! A port or a channel as a topic of JSON, which viewers can plot.

use serde_json::{Map, Value, json};

use crate::tensor::DType;

/// A larger port, such as an image, is recorded but gets no topic.
const MOST_PLOTTED_VALUES: usize = 4096;

#[derive(Clone)]
pub(crate) struct Signal {
    pub topic: String,
    pub dtype: DType,
    pub count: usize,
    /// One for each element, all different; or none.
    pub names: Vec<String>,
    /// What a message has before each named element's value, such as `,"knee":`.
    keys: Vec<String>,
}

impl Signal {
    pub fn new(topic: String, dtype: DType, count: usize, names: Vec<String>) -> Self {
        let key = |(element, name)| format!("{}{}:", if element == 0 { '{' } else { ',' }, json!(name));
        Self { keys: names.iter().enumerate().map(key).collect(), topic, dtype, count, names }
    }

    pub fn byte_count(&self) -> usize {
        self.count * self.dtype.size()
    }

    pub fn is_plotted(&self) -> bool {
        self.count <= MOST_PLOTTED_VALUES
    }

    /// Whether the message of these values gives back every bit of them.
    pub fn is_exact(&self, bytes: &[u8]) -> bool {
        self.is_plotted() && self.dtype.is_float() && self.dtype.all_finite(bytes)
    }

    /// The properties of its JSON Schema.
    pub fn properties(&self) -> Value {
        let number = || json!({ "type": ["number", "null"] });
        if self.names.is_empty() {
            return json!({ "values": { "type": "array", "items": number() } });
        }
        self.names.iter().map(|name| (name.clone(), number())).collect::<Map<_, _>>().into()
    }

    /// The text before a value.
    fn opening(&self, element: usize) -> &str {
        match self.keys.get(element) {
            Some(key) => key,
            None if element == 0 => r#"{"values":["#,
            None => ",",
        }
    }

    fn closing(&self) -> &str {
        match (self.names.is_empty(), self.count) {
            (false, _) => "}",
            (true, 0) => r#"{"values":[]}"#,
            (true, _) => "]}",
        }
    }

    /// A float has the fewest digits that tell it from its neighbours. NaN and infinity become null.
    pub fn message(&self, bytes: &[u8]) -> serde_json::Result<Vec<u8>> {
        let mut text = Vec::with_capacity(32 * self.count + 16);
        for element in 0..self.count {
            text.extend_from_slice(self.opening(element).as_bytes());
            match self.dtype.get(bytes, element) {
                value if self.fits_f32() => serde_json::to_writer(&mut text, &(value as f32))?,
                value => serde_json::to_writer(&mut text, &value)?,
            }
        }
        text.extend_from_slice(self.closing().as_bytes());
        Ok(text)
    }

    /// The values of such a message, with NaN for null. A list may have any length.
    ///
    /// A general parser of JSON takes three times as long, and would round a float32 twice.
    pub fn values(&self, message: &[u8]) -> Option<Vec<f64>> {
        let (mut rest, mut values) = (str::from_utf8(message).ok()?, Vec::with_capacity(self.count));
        while let Some(text) = rest.strip_prefix(self.opening(values.len())) {
            let digits;
            (digits, rest) = text.split_at(text.bytes().position(|byte| matches!(byte, b',' | b']' | b'}'))?);
            values.push(match digits {
                "null" => f64::NAN,
                _ if self.fits_f32() => digits.parse::<f32>().ok()?.into(),
                _ => digits.parse().ok()?,
            });
        }
        Some(values)
    }

    fn fits_f32(&self) -> bool {
        self.dtype.is_float() && self.dtype != DType::F64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finite_floats_come_back_bit_for_bit() {
        let mut random = fastrand::Rng::with_seed(1);
        // The last of these rounds wrongly by way of an f64.
        let awkward = [-0.0, f32::MIN_POSITIVE / 8.0, f32::MAX, 7.038531e-26].map(f32::to_le_bytes).concat();
        for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
            let bytes = awkward.iter().copied().chain((0..20_000).map(|_| random.u8(..))).collect::<Vec<_>>();
            let signal = Signal::new(String::new(), dtype, 1, vec!["a \"name\", }".into()]);
            for value in bytes.chunks(dtype.size()) {
                let read = signal.values(&signal.message(value).unwrap()).unwrap()[0];
                let mut back = value.to_vec();
                dtype.put(&mut back, 0, read);
                assert!(if signal.is_exact(value) { back == value } else { read.is_nan() }, "{dtype} {value:?}");
            }
        }
    }
}
