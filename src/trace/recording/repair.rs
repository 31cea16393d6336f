//! Copies what is left of a recording into a whole file.

use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

use mcap::McapError;
use mcap::records::Record;
use mcap::write::NoSeek;

use super::Recording;
use super::container::Container;
use crate::error::{Context, Result, error};
use crate::telemetry::mcap_options;

const CHUNK_BYTES: usize = 1 << 20;

impl Recording {
    /// Writes all that can be read of the file to a new one with chunks and an index, which any MCAP reader opens.
    /// `progress` is told how far that has come, from 0 to 1. Returns whether the old file lacked anything.
    pub fn repair(&self, new: impl AsRef<Path>, mut progress: impl FnMut(f64)) -> Result<bool> {
        let name = new.as_ref().display();
        let unwritable = |cause: McapError| {
            let cause = std::error::Error::source(&cause).unwrap_or(&cause);
            error!(Io, "{name}: cannot write the repaired recording: {cause}; choose a new name where there is space")
        };
        let mut old = Container::open(&self.path).at(self.path.display())?;
        let file = File::create_new(&new).map_err(|cause| unwritable(cause.into()))?;
        let mut writer = mcap_options().create(NoSeek::new(BufWriter::new(&file))).map_err(unwritable)?;
        let (mut chunk_bytes, mut sequence) = (0, 0);
        while let Some(record) = old.next().at(self.path.display())? {
            let written = match record {
                Record::Metadata(metadata) => writer.write_metadata(&metadata),
                Record::Schema { header, data } => {
                    writer.add_schema_with_id(header.id, &header.name, &header.encoding, &data).map(drop)
                }
                Record::Channel(it) => writer
                    .add_channel_with_id(it.id, it.schema_id, &it.topic, &it.message_encoding, &it.metadata)
                    .map(drop),
                Record::Message { header, data } => {
                    if std::mem::replace(&mut sequence, header.sequence) != header.sequence && chunk_bytes > CHUNK_BYTES
                    {
                        writer.flush().map_err(unwritable)?;
                        chunk_bytes = 0;
                        progress(old.progress());
                    }
                    chunk_bytes += data.len();
                    writer.write_to_known_channel(&header, &data)
                }
                _ => Ok(()),
            };
            // Any other failure is of a record that damage has cut off from its schema or its channel.
            if let Err(cause @ (McapError::Io(_) | McapError::AttemptedWriteAfterFailure)) = written {
                return Err(unwritable(cause));
            }
        }
        writer.finish().and_then(|_| Ok(file.sync_data()?)).map_err(unwritable)?;
        Ok(!old.has_footer || !old.has_chunks || old.damaged_chunks > 0)
    }
}
