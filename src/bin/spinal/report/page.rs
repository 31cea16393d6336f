//! The page as one file.
//!
//! Each run is a block of Base64, so nothing from a recording is ever parsed as markup. Once inflated, a block is a
//! line of JSON, and then seven planes for each series, with a byte for each row:
//!
//! - three for the top 24 bits of the lowest value, as a float32;
//! - three for the bits in which the highest differs, which is none in a row of one tick;
//! - one that is 1 where there was a NaN or an infinity.
//!
//! Like bytes lie together that way, and compress well.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::rows::{Range, Row};
use super::run::Run;

/// The values of a page, over all its runs. Even as noise they take no more than 4 bytes each, in Base64.
pub const BUDGET: usize = 2_200_000;

const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str = concat!(
    include_str!("page/run.js"),
    include_str!("page/view.js"),
    include_str!("page/plot.js"),
    include_str!("page/lanes.js"),
    include_str!("page/main.js"),
);

pub fn render(runs: &[Run]) -> io::Result<String> {
    let mut blocks = String::new();
    for run in runs {
        blocks +=
            &format!("<script type=\"text/plain\" class=\"run\">{}</script>\n", BASE64_STANDARD.encode(pack(run)?));
    }
    let script_hash = BASE64_STANDARD.encode(Sha256::digest(SCRIPT));
    Ok(format!(
        include_str!("page/page.html"),
        style = STYLE,
        script = SCRIPT,
        script_hash = script_hash,
        runs = blocks
    ))
}

#[derive(Serialize)]
struct Head<'a> {
    #[serde(flatten)]
    run: &'a Run,
    /// For each row: its start, how long it is, its first tick, how far its last is from that, and two flags.
    rows: Vec<(i64, i64, u64, i64, u8, u8)>,
}

fn pack(run: &Run) -> io::Result<Vec<u8>> {
    let describe = |row: &Row| {
        let ticks = row.last_tick.wrapping_sub(row.first_tick) as i64;
        (row.start_ns, row.end_ns - row.start_ns, row.first_tick, ticks, (row.count > 1).into(), row.follows_gap.into())
    };
    let mut packed = ZlibEncoder::new(Vec::new(), Compression::default());
    packed.write_all(&serde_json::to_vec(&Head { run, rows: run.rows.iter().map(describe).collect() })?)?;
    packed.write_all(b"\n")?;

    let length = run.rows.len();
    let mut planes = vec![0; 7 * length];
    for series in 0..run.rows.last().map_or(0, |row| row.ranges.len()) {
        for (index, row) in run.rows.iter().enumerate() {
            let range = row.ranges.get(series).unwrap_or(&Range::EMPTY);
            let [low, high] = [range.low, range.high].map(|value| value.to_bits() + 0x80);
            let ([a, b, c, _], [d, e, f, _]) = (low.to_be_bytes(), (low ^ high).to_be_bytes());
            for (plane, byte) in [a, b, c, d, e, f, range.has_non_finite.into()].into_iter().enumerate() {
                planes[plane * length + index] = byte;
            }
        }
        packed.write_all(&planes)?;
    }
    packed.finish()
}
