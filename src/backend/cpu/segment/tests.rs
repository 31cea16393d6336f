//! Runs recorded operations.
