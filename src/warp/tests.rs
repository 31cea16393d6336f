//! Writes captures, and reads them back.
