//! Reads packed little-endian records from bytes that may be cut off.

use bytes::{Buf, Bytes};

use crate::error::{Result, ensure, error};

/// The end of every message about a file that contradicts itself.
pub(super) const DAMAGED: &str = "the file is damaged, so export it again";

#[derive(Clone, Debug)]
pub(super) struct Reader(pub Bytes);

macro_rules! integers {
    ($($ty:ident)+) => {$(
        pub fn $ty(&mut self) -> Result<$ty> {
            self.array().map($ty::from_le_bytes)
        }
    )+};
}

impl Reader {
    integers!(u8 u16 u32 i32 u64);

    fn require(&self, bytes: u64) -> Result<usize> {
        let left = self.0.len();
        ensure!(bytes <= left as u64, InvalidFile, "{bytes} bytes are needed where {left} are left; {DAMAGED}");
        Ok(bytes as usize)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut array = [0; N];
        self.require(N as u64)?;
        self.0.copy_to_slice(&mut array);
        Ok(array)
    }

    pub fn take(&mut self, bytes: impl Into<u64>) -> Result<Bytes> {
        Ok(self.0.split_to(self.require(bytes.into())?))
    }

    pub fn skip(&mut self, bytes: u64) -> Result<()> {
        self.take(bytes).map(drop)
    }

    /// `N` values in a row.
    pub fn several<T: Copy + Default, const N: usize>(&mut self, read: fn(&mut Self) -> Result<T>) -> Result<[T; N]> {
        let mut values = [T::default(); N];
        for value in &mut values {
            *value = read(self)?;
        }
        Ok(values)
    }

    /// A size or stride that is stored as an `i32`.
    pub fn natural(&mut self) -> Result<usize> {
        let value = self.i32()?;
        usize::try_from(value).map_err(|_| error!(InvalidFile, "a size or stride is {value}; {DAMAGED}"))
    }

    /// Text of a known length, made safe to show.
    pub fn text(&mut self, bytes: impl Into<u64>) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.take(bytes)?).replace(char::is_control, "?"))
    }

    /// Text that follows its length.
    pub fn string(&mut self) -> Result<String> {
        let bytes = self.u32()?;
        self.text(bytes)
    }
}
